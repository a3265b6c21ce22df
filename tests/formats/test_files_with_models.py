"""The sample files, with real models in both engines."""

import re
from pathlib import Path

import pytest
from file_parts import PARTS

from crossdec import Translator
from crossdec.formats import format_of

CASES = Path(__file__).parent / "cases"
# For each sample: what its translation must hold, and words that must be gone from its text.
EXPECTED = {
    "messages.po": (['"Fermer cette fenêtre"', "%(name)s", "#, fuzzy, c-format"], "morning|book"),
    "messages.xlf": (['"needs-review-translation"', "Fermer cette fenêtre"], "morning|ready"),
    "messages.json": (["{{name}}", "{count, plural, one {", "https://example.org/help"], "morning|book|door"),
    "film.srt": (["\r\n- ", "matin</i>"], "told|leave|Where|bag"),
    "film.vtt": (["<v Narrator>", "25", "line:85% align:center", "This comment stays"], "late|have"),
    "guide.md": (["slug: first-steps", "`make test`", "12", "| --- | ---: |"], "Begin|chairs|books|black"),
    "page.html": (['lang="fr"', "Green House", "<pre>open the door"], "bought|picture|black"),
}


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("name", "content", "is_respelled"),
    [
        ("a.md", "| 1,500 | 3.11.9 |\n| - | - |\n", True),
        ("a.html", "<table><td><b>1,500</b><td>3.11.9", True),
        ("a.srt", "1\n00:00:01,000 --> 00:00:02,000\n1,500\n", True),
        ("a.txt", "1,500\n", True),
        ("a.json", '{"limit": "1,500"}', False),
    ],
)
def test_a_number_that_stands_alone_keeps_its_value(name, content, is_respelled, tmp_path):
    (tmp_path / name).write_text(content)
    assert (
        Translator("starter-tatoeba").translate_file(tmp_path / name, output := tmp_path / f"fr-{name}") == []
    )
    assert output.read_text("utf-8") == (content.replace("1,500", "1\u202f500") if is_respelled else content)


@pytest.mark.heavy
@pytest.mark.parametrize("engine", ["torch", "ctranslate2"])
@pytest.mark.parametrize(
    "model", ["starter-tatoeba", pytest.param("google-t5/t5-small", marks=pytest.mark.slow)]
)
def test_the_samples_are_translated_and_keep_their_structure(model, engine, tmp_path):
    pytest.importorskip(engine)
    translator = Translator(model, engine=engine, source_lang="en", target_lang="fr", device="cpu", threads=1)
    for name, (kept, gone) in EXPECTED.items():
        warnings = translator.translate_file(CASES / name, tmp_path / name)
        before, after = ((folder / name).read_bytes().decode() for folder in (CASES, tmp_path))
        assert all(text in after for text in kept), after
        (frame, english), (new_frame, french) = (
            PARTS[format_of(name)](text.replace("\r\n", "\n").removeprefix("---")) for text in (before, after)
        )
        assert new_frame == frame, after
        assert set(re.findall(gone, repr(english))) == set(gone.split("|"))
        assert not re.search(gone, repr(french)), after
        assert not [warning for warning in warnings if warning.kind in ("markup", "placeholder", "empty")]
