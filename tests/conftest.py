import gc
import logging
import os
import shutil
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=50,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
# Naming languages and no model would download one. test_choice.py has a Hub of its own for that.
os.environ["CROSSDEC_STARTER_ONLY"] = "1"

# Each browser's programs, and how to launch it. The channel drives a stock Firefox through WebDriver BiDi.
QUIET = [f"--disable-{name}" for name in ("gpu", "quic", "background-networking", "component-update")]
BROWSERS = {
    "chromium": (["chromium", "chromium-browser"], {"args": QUIET}),
    "firefox": (["firefox-esr", "firefox"], {"channel": "moz-firefox"}),
}


def pytest_collection_finish():
    """Otherwise every full garbage collection walks all that torch and transformers have imported."""
    gc.freeze()


def pytest_generate_tests(metafunc):
    """Runs each test of a page in both browsers. In Firefox it is `slow`, unless it is marked `firefox`."""
    if "browser" in metafunc.fixturenames:
        marked = metafunc.definition.get_closest_marker
        firefox = pytest.param("firefox", marks=[] if marked("firefox") else [pytest.mark.slow])
        names = ["chromium"] if marked("chromium_only") else ["chromium", firefox]
        metafunc.parametrize("browser", names, indirect=True, scope="module")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="session")
def own_cache(tmp_path_factory):
    """Keeps the tests' converted models out of the user's cache. Downloads stay where they are."""
    from huggingface_hub import constants

    os.environ.update(HF_HOME=constants.HF_HOME, XDG_CACHE_HOME=str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(autouse=True)
def no_handler_left_behind():
    """The command logs to the standard error of its own test, which is closed afterwards."""
    yield
    logging.getLogger("crossdec").handlers.clear()


@pytest.fixture(scope="session")
def data_dir():
    """The public corpora that docs/benchmarks.md lists."""
    folder = Path(os.environ.get("CROSSDEC_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the public corpora are absent; set CROSSDEC_DATA to their folder")
    return folder


@pytest.fixture(scope="module")
def downloads_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("downloads")


@pytest.fixture(scope="module")
def browser(request, downloads_folder):
    """The Chromium or Firefox on PATH. Playwright's event loop ends with the module."""
    name = request.param
    programs, options = BROWSERS[name]
    program = next(filter(None, map(shutil.which, programs)), None)
    if program is None:
        pytest.skip(f"there is no {name} on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright[name].launch(executable_path=program, downloads_path=downloads_folder, **options)
