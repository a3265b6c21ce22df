import math
import shutil

import pytest
import torch
from explained_models import SOURCE, TARGET, VARIANTS, loaded
from tokenizers import AddedToken

from crossdec import trace, train_tokenizer

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def browser():
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML from a file, offline. Any console message, error or further request fails the test."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
    context.set_default_timeout(15_000)
    page, file, trouble = context.new_page(), tmp_path / "page.html", []
    for event in ("console", "pageerror"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on("request", lambda request: request.url == file.as_uri() or trouble.append(request.url))

    def open_html(html):
        file.write_text(html, "utf-8")
        page.goto(file.as_uri())
        return page

    yield open_html
    context.close()
    assert trouble == []


def plot(page, section, name):
    return page.locator(f'#{section} figure[data-name="{name}"] .plot')


def readout(page):
    return float(page.locator("#readout b").text_content().replace("−", "-").replace("∞", "inf"))


def check_map(page, section, name, expected):
    """The keyboard reads the end of the second row."""
    plot(page, section, name).focus()
    for key in ("ArrowDown", "End"):
        page.keyboard.press(key)
    assert readout(page) == pytest.approx(expected[1, -1].item(), rel=6e-3, abs=1e-6), name


def choose(page, section, group, label):
    page.locator(f'#{section} [aria-label="{group}"]').get_by_label(label, exact=True).first.check()


def test_the_heat_maps_hold_the_traces_numbers(visit):
    traced = trace(SOURCE, target=TARGET, **loaded())
    page = visit(traced.to_html())
    check_map(page, "embedding", "+ Position", traced.decoder.positions)
    choose(page, "embedding", "Input of the", "encoder")
    check_map(page, "embedding", "= X", traced.encoder.x)

    choose(page, "attention", "Layer", "2")
    page.keyboard.press("Tab")
    for _ in range(3):
        page.keyboard.press("ArrowRight")  # to head 4
    stages = traced.decoder.layers[1].self_attention
    names = {"Q": "query", "K": "key", "V": "value", "Q·K^T": "scores", "Q·K^T / √d_k": "scaled"}
    for name, stage in {**names, "masked": "masked", "A": "weights", "Z_{4}": "z"}.items():
        check_map(page, "attention", name, getattr(stages, stage)[3])
    check_map(page, "attention", "Concat(Z)", torch.cat(list(stages.z), dim=-1))
    check_map(page, "attention", "M", stages.update)

    plot(page, "attention", "masked").hover(position={"x": 70, "y": 5})
    assert readout(page) == -math.inf
    assert page.locator("#readout").text_content() == "<sos> → ·le: −∞"
    page.mouse.move(0, 0)
    assert page.locator("#readout").is_hidden()

    choose(page, "attention", "Kind", "encoder self-attention")  # which has two heads
    check_map(page, "attention", "A", traced.encoder.layers[1].self_attention.weights[1])
    page.locator("#stack").get_by_role("button", name="cross-attention").first.click()
    check_map(page, "attention", "A", traced.decoder.layers[0].cross_attention.weights[1])

    last = traced.decoder.layers[-1]
    check_map(page, "output", "alignment", last.cross_attention.weights.mean(dim=0))
    choose(page, "output", "Head", "3")
    check_map(page, "output", "alignment", last.cross_attention.weights[2])
    check_map(page, "output", "H", last.feed_forward.hidden)
    page.locator("#stack .tower.source").get_by_role("button", name="feed-forward").last.click()
    check_map(page, "output", "F", traced.encoder.layers[2].feed_forward.update)
    choose(page, "output", "After", "·chat")
    logit = page.locator("#output table td.number").first.text_content()
    assert float(logit.replace("−", "-")) == pytest.approx(traced.logits[2].max().item(), abs=0.006)
    losses = page.locator("#forcing .losses td").all_text_contents()
    assert [*map(float, losses)] == pytest.approx(traced.losses.tolist(), abs=0.006)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_steps_spell_the_translation(visit, beams):
    traced = trace(SOURCE, beams=beams, **loaded())
    page, search = visit(traced.to_html()), traced.search
    written = []
    for number, step in enumerate(search.steps, start=1):
        assert page.locator("#decoding output").text_content() == f"Step {number} of {len(search.steps)}"
        written += page.locator("#decoding .verdict .chip").all_text_contents()
        fates = page.locator("#decoding tr:has(.fate)").evaluate_all("rows => rows.map(r => r.classList[0])")
        assert fates == ([each.fate for each in step.candidates] if beams > 1 else [])
        page.get_by_role("button", name="Next").press("Enter")
    assert written == [token.replace(" ", "·") for token in search.finished[0].tokens]
    page.get_by_role("slider").press("Home")
    assert page.locator("#decoding output").text_content().startswith("Step 1 of")


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_page_describes_its_own_model_and_fits_a_phone(visit, variant):
    traced = trace(SOURCE, **loaded(variant))
    page = visit(traced.to_html(layers=[2]))
    text = page.locator("header, main").evaluate_all("parts => parts.map(part => part.textContent).join()")
    claims = {
        "output = LayerNorm(X + M)": variant != "pre-norm",
        "output = input + M": variant == "pre-norm",
        "learned a vector for each position": variant == "bart",
        "Sines and cosines alternate": variant == "paper",
        "X = LayerNorm(Embedding + Position)": variant == "bart",
        "H = gelu(": variant == "bart",
        "is that token's embedding": variant != "bart",
        "Layers in this page: 2;": True,
        "undefined": False,
        "NaN": False,
    }
    assert {claim: claim in text for claim in claims} == claims
    assert page.locator("#stack button:enabled").count() == 5
    page.set_viewport_size({"width": 360, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_text_stays_text_in_a_file_and_in_a_notebook(visit):
    markup = "</script></title><u>$data</u><!--\"'&amp;"
    tokenizer = train_tokenizer([SOURCE], vocab_size=310)
    tokenizer.add_tokens([AddedToken(markup, normalized=False)])
    given = loaded(tokenizer=tokenizer, language_pairs=[["<u>", "</u>"]])
    traced = trace(f"a{markup}", target=f"b{markup}", **given)
    assert markup in traced.encoder.tokens

    page = visit(traced.to_html())
    assert page.title().startswith(f"a{markup}")
    for notebook in (False, True):
        root = (
            visit(f"<meta charset=utf-8>{traced._repr_html_()}").frame_locator("iframe") if notebook else page
        )
        assert root.locator("dd.source").text_content() == f"a{markup}"
        root.get_by_role("link", name="Attention").press("Enter")
        assert root.locator("#attention:focus").count() == 1
        assert markup in root.locator("#attention .row-labels .spelled").all_text_contents()
        assert root.locator("u").count() == 0
