"""The server's page, in real browsers."""

import re
from contextlib import ExitStack

import pytest
from serving import Shouting, serving
from test_reverse_proxy import NGINX, proxy

pytestmark = pytest.mark.heavy
expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)  # for a busy machine

PHONE, DESKTOP = {"width": 340, "height": 600}, {"width": 1280, "height": 720}
PARAGRAPH = " ".join(f"word{number}x" for number in range(200, 600) if number % 100 != 13)
NO_ANSWER = "The server does not answer."
# Whether the element is on the screen, inside its pane and under nothing but the textarea.
IN_VIEW = """element => {
    const box = element.getBoundingClientRect();
    const under = document.elementsFromPoint(box.x + box.width / 2, box.y + box.height / 2);
    return under.find(each => each.id !== "text") === element;
}"""


def address_of(*pairs, **options):
    with serving(Shouting(list(pairs)), **options) as client:
        yield str(client.base_url).rstrip("/") + "/"


@pytest.fixture(scope="module")
def plain():
    yield from address_of(("en", "fr"), ("fr", "en"), ("en", "de"), ("es", "gn"))


@pytest.fixture(scope="module")
def with_key():
    yield from address_of(("en", "fr"), ("en", "de"), api_key="secret")


@pytest.fixture(scope="module")
def with_memory():
    yield from address_of(("en", "fr"), memory=True)


@pytest.fixture
def visit(browser, plain):
    """Opens the page. An error in it, a request to another server or a sideways scroll fails the test."""
    pages, trouble = [], []

    def open_page(address=plain, prepare=lambda page: None, viewport=PHONE, **options):
        pages.append(page := browser.new_context(viewport=viewport, **options).new_page())
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("request", lambda sent: sent.url.startswith(own) or trouble.append(sent.url))
        own = (address, "blob:", "data:")
        prepare(page)
        page.goto(address)
        expect(page.locator("#output")).to_have_attribute("aria-busy", "false")
        return page

    yield open_page
    for page in pages:
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        page.context.close()
    assert trouble == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def translate(page, text):
    page.get_by_label("Text to translate").fill(text)
    page.keyboard.press("Control+Enter")
    expect(page.locator("#translation")).to_have_text(text.upper())


def choose_file(page, name="guide.md", content=b"# room 13\n"):
    page.locator("#file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": content})


@pytest.fixture
def downloaded(browser, downloads_folder):
    """Presses Download, and returns the name and the text of the file that the browser saves."""

    def from_event(page):
        with page.expect_download() as download:
            button(page, "Download").click()
        return download.value.suggested_filename, download.value.path().read_text()

    def from_folder(page):  # Playwright misses Firefox's event for a blob
        for file in downloads_folder.iterdir():
            file.unlink()
        button(page, "Download").click()
        for _ in range(300):
            page.wait_for_timeout(100)
            for file in downloads_folder.glob("*.md"):
                if text := file.read_text():
                    return file.name, text
        pytest.fail("nothing was saved")

    return from_folder if browser.browser_type.name == "firefox" else from_event


def check_error(page, words):
    expect(page.locator("#message.error")).to_have_text(words)
    assert page.locator("#message").evaluate(IN_VIEW)


def check_pair(page, source):
    """The word and its translation are marked, and both can be seen."""
    expect(page.locator(".marked")).to_have_text([source, source.upper()])
    assert [word.evaluate(IN_VIEW) for word in page.locator(".marked").all()] == [True, True]


def word(page, text):
    return page.locator("#translation").get_by_text(text.upper(), exact=True)


@pytest.mark.firefox
def test_typing_translates_and_the_users_text_stays_text(visit):
    page = visit()
    text = "<img src=x onerror=alert(1)> 13 🙂 " + "long" * 40
    page.get_by_label("Text to translate").fill(text)
    expect(page.locator("#translation")).to_have_text(text.upper())
    expect(page.locator("#count")).to_have_text(f"{len(text)} / 100,000")
    expect(page.locator("#notes p")).to_have_text([f"Check {text}"])
    assert page.locator("img").count() == 0
    assert button(page, "1 to check").evaluate(IN_VIEW)

    button(page, "Copy").click()
    expect(page.get_by_role("status")).to_have_text("Copied.")
    button(page, "Clear").click()
    expect(page.locator("#text")).to_have_value("")
    expect(page.locator("#translation")).to_be_empty()
    expect(page.locator("#notes li")).to_have_count(0)
    page.keyboard.press("ControlOrMeta+v")
    expect(page.locator("#text")).to_have_value(text.upper())


def test_copying_works_over_plain_http(visit):
    page = visit(prepare=lambda page: page.add_init_script("delete Navigator.prototype.clipboard"))
    translate(page, "red\ncar")
    button(page, "Copy").click()
    button(page, "Clear").click()
    page.keyboard.press("ControlOrMeta+v")
    expect(page.locator("#text")).to_have_value("RED\nCAR")


@pytest.mark.firefox
def test_a_words_source_comes_into_view_by_mouse_and_keyboard(visit):
    page = visit(viewport=DESKTOP)
    translate(page, f"🙂 first\n{PARAGRAPH} last")
    assert page.evaluate("document.documentElement.scrollHeight <= innerHeight")
    for source in ("last", "word400x", "first"):
        word(page, source).hover()
        check_pair(page, source)
    box = page.locator("#translation").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 30, box["y"] + 20)  # beside the first line
    expect(page.locator(".marked")).to_have_count(0)
    expect(page.get_by_role("status")).not_to_contain_text("↔")

    button(page, "Translate").press("Tab")
    for key, source in (("ArrowRight", "first"), ("End", "last"), ("ArrowLeft", "word599x")):
        page.keyboard.press(key)
        check_pair(page, source)
    expect(page.get_by_role("status")).to_have_text("WORD599X ↔ word599x")

    # The caret finds the word that lies under it, so the mirror breaks its lines as the textarea does.
    box = page.locator("#mirror").get_by_text("word598x").bounding_box()
    page.mouse.click(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    check_pair(page, "word598x")
    for _ in "word598x":
        page.keyboard.press("ArrowRight")
    check_pair(page, "word599x")


@pytest.mark.chromium_only
def test_a_words_source_comes_into_view_by_touch(visit):
    page = visit(has_touch=True, is_mobile=True)
    for text, source in (("a red car", "car"), (PARAGRAPH, "word400x")):
        translate(page, text)
        word(page, source).tap()
        check_pair(page, source)

    reply = {"translatedText": ["A RED CAR"], "warnings": [[]], "alignment": [[[6, 9, 6, 9]]]}
    page.route("**/translate", lambda route: route.fulfill(json=reply))
    translate(page, "a red car")
    word(page, "car").tap()
    check_pair(page, "car")
    page.locator("#translation").tap(position={"x": 22, "y": 28})  # on "A", which has no link
    expect(page.locator(".marked")).to_have_count(0)


def test_only_served_directions_are_offered_and_swapped(visit):
    page = visit()
    expect(page.locator("#target option")).to_have_text(["French", "German"])
    translate(page, "a car")
    button(page, "Swap the languages").click()
    expect(page.locator("select option:checked")).to_have_text(["French", "English"])
    expect(page.locator("#text")).to_have_value("A CAR")
    page.get_by_label("From").select_option("es")
    expect(page.locator("#target option")).to_have_text(["Guarani"])
    expect(page.locator("#swap")).to_be_hidden()

    page.get_by_label("From").select_option("auto")
    page.get_by_label("Into").select_option("fr")
    translate(page, "The weather is lovely today, and we are going for a walk.")
    expect(page.locator("#source option:checked")).to_have_text("English (detected)")
    expect(page.locator("#swap")).to_be_visible()


@pytest.mark.firefox
def test_the_key_and_the_text_are_remembered_for_the_tab(visit, with_key):
    page = visit(with_key)
    page.get_by_label("Into").select_option("de")
    page.get_by_label("Text to translate").fill("a car")
    check_error(page, "This server needs an API key. Enter it above.")
    page.get_by_label("API key").fill("wrong")
    page.keyboard.press("Enter")
    check_error(page, "Invalid API key.")
    page.get_by_label("API key").fill("secret")
    page.keyboard.press("Enter")
    expect(page.locator("#translation")).to_have_text("A CAR")

    page.reload()
    expect(page.locator("#translation")).to_have_text("A CAR")
    for field, value in {"#key": "secret", "#text": "a car", "#target": "de"}.items():
        expect(page.locator(field)).to_have_value(value)
    assert page.evaluate("localStorage.length + document.cookie") == "0"


@pytest.mark.firefox
def test_a_files_translation_outlasts_the_button_and_typing(visit, downloaded):
    page = visit()
    page.get_by_role("tab", name="Text").press("ArrowRight")
    choose_file(page)
    expect(page.locator("#notes li")).to_have_text([re.compile("Line 1.*Check room 13")])
    button(page, "Translate").click()
    page.get_by_role("tab", name="Text").click()
    translate(page, "a")
    expect(page.locator("#notes li")).to_have_count(0)
    page.get_by_role("tab", name="File").click()
    assert downloaded(page) == ("guide.fr.md", "# ROOM 13\n")
    page.get_by_label("Into").select_option("de")
    assert downloaded(page) == ("guide.de.md", "# ROOM 13\n")


def test_a_server_that_hangs_gets_a_message_and_the_old_translation_goes(visit):
    page = visit(prepare=lambda page: page.clock.install())
    translate(page, "old")
    page.route("**/translate", lambda route: None)
    with page.expect_request("**/translate"):
        page.get_by_label("Text to translate").fill("new")
    expect(page.get_by_role("status")).to_have_text("Translating…")
    expect(page.locator("#output")).to_have_attribute("aria-busy", "true")
    page.clock.fast_forward(11_000)
    expect(page.get_by_role("status")).to_have_text("Translating… This is taking a while.")
    expect(page.locator("#translation")).to_be_empty()
    page.clock.fast_forward(20_000)
    check_error(page, NO_ANSWER)
    expect(page.locator("#output")).to_have_attribute("aria-busy", "false")


def test_a_late_reply_does_not_replace_a_newer_one(visit):
    with serving(translator := Shouting()) as client:
        page = visit(str(client.base_url))
        with page.expect_event("requestfailed"):
            page.get_by_label("Text to translate").fill("wait")
            assert translator.waiting.acquire(timeout=60)
            button(page, "Clear").click()
        translator.released.set()
        translate(page, "newer")


def test_a_proxys_errors_are_put_into_words(visit):
    page = visit()
    page.get_by_label("Text to translate").fill("a car")
    too_large = "This is too large for the server. Translate it in smaller parts."
    for status, words in ((502, NO_ANSWER), (413, too_large), (200, NO_ANSWER)):
        page.route(
            "**/translate", lambda route, _, status=status: route.fulfill(status=status, body="<html>")
        )
        button(page, "Translate").click()
        check_error(page, words)


def test_the_text_stays_while_the_languages_cannot_be_loaded(visit):
    page = visit(prepare=lambda page: page.route("**/languages", lambda route: route.abort()))
    check_error(page, NO_ANSWER)
    page.get_by_label("Text to translate").fill("a car")
    button(page, "Translate").click()
    check_error(page, NO_ANSWER)
    page.unroute("**/languages")
    button(page, "Translate").click()
    expect(page.locator("#translation")).to_have_text("A CAR")


def test_an_expired_download_is_a_message_and_can_be_made_again(visit, downloaded, plain):
    page = visit()
    choose_file(page)
    unknown = f"{plain}download_file/expired"
    page.route("**/download_file/*", lambda route: route.continue_(url=unknown), times=1)
    button(page, "Download").click()
    check_error(page, "The download has expired. Press Translate to make it again.")
    button(page, "Translate").click()
    assert downloaded(page) == ("guide.fr.md", "# ROOM 13\n")


def test_what_cannot_be_translated_is_refused_in_a_visitors_words(visit):
    page = visit()
    paste = "(field, text) => { field.value = text; field.dispatchEvent(new InputEvent('input')); }"
    page.locator("#text").evaluate(paste, "🙂" + "a few words\n" * 8_334)  # `fill` would type each line
    check_error(page, "The text is 9 characters too long. Shorten it, or translate it as a file.")
    expect(page.locator("#count.over")).to_have_text("100,009 / 100,000")
    choose_file(page, "paper.pdf", b"%PDF-1.7")
    check_error(page, re.compile(r"paper.pdf.*save it as HTML or text[^`]*$"))
    choose_file(page, "film.srt", b"Hello\nthere\n")
    check_error(page, re.compile(r"^film.srt cannot be translated. Line 1: [^`]*correct that line[^`]*$"))
    page.evaluate("""() => {
        const dataTransfer = new DataTransfer();
        dataTransfer.items.add(new File([new Uint8Array(10 * 2 ** 20 + 1)], "book.txt"));
        document.dispatchEvent(new DragEvent("drop", { dataTransfer }));
    }""")
    check_error(page, "The file is larger than 10 MB. Split it into smaller files.")


@pytest.mark.chromium_only
def test_a_file_can_be_dropped_but_not_a_folder(visit, downloaded, tmp_path):
    page = visit()
    session = page.context.new_cdp_session(page)

    def drop(*paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": 100, "y": 150, "data": data})

    (file := tmp_path / "<b>é.txt").write_text("a car\n")
    drop(tmp_path)
    check_error(page, "That is a folder. Open it, and drop one of its files.")
    drop(file, __file__)
    check_error(page, "Drop one file at a time.")
    drop(file)
    expect(page.locator("#file-name")).to_have_text(file.name)
    assert downloaded(page)[1] == "A CAR\n"
    file.unlink()
    button(page, "Translate").click()
    check_error(page, "The file has changed or cannot be read. Choose it again.")


def test_a_memory_shows_each_lines_match_and_marks_the_risky_one(visit, with_memory):
    page = visit(with_memory)
    translate(page, "stored words\n\nlike <b>these\nroom 13")
    expect(page.locator(".risky")).to_have_text(["ROOM 13"])
    expect(page.locator("#notes .badge")).to_have_text(
        ["Warning", "90% risk of error", "From the memory", "80% match"]
    )
    expect(page.locator("#notes small")).to_have_text(["Line 4", "Line 4", "Line 1", "Line 3"])
    word(page, "room").click()
    check_pair(page, "room")
    button(page, "2 to check").click()
    assert page.locator("#notes .badge").first.evaluate(IN_VIEW)
    assert page.locator("b").count() == 0


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_the_page_works_behind_nginx_under_a_path_until_the_server_stops(visit, downloaded, tmp_path):
    """`visit` fails on any request outside the path."""
    with ExitStack() as server:
        direct = server.enter_context(serving(Shouting()))
        with proxy(tmp_path, direct.base_url.port) as client:
            page = visit(str(client.base_url))
            translate(page, "a car")
            choose_file(page)
            assert downloaded(page) == ("guide.fr.md", "# ROOM 13\n")
            server.close()
            button(page, "Download").click()
            check_error(page, NO_ANSWER)


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_the_page_works_behind_a_proxy_that_replaces_the_host(visit, downloaded, tmp_path):
    """Over plain HTTP a browser sends `Sec-Fetch-Site` only to loopback, so the proxy takes it off."""
    bare = 'location /translator/ { proxy_pass http://127.0.0.1:5000/; proxy_set_header Sec-Fetch-Site ""; }'
    with serving(Shouting()) as direct, proxy(tmp_path, direct.base_url.port, bare) as client:
        page = visit(str(client.base_url))
        translate(page, "a car")
        choose_file(page)
        assert downloaded(page) == ("guide.fr.md", "# ROOM 13\n")


@pytest.mark.chromium_only
def test_text_has_enough_contrast_in_light_and_dark(visit, with_memory):
    page = visit(with_memory)
    translate(page, "like these\nroom 13")
    word(page, "room").click()
    contrasts = """elements => elements.map(element => {
        const luminance = colour => colour.match(/\\d+/g).slice(0, 3)
            .map(value => value / 255)
            .map(value => value <= 0.04045 ? value / 12.92 : ((value + 0.055) / 1.055) ** 2.4)
            .reduce((sum, value, channel) => sum + value * [0.2126, 0.7152, 0.0722][channel], 0.05);
        let behind = element;
        while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        const [ink, paper] = [getComputedStyle(element).color, getComputedStyle(behind).backgroundColor];
        return luminance(paper) / luminance(ink);
    })"""
    texts = page.locator("h1, button, select, textarea, small, p, .badge, #translation .word")
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        ratios = texts.evaluate_all(contrasts)
        assert min(max(ratio, 1 / ratio) for ratio in ratios) >= 4.5
        assert (ratios[0] < 1) == (scheme == "dark")
