import dataclasses
import functools
import io
import math
import re

import pytest
import torch
from explained_models import SOURCE, TARGET, VARIANTS, loaded, writing_bytes
from PIL import Image
from tokenizers import AddedToken

from crossdec import trace, train_tokenizer
from crossdec.storage.folder import TATOEBA_STARTER

pytestmark = pytest.mark.heavy

PHONE, PROJECTOR = {"width": 360, "height": 640}, {"width": 1280, "height": 720}
IS_ON_TOP = """element => {
    const box = element.getBoundingClientRect();
    return element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2));
}"""


@functools.cache
def guitar():
    """A trace whose beams end alike, and whose target is dropped long before its worst token."""
    source = "A man in a blue shirt is playing the guitar on the street."
    return trace(source, target="Un homme vêtu d'une chemise bleue gratte sa guitare dans la rue.", threads=1)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens HTML from a file, offline. Any console message, error or further request fails the test."""
    context = browser.new_context(offline=True, viewport={"width": 1280, "height": 900})
    context.set_default_timeout(60_000)  # for a busy machine
    page, file, trouble = context.new_page(), tmp_path / "page.html", []
    for event in ("console", "pageerror"):
        page.on(event, lambda what: trouble.append(str(what)))
    page.on(
        "request", lambda request: request.url.startswith(tmp_path.as_uri()) or trouble.append(request.url)
    )

    def open_html(html, size=None):
        file.write_text(html, "utf-8")
        if size:
            page.set_viewport_size(size)
        page.goto(file.as_uri())
        return page

    yield open_html
    context.close()
    assert trouble == []


def plot(page, section, name):
    return page.locator(f'#{section} figure[data-name="{name}"] .plot')


def number(locator):
    return float(locator.text_content().replace("−", "-").replace("∞", "inf"))


def readout(page):
    return number(page.locator("#readout b"))


def in_sight(locator):
    """Whether its middle is in the window, and nothing covers it."""
    return locator.evaluate(IS_ON_TOP)


def click_in_place(locator):
    """Playwright's own click would scroll the page under a bar that sticks."""
    locator.dispatch_event("click")


def step_of(page, panel="steps"):
    return int(page.locator(f"#{panel} output").text_content().split()[1])


def next_button(page):
    return page.locator("#steps").get_by_role("button", name="Next")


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
    assert f", dimension {traced.config.d_model}:" in page.locator("#readout").text_content()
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
    check_map(page, "attention", "A", traced.decoder.layers[0].cross_attention.weights[3])

    last = traced.decoder.layers[-1]
    check_map(page, "output", "alignment", last.cross_attention.weights.mean(dim=0))
    choose(page, "output", "Head", "3")
    check_map(page, "output", "alignment", last.cross_attention.weights[2])
    check_map(page, "output", "H", last.feed_forward.hidden)
    page.locator("#stack .tower.source").get_by_role("button", name="feed-forward").last.click()
    check_map(page, "output", "F", traced.encoder.layers[2].feed_forward.update)
    page.locator("#probabilities").get_by_role("slider").fill("3")
    logit = page.locator("#output table td.number").first.text_content()
    assert float(logit.replace("−", "-")) == pytest.approx(traced.logits[2].max().item(), abs=0.006)
    losses = page.locator("#forcing .losses td").all_text_contents()
    assert [*map(float, losses)] == pytest.approx(traced.losses.tolist(), abs=0.006)


@pytest.mark.parametrize("beams", [1, 3])
def test_the_steps_spell_the_translation(visit, beams):
    traced = trace(SOURCE, beams=beams, **loaded())
    page, search = visit(traced.to_html()), traced.search
    written = []
    for at, step in enumerate(search.steps, start=1):
        assert page.locator("#decoding output").text_content() == f"Step {at} of {len(search.steps)}"
        written += page.locator("#decoding .verdict .chip.chosen").all_text_contents()
        fates = page.locator("#decoding tr:has(.fate)").evaluate_all("rows => rows.map(r => r.classList[0])")
        assert fates == ([each.fate for each in step.candidates] if beams > 1 else [])
        next_button(page).press("Enter")
    assert written == [token.replace(" ", "·") for token in search.finished[0].tokens]
    page.locator("#steps input").press("Home")
    assert page.locator("#decoding output").text_content().startswith("Step 1 of")


@pytest.mark.parametrize("variant", VARIANTS)
def test_the_page_describes_its_own_model_and_fits_a_phone(visit, variant):
    traced = trace(SOURCE, **loaded(variant))
    page = visit(traced.to_html(layers=[2]))
    text = page.locator("header, main").evaluate_all("parts => parts.map(part => part.textContent).join()")
    claims = {
        "output = LayerNorm(X + M)": variant in ("paper", "bart"),
        "output = input + M": variant not in ("paper", "bart"),
        "LayerNorm": variant not in ("t5", "modern"),
        "RMSNorm": variant in ("t5", "modern"),
        "+ bq": variant not in ("t5", "modern"),
        "+ Position": variant not in ("t5", "modern"),
        "masked = scores + B": variant == "t5",
        "scaled = Q·KT / √dk": variant != "t5",
        "logits = (Y / √dmodel)·W": variant == "t5",
        "Q = rotate(X·Wq)": variant == "modern",
        "Heads 1 to 2 share this K and V": variant == "modern",
        "H = SiLU(X·W1) ⊙ (X·W3)": variant == "modern",
        "cut off": False,
        "A logit is": True,
        "<sos> starts the decoder's input": True,
        "<eos> ends a sentence": True,
        "false": False,
        "null": False,
        "learned a vector for each position": variant == "bart",
        "Sines and cosines alternate": variant == "paper",
        "X = LayerNorm(Embedding + Position)": variant == "bart",
        "H = GELU(": variant == "bart",
        "is that token's embedding": variant != "bart",
        "Layers in this page: 2;": True,
        "undefined": False,
        "NaN": False,
    }
    assert {claim: claim in text for claim in claims} == claims
    if variant == "t5":
        check_map(page, "attention", "B", traced.decoder.layers[1].self_attention.bias[0])
    assert page.locator("#stack button:enabled").count() == 5
    page.set_viewport_size({"width": 360, "height": 700})
    page.wait_for_selector("#readout", state="hidden")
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
        choose(root, "attention", "Head", "2")
        assert plot(root, "attention", "Z_{2}").count() == 1


@pytest.mark.chromium_only  # Playwright does not see Firefox return to a cached page
def test_the_address_keeps_the_view_and_the_readout_goes_with_its_cell(visit, tmp_path):
    traced = trace(SOURCE, target=TARGET, **loaded())
    page = visit(traced.to_html())
    next_button(page).click()
    choose(page, "attention", "Layer", "2")
    choose(page, "attention", "Head", "3")
    for control, x in (("#attention input:checked >> nth=2", 10), ("#decoding input", 20)):
        plot(page, "attention", "A").hover(position={"x": x, "y": 40})
        assert page.locator("#readout").is_visible()
        page.locator(control).evaluate("control => control.focus({preventScroll: true})")
        page.keyboard.press("ArrowRight")
        assert page.locator("#readout").is_hidden()

    def check_view(layer, head, step):
        page.wait_for_selector(f'[data-name="Z_{{{head}}}"]')
        chosen = page.locator("#attention label:has(:checked)").all_text_contents()
        assert chosen == ["masked self-attention", str(layer), str(head)]
        check_map(page, "attention", "Q", traced.decoder.layers[layer - 1].self_attention.query[head - 1])
        assert page.locator("#steps input").input_value() == str(step)
        assert page.locator("#decoding output").text_content().startswith(f"Step {step} of")

    link = page.url
    (tmp_path / "other.html").write_text("Elsewhere")
    page.goto((tmp_path / "other.html").as_uri())
    page.go_back()
    check_view(2, 4, 3)
    page.goto(link.split("#")[0] + "#attention&attention-layer=99&attention-head=2&decoding-step=<u>")
    check_view(1, 2, 1)
    page.goto("about:blank")
    page.goto(link)
    assert 0 <= page.locator("#steps").bounding_box()["y"] < 100
    check_view(2, 4, 3)


def test_the_stated_pruning_rule_gives_each_fate_and_the_parting_has_a_position(visit):
    traced = trace("I am lost", target="Je suis 東京", model=TATOEBA_STARTER, engine="torch")
    page, seen = visit(traced.to_html(layers=[1])), set()
    for step in traced.search.steps:
        floor = float(page.locator(".floor").text_content().replace("−", "-"))
        for each in step.candidates:
            if each.fate in ("pruned", "kept", "finished") and abs(each.total - floor) > 0.005:
                assert (each.total < floor) == (each.fate == "pruned")
        leader = "A finished translation leads" in page.locator("p:has(.floor)").text_content()
        seen |= {(each.fate, leader) for each in step.candidates}
        next_button(page).press("Enter")
    assert {("pruned", False), ("pruned", True)} <= seen

    assert traced.translation.startswith("Je suis ")
    assert "at position 3: the model wrote" in page.locator("#forcing .verdict").text_content()
    assert page.locator("#forcing .parting").first.text_content().startswith("3, ")
    assert "東[1/3] is byte 1 of the 3 that make up 東" in page.locator("#key").text_content()


def test_the_heading_has_the_translation_and_what_the_model_read_instead(visit):
    traced = trace("Hello %s, you have 1,250 new messages 🎉", threads=1)
    page = visit(traced.to_html(layers=[1]))
    assert page.locator("#sentences .target").text_content() == traced.translation
    read = "".join(page.locator("#reading .chip.source").all_text_contents())
    assert read == "·Hello<placeholder_0>,·you·have·1,250·new·messages.<eos>"
    notes = [" ".join(note.split()) for note in page.locator("#reading li").all_text_contents()]
    assert notes == [
        "%s is read as <placeholder_0>, which the model copies. It is then put back.",
        "1,250 is read as it is, and comes out as 1 250.",
        "🎉 is outside any sentence, so it is kept from the model.",
        "A final . is added, since the model learnt from whole sentences, and removed afterwards.",
    ]


def test_parts_of_characters_are_spelled_one_way_in_every_place(visit):
    traced = trace(SOURCE, **writing_bytes())
    page, rounds = visit(traced.to_html(layers=[1])), "東\ufe0f" * 4
    assert traced.translation == f"{rounds}東\ufffd"
    assert page.locator("#sentences .target").text_content() == f"{rounds}東[0xEF][0xB8]cut off"
    assert "length limit" in page.locator("#warnings").text_content()
    finished = page.locator("#decoding table").last.locator("td:first-child").all_text_contents()
    assert finished == [
        r"東\ufe0f" * 4 + "東[0xEF][0xB8]cut off",
        r"\ufe0f東" * 4 + r"\ufe0f[0xE6][0x9D]cut off",
    ]

    page.locator("#steps input").fill("5")
    assert page.locator(".kept .row").all_text_contents() == [
        r"東\ufe0f[1/3]\ufe0f[2/3]",
        r"\ufe0f東[1/3]東[2/3]",
    ]
    assert "\ufffd" not in page.locator("main").text_content()
    names = page.locator(".spelled, .tree text").all_text_contents()
    assert not [name for name in names if re.match("$|[\ufe0f\u0300-\u036f]", name)]


def test_each_row_tells_which_beam_it_continues_and_the_trees_steps_are_numbered(visit):
    steps = guitar().search.steps
    page = visit(guitar().to_html(layers=[1]))
    assert page.locator(".tree .step").all_text_contents() == ["Step", *map(str, range(1, len(steps) + 1))]
    endings = [{tuple(beam.text.split()[-2:]) for beam in step.beams} for step in steps]
    alike = [at for at, step in enumerate(steps) if len(endings[at]) < len(step.beams)]
    for at in (alike[0], alike[-1]):
        page.locator("#steps input").fill(str(at + 1))
        beams = [int(each) - 1 for each in page.locator("td .beam").all_text_contents()]
        assert beams == [each.beam for each in steps[at].candidates]
        texts = dict(zip(beams, page.locator(".row > bdi").all_text_contents(), strict=True))
        assert len(set(texts.values())) == len(texts) > 1
        for beam, text in texts.items():
            assert re.fullmatch(
                ".*".join(map(re.escape, re.split(" ?… ?", text))), steps[at].beams[beam].text
            )
        assert page.locator(".tree .number").all_text_contents() == ["1", "2", "3", "4"]


def test_a_link_leads_to_the_step_that_dropped_the_target_and_the_worst_position_is_in_view(visit):
    traced = guitar()
    page = visit(traced.to_html(layers=[1]), PHONE)
    page.get_by_role("link", name="forcing").click()
    worst = page.locator("#forcing .labels .worst")
    assert worst.text_content() == traced.predictions[traced.losses.argmax()].label.token.replace(" ", "·")
    assert in_sight(worst) and not in_sight(page.locator("#forcing .labels .parting"))

    steps = traced.search.steps
    lost = next(
        at for at in range(len(steps)) if traced.labels[: at + 1] not in [b.ids for b in steps[at + 1].beams]
    )
    margin = steps[lost + 1].beams[-1].total + traced.losses[: lost + 1].sum().item()
    page.locator("#forcing").get_by_role("link", name=f"step {lost + 1}").click()
    assert step_of(page) == lost + 1
    assert number(page.locator("#steps .margin")) == pytest.approx(margin, abs=0.006)
    assert in_sight(page.locator("#steps .margin")) and in_sight(page.locator(".tree .dropped text").first)
    assert page.locator("#steps tr.chosen .tag").text_content() == "◎ target"


def test_a_target_that_ends_behind_enough_others_gets_its_margin(visit):
    options = {"engine": "torch", "beam_threshold": None, "threads": 1}
    traced = trace("It is late.", target="C'est en fin.", **options)
    at = len(traced.labels)
    last = traced.search.steps[at - 1]
    assert last.candidates[last.target].fate == "outscored"
    ended = sorted(each.score for each in traced.search.finished if len(each.ids) <= at)
    shown = visit(traced.to_html(layers=[1])).locator("#forcing .margin")
    assert number(shown) == pytest.approx(ended[-4] + traced.losses.mean().item(), abs=0.006)


def test_the_page_qualifies_a_part_a_dictated_token_and_a_widened_search(visit):
    traced = trace("I am tired. It is late.", target="Zut je suis las", engine="torch", threads=1)
    assert traced.losses.argmax() == 0
    search = dataclasses.replace(traced.search, forced=True, widened=True)
    page = visit(dataclasses.replace(traced, search=search).to_html(layers=[1]))
    assert "scored against “I am tired.” alone" in page.locator("#forcing").text_content()
    worst = page.locator("#forcing .note .worst").first.text_content()
    assert worst == f"{traced.losses[1:].argmax() + 2}, worst"
    assert "needed runners-up" in page.locator("#steps").text_content() and not page.locator(".floor").count()


@pytest.mark.parametrize("size", [PHONE, PROJECTOR], ids=["phone", "projector"])
def test_a_control_and_its_result_are_in_view_together(visit, size):
    page = visit(guitar().to_html(layers=[1]), size)
    page.get_by_role("link", name="Decoding").click()
    assert [in_sight(link) for link in page.locator("nav a").all()] == [True] * 6

    # The pointer rests, as a speaker's does.
    box = next_button(page).bounding_box()
    for step in (2, 3, 4):
        page.mouse.click(box["x"] + 10, box["y"] + 10)
        assert step_of(page) == step
        assert all(
            map(
                in_sight,
                [next_button(page), page.locator("#steps .verdict"), page.locator("#steps .next .bar").first],
            )
        )

    page.get_by_role("link", name="Attention").press("Enter")
    for key in ["Tab"] * 3 + ["ArrowDown"]:
        page.keyboard.press(key)
    assert plot(page, "attention", "Z_{2}").count() == 1
    query = page.locator('[data-name="Q"] .row-labels .spelled').nth(3)
    assert in_sight(page.locator(":focus")) and in_sight(query)

    weights = plot(page, "attention", "A")
    weights.evaluate("map => map.scrollIntoView({block: 'center'})")
    top = weights.bounding_box()["y"]
    page.keyboard.press("ArrowDown")
    assert plot(page, "attention", "Z_{3}").count() == 1
    assert in_sight(page.locator(":focus")) and weights.bounding_box()["y"] == pytest.approx(top, abs=2)


@pytest.mark.firefox
def test_the_step_is_shared_a_beam_can_be_followed_and_back_returns_to_each_view(visit):
    traced = guitar()
    page, steps = visit(traced.to_html(layers=[1]), PROJECTOR), traced.search.steps

    def shown_input():
        return "".join(page.locator("#steps .chips .chip").all_text_contents()[1:]).replace("·", " ")

    def go_back():
        page.evaluate("new Promise(done => { addEventListener('popstate', () => done()); history.back(); })")

    click_in_place(page.get_by_role("link", name="Decoding"))
    page.locator("#steps input").fill("3")
    click_in_place(page.get_by_role("link", name="Output"))
    assert step_of(page, "probabilities") == 3
    logit = number(page.locator("#probabilities td.number").first)
    assert logit == pytest.approx(traced.logits[2].max().item(), abs=0.006)
    go_back()
    page.wait_for_function("() => document.getElementById('steps').getBoundingClientRect().top > 0")
    assert step_of(page) == 3 and in_sight(page.locator("#steps .verdict"))

    # The second beam of step 2 loses.
    loser = steps[0].candidates[1].choice.token
    page.locator(".tree g.target").first.click()
    assert page.locator("#steps .verdict .chip").text_content() == loser.replace(" ", "·")
    next_button(page).click()
    assert (step_of(page), shown_input()) == (2, loser)
    page.locator("#steps .row").first.press("Enter")
    assert shown_input() == steps[1].beams[0].tokens[0] and page.locator(".row:focus").count() == 1

    for expected in ((2, loser), (1, ""), (3, "".join(steps[2].beams[0].tokens))):
        go_back()
        assert (step_of(page), shown_input()) == expected


@pytest.mark.parametrize("width", [1280, 420])
def test_the_labels_of_a_long_sentence_stay_in_sight(visit, width):
    text = " ".join([SOURCE] * 10)
    page = visit(trace(text, target=text, beams=1, **loaded(max_position_embeddings=64)).to_html(layers=[1]))
    page.set_viewport_size({"width": width, "height": 500})
    page.wait_for_selector('[data-name="A"] .viewport' + (".scroll" if width < 500 else ":not(.scroll)"))
    plot(page, "attention", "A").focus()
    for key in ["End", *["ArrowDown"] * 40]:
        page.keyboard.press(key)
    assert [in_sight(label) for label in page.locator(".heat .current").all()] == [True, True]


def luminance(colour):
    channels = [each / 255 for each in colour[:3]]
    linear = [each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(one, other):
    darker, lighter = sorted([luminance(one), luminance(other)])
    return (lighter + 0.05) / (darker + 0.05)


@pytest.mark.chromium_only
def test_each_theme_has_strong_contrast_and_keeps_the_maps(visit):
    page = visit(trace(SOURCE, target=TARGET, **loaded()).to_html(layers=[1]))
    colours = """elements => elements.map(element => {
        let behind = element;
        while (getComputedStyle(behind).backgroundColor === "rgba(0, 0, 0, 0)") behind = behind.parentElement;
        return [getComputedStyle(element).color, getComputedStyle(behind).backgroundColor]
            .map(colour => colour.match(/\\d+/g).map(Number));
    })"""
    for scheme, forced in (("light", "none"), ("dark", "none"), ("light", "active"), ("dark", "active")):
        page.emulate_media(color_scheme=scheme, forced_colors=forced)
        page.wait_for_selector(f"[data-theme={scheme}]")
        if forced == "none":
            texts = page.locator(
                "body, p, li, a, dd, dt, th, td, label, figcaption, .chip, .block, .row-labels"
            )
            pairs = texts.evaluate_all(colours)
            assert min(contrast(*pair) for pair in pairs) >= 7
            assert (luminance(pairs[0][1]) < 0.1) == (scheme == "dark")
        # The first row of the decoder's weights is a one and then zeros.
        image = Image.open(io.BytesIO(plot(page, "attention", "A").screenshot())).convert("RGB")
        one, zero = (
            max(image.crop((left, 8, left + 40, 20)).getcolors(999))[1] for left in (4, image.width - 44)
        )
        assert contrast(one, zero) > 7
    page.locator("header").get_by_label("light").check()
    assert page.locator("[data-theme=light]").count() == 1
