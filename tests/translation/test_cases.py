"""What must stay does, with real models in both engines. The cases are model-written.

A case lists the strings to `keep`, the patterns that its translation `has`, the words that must be `gone`,
or the plain sentence that it is `like`. A name may be lost, but not without a warning.
"""

import json
import re
from pathlib import Path

import pytest

from crossdec import Translator
from crossdec.storage.folder import STARTERS
from crossdec.text.form import plain

CASES = [json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text("utf-8").splitlines()]
LINKS = [line.split("\t") for line in Path(__file__).with_name("links.tsv").read_text("utf-8").splitlines()]
T5 = "google-t5/t5-small"
MODELS = [*{folder: name for name, folder in STARTERS.items()}.values(), T5]

pytestmark = pytest.mark.heavy


@pytest.fixture(
    scope="module",
    params=[(model, engine) for model in MODELS for engine in ("torch", "ctranslate2")],
    ids="-".join,
)
def translator(request):
    model, engine = request.param
    if engine == "ctranslate2":
        pytest.importorskip(engine)
    return Translator(model, engine=engine, source_lang="en", target_lang="fr", device="cpu")


@pytest.fixture(scope="module")
def found(translator):
    """The details of each case's text and of each plain sentence."""
    texts = [case[field] for case in CASES for field in ("text", "like") if field in case]
    return dict(zip(texts, translator.details(texts), strict=True))


def broken(case, found):
    """The rules of the case that its translation breaks."""
    source, text = case["text"], found[case["text"]].text
    if case["kind"] == "name" and "name" in [warning.kind for warning in found[source].warnings]:
        return
    in_english_form = re.sub(r"(?<=\d) ?h ?(?=\d\d)", ":", re.sub(r"(?<=\d),(?=\d)", ".", text))
    for kept in case.get("keep", []):
        if source.count(kept) not in (text.count(kept), in_english_form.count(kept)):
            yield f"keep {kept}"
    yield from (f"has {pattern}" for pattern in case.get("has", []) if not re.search(pattern, text))
    yield from (f"gone {word}" for word in case.get("gone", []) if re.search(rf"\b{word}\b", text))
    if "like" in case:
        ours, theirs = (plain(found[case[field]].text).lower().rstrip(" .!?") for field in ("text", "like"))
        if ours != theirs:
            yield f"like {theirs}"
        if (source.isupper(), source.endswith(".")) != (text.isupper(), text.endswith((".", "!"))):
            yield "form"


def test_t5_spells_the_letters_that_its_vocabulary_lacks_or_warns(caplog):
    translator = Translator(T5, source_lang="en", target_lang="fr", device="cpu")
    words = {
        "I go to Israel.": "Israël",
        "He lives in Kuwait.": "Koweït",
        "In the south of Azerbaijan.": "Azerbaïdjan",
        "At that time the eggs were small.": "^À .*oeufs",
        "My sister is here.": "sœur",
    }
    for word, found in zip(words.values(), translator.details(words, align=False), strict=True):
        assert re.search(word, found.text) and found.warnings == [], found
    (found,) = translator.for_languages("en", "de").details(["Austria is small."], align=False)
    assert "sterreich" in found.text and [warning.kind for warning in found.warnings] == ["character"]
    translator.score(["Israel"], ["Israël"])
    assert "cannot read" in caplog.text


def test_every_case_holds(found):
    failures = [
        (case["text"], found[case["text"]].text, rule) for case in CASES for rule in broken(case, found)
    ]
    assert failures == []


@pytest.mark.parametrize(
    ("text", "word", "translation"),
    [
        ("I live in 東京 with my sister.", "sister", "s(œ|oe)ur"),
        ("I live in 東京 with my sister.", "東京", "東京"),
        ("This book is **very good**.", "book", "livre"),
        ("I like bread &amp; cheese.", "cheese", "fromage"),
        ("_Close the window", "window", "fenêtre"),
        ("The chil\u200bdren are sleeping.", "chil\u200bdren", "enfants"),
        ("DO NOT OPEN THIS DOOR", "DOOR", "PORTE"),
    ],
)
def test_a_word_is_aligned_with_its_translation(found, text, word, translation):
    linked = [found[text].text[c:d] for a, b, c, d in found[text].alignment if text[a:b] == word]
    assert any(re.fullmatch(translation, each) for each in linked), (found[text].text, linked)


def test_words_whose_links_are_beyond_doubt_are_linked(translator):
    """The sentences are model-written, and many have an adjective that French puts first."""
    right, wrong = [], []
    for (source, _, links), found in zip(LINKS, translator.details(row[0] for row in LINKS), strict=True):
        pairs = {(source[a:b], found.text[c:d]) for a, b, c, d in found.alignment}
        for pair in (tuple(link.split("=")) for link in links.split()):
            if re.search(rf"\b{pair[1]}\b", found.text):  # the model may have chosen another word
                (right if pair in pairs else wrong).append(pair)
    assert ("small", "petit") in right
    assert len(right) > 90 and len(wrong) <= 0.03 * len(right), wrong
