"""The audit finds what was spoiled, names the reason, and leaves sound pairs alone."""

import json
import logging
import random
import runpy
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from running import EN_FR, demo_pairs, run

from crossdec.data.audit import Reason, audit, rules, warn_if_suspect
from crossdec.data.audit.alignment import ITERATIONS, Links, Shift
from crossdec.data.audit.languages import Column, NGrams
from crossdec.data.audit.rules import Mojibake
from crossdec.system.text_files import read_lines

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "benchmark_audit.py"))
spoil, measure = BENCHMARK["spoil"], BENCHMARK["measure"]


def invented(count):
    """Three languages that no identifier knows, as word-for-word translations with Zipf's frequencies."""
    rng = random.Random(0)
    lexicons = [
        [
            "".join(rng.choice(consonants) + rng.choice(vowels) for _ in range(rng.randint(1, 3)))
            for _ in range(150)
        ]
        for consonants, vowels in (("ptkmnsl", "aiu"), ("bdgrsvt", "eéoa"), ("fhjwzkr", "yoi"))
    ]
    weights = [1 / (rank + 3) for rank in range(150)]
    sentences = [rng.choices(range(150), weights, k=rng.randint(5, 14)) for _ in range(count)]
    return [[" ".join(words[i] for i in sentence) + "." for sentence in sentences] for words in lexicons]


SOURCES, TARGETS, FOREIGN = invented(1550)
PAIRS, VALID = (
    list(zip(SOURCES, TARGETS, strict=True))[:1500],
    list(zip(SOURCES, TARGETS, strict=True))[1500:],
)


def check_against_truth(pairs, foreign, valid):
    spoiled, truth = spoil(pairs, foreign, valid, 0.1, random.Random(2))
    reasons = audit(measure(spoiled), validation=[measure(valid)]).reasons
    assert np.mean([reasons[row] != Reason.NONE for row in truth]) >= 0.9
    assert np.delete(reasons, list(truth)).astype(bool).mean() < 0.03
    named, sizes = (
        Counter(kind for row, kind in truth.items() if reasons[row] == kind),
        Counter(truth.values()),
    )
    assert {kind for kind in sizes if named[kind] < 0.7 * sizes[kind]} == set()


@pytest.mark.heavy
def test_each_way_of_spoiling_is_found_in_unknown_languages():
    check_against_truth(PAIRS, FOREIGN, VALID)


@pytest.mark.heavy
def test_each_way_of_spoiling_is_found_in_multi30k(data_dir):
    en, de, fr = (list(read_lines(data_dir / f"multi30k/raw/train.{code}")) for code in ("en", "de", "fr"))
    pairs = list(zip(en, de, strict=True))
    check_against_truth(pairs[:5000], fr, pairs[-300:])


@pytest.mark.heavy
def test_a_small_second_language_is_told_from_the_rare_topics_of_a_large_column(data_dir):
    de, fr = (list(read_lines(data_dir / f"multi30k/raw/train.{code}")) for code in ("de", "fr"))
    texts = [" ".join(rules.words(text)) for text in fr[:300] + de[300:]]
    column, ngrams = Column(texts), NGrams(texts)
    rejected = column.rejects(ngrams, ngrams.log_likelihood(column.own))
    assert rejected[:300].mean() > 0.95 and rejected[300:].mean() < 0.001


@pytest.mark.heavy
@pytest.mark.parametrize("lost_from", ["source", "target"])
def test_one_lost_line_is_located_across_chunks(lost_from, monkeypatch):
    monkeypatch.setattr("crossdec.data.audit.CHUNK_BYTES", 20_000)
    sides = (
        [SOURCES[:40] + SOURCES[41:], TARGETS]
        if lost_from == "source"
        else [SOURCES, TARGETS[:40] + TARGETS[41:]]
    )
    findings = audit(measure(list(zip(*sides, strict=False))[:800]))
    assert findings.shifts == [Shift(40, 799, 1) if lost_from == "source" else Shift(41, 800, -1)]
    assert findings.parallel
    assert f"translation is 1 line {'below' if lost_from == 'source' else 'above'} it." in str(findings)


@pytest.mark.heavy
@pytest.mark.parametrize("reason", [Reason.LANGUAGE, Reason.SWAPPED, Reason.MISALIGNED])
def test_a_fault_in_a_third_of_the_corpus_does_not_become_the_norm(reason):
    bad = {
        Reason.LANGUAGE: zip(SOURCES, FOREIGN, strict=True),
        Reason.SWAPPED: zip(TARGETS, SOURCES, strict=True),
        Reason.MISALIGNED: zip(SOURCES, TARGETS[1000:], strict=False),
    }[reason]
    reasons = audit(measure(list(bad)[:300] + PAIRS[300:900])).reasons
    assert (reasons[:300] == reason).mean() > 0.9
    assert reasons[300:].astype(bool).mean() < 0.03


@pytest.mark.heavy
def test_training_is_warned_of_a_bad_corpus_only(caplog, monkeypatch):
    monkeypatch.setattr("crossdec.data.audit.QUICK_BYTES", 1)
    monkeypatch.setattr(logging.getLogger("crossdec"), "handlers", [])
    warn_if_suspect(measure(PAIRS))
    warn_if_suspect(measure(demo_pairs()))
    assert not caplog.text
    warn_if_suspect(measure(spoil(PAIRS, FOREIGN, VALID, 0.15, random.Random(0))[0]))
    assert "of 1,000 sampled pairs look wrong" in caplog.text
    warn_if_suspect(measure(list(zip(SOURCES, TARGETS[::-1], strict=True))))
    assert "do not seem to translate each other" in caplog.text


def test_a_word_list_is_not_called_misaligned():
    words = zip(" ".join(SOURCES).split(), " ".join(TARGETS).split(), strict=True)
    findings = audit(measure(list(dict(words).items())))
    assert not findings.judged and not findings.reasons.any()


@pytest.mark.parametrize(
    "pair",
    [("", ""), ("1", "2"), ("...", "!"), ("a b c", "d e f"), ("a b c " * 500, "1 2 " * 500), ("\x00", "🙂")],
)
@pytest.mark.heavy
def test_a_corpus_of_one_odd_pair_repeated_gets_one_verdict(pair):
    assert len(set(audit(measure([pair] * 210)).reasons)) == 1


@pytest.mark.parametrize(
    ("source", "target", "differ"),
    [
        ("It costs $1,299.50.", "Il coûte 1 299,50 $.", False),
        ("in 2019-20", "en 2019-2020", False),
        ("on 2020-03-09", "le 9/3/2020", False),
        ("at 3 pm", "à 15 h 00", False),
        ("3 dogs", "trois chiens", False),
        ("40,000 entries", "4万个词条", False),
        ("born in 1972", "一九七二年出生", False),
        ("page 25", "صفحة ٢٥", False),
        ("3 dogs", "4 chiens", True),
        ("12 dogs", "21 chiens", True),
        ("10 mg", "100 mg", True),
        ("born in 1972", "né", True),
    ],
)
def test_numbers_are_compared_by_value(source, target, differ):
    assert rules.numbers_differ(source, target) == rules.numbers_differ(target, source) == differ


@given(st.text(st.sampled_from("0123456789 ,.-:pm%sd{}<>/b٢")))
def test_a_text_agrees_with_itself(text):
    assert not rules.numbers_differ(text, text) and not rules.placeholders_differ(text, text)


@pytest.mark.parametrize(
    ("source", "target", "differ"),
    [
        ("{user} has %d files", "%d fichiers pour {user}", False),
        ('<a href="/en">Go</a> to https://a.org/en', '<a href="/fr">Allez</a> sur https://a.org/fr', False),
        ("_Open notes.txt (A/B)", "_Ouvrir note.txt (A-B)", False),
        ("Layer_s of %s_copy", "_Calques de %s_copie", False),
        ("50% off, {n, number} left", "50 % de moins, il en reste {n}", False),
        ("%(count)d of $total", "%(count)d sur $somme", True),
        ("Line %d of “%s”", "“%2$s”の %1$d 行目", False),
        ("Line %d of “%s”", "“%1$s”の %2$d 行目", True),
        ("%s of %s", "%1$s sur %1$s", True),
        ("%1 of %2", "%1", True),
        ("$1 of $2", "$1 sur $1", True),
        ("Hello {name}", "Bonjour {nom}", True),
        ("%s of %s", "%s", True),
        ("<b>Stop</b> now", "Arrêtez", True),
        ("Do _not_ stop", "Ne vous arrêtez pas", True),
        ("Read [the guide](a.md)", "Lisez le guide", True),
    ],
)
def test_placeholders_may_move_but_not_change(source, target, differ):
    assert rules.placeholders_differ(source, target) == differ


@pytest.mark.parametrize(
    ("saved", "read"),
    [
        ("utf-8", "cp1252"),
        ("utf-8", "mac-roman"),
        ("mac-roman", "cp1252"),
        ("mac-roman", "tis-620"),
        ("cp1252", "mac-roman"),
        ("cp1252", "cp1251"),
        ("cp1252", "utf-8"),
        ("ascii", "ascii"),
    ],
)
def test_mojibake_is_told_from_sound_text(saved, read):
    french = [target for _, target in demo_pairs()] + [
        "l’été",
        "le « T-shirt » ?",
        "a.org/?q=b",
        "买iPhone了",
    ]
    column = Mojibake(french + ["très"] * 20)
    assert column.found_in("Le bébé est très sage.".encode(saved, "replace").decode(read, "replace"))
    assert not any(map(column.found_in, french))


@pytest.mark.parametrize("text", ["a bell\x07 here", "un écho\x07 ici"])
def test_a_control_code_is_damage_with_or_without_accents(text):
    column = Mojibake([text])
    assert column.found_in(text) and not column.found_in(text.replace("\x07", ""))


def test_word_alignment_equals_the_textbook_loop():
    rng = random.Random(0)
    pairs = [[rng.choices(range(9), k=rng.randint(1, 5)) for _ in "st"] for _ in range(30)]
    chosen = np.arange(30) % 3 > 0
    probability = defaultdict(lambda: 1.0)
    for _ in range(ITERATIONS):
        counts = Counter()
        for source, target in (pairs[row] for row in np.flatnonzero(chosen)):
            for t in target:
                for s in source:
                    counts[s, t] += probability[s, t] / sum(probability[other, t] for other in source)
        probability = {
            (s, t): n / sum(counts[s, other] for other in range(9)) for (s, t), n in counts.items()
        }
    distinct, (expected,) = Links(*zip(*pairs, strict=True)).counts(9, [chosen])
    found = *np.divmod(distinct, 9), expected
    assert {(s, t): n for s, t, n in zip(*found, strict=True) if n} == pytest.approx(dict(counts))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = [
        "I see.\tJe vois.",
        "It is late.\tIt is late.",
        "2 cats\t3 chats",
        "Thank you!\tMerci !",
        "Tea\tThÃ©",
    ]
    Path("train.tsv").write_text("\n".join(pairs), "utf-8")
    Path("valid.tsv").write_text("thank you\tJe vous remercie.\n", "utf-8")
    return ["corpus", "train.tsv", *EN_FR, "--encoding", "utf-8"]


@pytest.mark.heavy
def test_a_reviewed_catalogue_has_few_suspect_pairs(data_dir, capsys):
    assert run("corpus", data_dir / "gimp-en-fr" / "gimp.fr.po", *EN_FR, "--audit") == 0
    assert len(capsys.readouterr().out.splitlines()) > 0.98 * 5598


def test_the_command_splits_a_corpus_into_sound_pairs_and_rejects(files, capsys):
    assert run(*files, "--audit", "--valid", "valid.tsv", "--rejects", "rejects.jsonl") == 0
    out, err = capsys.readouterr()
    assert json.loads(out) == {"translation": {"en": "I see.", "fr": "Je vois."}}
    rejects = [json.loads(line) for line in Path("rejects.jsonl").read_text("utf-8").splitlines()]
    assert rejects[1] == {"line": 3, "reason": "numbers", "translation": {"en": "2 cats", "fr": "3 chats"}}
    assert [reject["reason"] for reject in rejects] == ["untranslated", "numbers", "overlap", "encoding"]
    assert "4 of 5" in err and "--encoding" in err and "alignment was not checked" in err


def test_rejects_replace_only_earlier_rejects(files, capsys):
    for _ in range(2):
        assert run(*files, "--audit", "--rejects", "rejects.jsonl") == 0
    assert run(*files, "--audit", "--rejects", "valid.tsv") == 1
    assert "--overwrite" in capsys.readouterr().err and Path("valid.tsv").read_text("utf-8").startswith(
        "thank"
    )
    assert run("corpus", "valid.tsv", "--audit", "--rejects", "train.tsv", "--overwrite") == 0
    assert Path("train.tsv").read_text("utf-8") == ""


@pytest.mark.parametrize(
    "flags", [["--rejects", "r.jsonl"], ["--valid", "valid.tsv"], ["--audit", "--overwrite"]]
)
def test_a_flag_that_would_do_nothing_is_refused(files, flags, capsys):
    assert run(*files, *flags) == 1
    assert "does nothing without --" in capsys.readouterr().err
