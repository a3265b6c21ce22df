"""The server's page, in a real browser."""

import pytest
from serving import Shouting, serving

pytestmark = pytest.mark.heavy
expect = pytest.importorskip("playwright.sync_api").expect


@pytest.fixture(scope="module")
def address():
    with serving(Shouting([("en", "fr"), ("en", "de"), ("es", "gn")]), api_key="key") as client:
        yield str(client.base_url)


@pytest.fixture
def page(browser, address):
    """A phone in the dark. An error in the page, or a request to another server, fails the test."""
    context = browser.new_context(viewport={"width": 340, "height": 700}, color_scheme="dark")
    page, trouble = context.new_page(), []
    page.on("pageerror", lambda error: trouble.append(str(error)))
    page.on("request", lambda request: request.url.startswith(address) or trouble.append(request.url))
    page.goto(address)
    page.get_by_label("API key").fill("key")
    yield page
    assert page.evaluate("document.documentElement.scrollWidth") <= 340
    context.close()
    assert trouble == []


def test_typing_translates_and_the_users_text_stays_text(page):
    text = "<img src=x onerror=alert(1)> 13 " + "long" * 40
    page.get_by_label("Text", exact=True).fill(text)
    expect(page.locator("#translation")).to_have_text(text.upper())
    expect(page.locator("#warnings li")).to_have_text([f"Check {text}"])
    assert page.locator("img").count() == 0
    page.get_by_label("API key").fill("wrong")
    page.get_by_label("API key").press("Enter")
    expect(page.get_by_role("status")).to_have_text("Invalid API key.")
    expect(page.locator("#translation")).to_be_empty()


def test_a_word_shows_its_alignment_by_pointer_and_by_keyboard(page):
    page.get_by_label("Text", exact=True).fill("🙂 red\ncar")
    page.locator("#translation span", has_text="CAR").hover()
    expect(page.locator("#original .marked")).to_have_text(["car"])
    page.get_by_label("Text", exact=True).press("Tab")
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#pair")).to_have_text("RED ↔ red")


def test_only_served_directions_are_offered(page):
    expect(page.locator("#target option")).to_have_text(["French", "German"])
    page.locator("#source").select_option("es")
    expect(page.locator("#target option")).to_have_text(["Guarani"])


def test_a_dropped_file_is_translated_and_downloaded(page):
    files = page.evaluate_handle("""() => {
        const files = new DataTransfer();
        files.items.add(new File(["# room 13\\n"], "guide.md"));
        return files;
    }""")
    page.dispatch_event("main", "drop", {"dataTransfer": files})
    expect(page.locator("#warnings li")).to_have_text(["Line 1: Check room 13"])
    with page.expect_download() as download:
        page.get_by_role("link").click()
    assert download.value.suggested_filename == "guide.fr.md"
    assert download.value.path().read_text() == "# ROOM 13\n"
