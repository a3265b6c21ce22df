"""A corpus with its two languages the wrong way round is refused, and no other is."""

import pytest
from corpus_files import plain_tsv, save, write
from running import EN_FR

import crossdec
from crossdec.cli import main
from crossdec.data.audit.languages import is_swapped
from crossdec.system.text_files import read_lines

pytestmark = pytest.mark.heavy  # the language identifier takes a while to load

PAIRS = [tuple(line.split("\t")) for line in read_lines(f"{crossdec.__path__[0]}/demo/train.tsv")]
SWAPPED = [pair[::-1] for pair in PAIRS]


@pytest.mark.parametrize(
    ("pairs", "languages", "expected"),
    [
        (PAIRS, ("en", "fr"), False),
        (SWAPPED, ("en", "fr"), True),
        (SWAPPED[::100], ("eng_Latn", "fr-CA"), True),
        (SWAPPED, ("en", "xx1"), True),
        (PAIRS, ("en", "xx1"), False),
        (SWAPPED, ("xx1", "xx2"), False),
        (SWAPPED[:1] * 50, ("en", "fr"), False),
        (SWAPPED[:500] + PAIRS[500:], ("en", "fr"), False),
        ([(en, en) for en, _ in PAIRS], ("en", "fr"), False),
        ([(en, en) for en, _ in PAIRS], ("en-US", "en-GB"), False),
    ],
)
def test_only_a_clear_swap_counts(pairs, languages, expected, tmp_path):
    path = save(tmp_path / "a.tsv", plain_tsv(pairs))
    corpus = crossdec.load_corpus(path, source_lang=languages[0], target_lang=languages[1])
    assert is_swapped(corpus, languages) == expected


@pytest.mark.parametrize(
    ("name", "as_valid"), [("aligned", False), ("plain.tsv", False), ("comma.csv", True)]
)
def test_train_refuses_it(name, as_valid, tmp_path, capsys):
    path = write(tmp_path, name, SWAPPED)
    corpora = [write(tmp_path, "plain.tsv", PAIRS), "--valid", path] if as_valid else [path]
    assert (
        main(["train", *map(str, [*corpora, *EN_FR, "--max-steps", 1, "--output", tmp_path / "model"])]) == 1
    )
    assert (
        f"{path} has its sides swapped, with French as 'en' and English as 'fr'; " in capsys.readouterr().err
    )
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("pairs", [PAIRS, SWAPPED])
def test_the_audit_tells(pairs, tmp_path, capsys):
    assert main(["corpus", str(write(tmp_path, "aligned", pairs[:100])), *EN_FR, "--audit"]) == 0
    assert ("sides swapped" in capsys.readouterr().err) == (pairs is SWAPPED)
