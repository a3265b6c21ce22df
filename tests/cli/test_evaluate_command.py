import json
import sys

import numpy as np
import pytest
import sacrebleu
from fake_models import SENTENCES, save_model
from running import demo_pairs
from sacrebleu.significance import PairedTest
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import PreTrainedTokenizerFast

from crossdec.cli import main
from crossdec.translation import metrics
from crossdec.translation.metrics import bleu_for

TABLE = dict(zip(SENTENCES[::2], SENTENCES[1::2], strict=True))


def test_evaluate_agrees_with_sacrebleu_on_the_files_that_it_saves(run, answering, corpus, tmp_path):
    table = dict(zip(SENTENCES[::2], SENTENCES[1::2], strict=True))
    answering(lambda text: table[text].replace("chien", "chat"))
    scores = json.loads(run("evaluate", corpus, "--json", "--output", tmp_path / "out"))
    hypotheses, references = (
        (tmp_path / "out" / f"{name}.txt").read_text(encoding="utf-8").splitlines()
        for name in ("hypotheses", "references")
    )
    assert references == SENTENCES[1::2]
    assert 50 < scores["bleu"] == sacrebleu.corpus_bleu(hypotheses, [references]).score < 100
    assert scores["chrf"] == sacrebleu.corpus_chrf(hypotheses, [references]).score
    assert scores["exact"] == pytest.approx(200 / 3) and "tok:13a" in scores["signature"]
    assert "--overwrite" in run("evaluate", corpus, "--output", tmp_path / "out", status=1)
    assert "tok:char" in run("evaluate", corpus, "--tokenize", "char")


@pytest.mark.heavy
def test_a_swapped_test_set_is_refused(run, answering, tmp_path):
    (tmp_path / "test.tsv").write_text("".join(f"{fr}\t{en}\n" for en, fr in demo_pairs()[::10]), "utf-8")
    assert "sides swapped" in run("evaluate", tmp_path / "test.tsv", status=1)


def test_evaluate_takes_columns_for_a_text2text_model(answering, tmp_path, capsys):
    model = save_model(tmp_path / "model", task="text2text", language_pairs=[])
    (tmp_path / "numbers.csv").write_text("words,digits\n[42],42\nseven,7\n")
    columns = ["--source-column", "digits", "--target-column", "words"]
    assert main(["evaluate", str(tmp_path / "numbers.csv"), "--model", model, "--json", *columns]) == 0
    assert json.loads(capsys.readouterr().out)["exact"] == 50


def test_the_worst_translations_come_first_and_stay_text(run, answering, corpus):
    first, _, last = TABLE
    table = {**TABLE, first: TABLE[first] + " oui", last: "\x1b[2J zzz"}
    answering(lambda text: table.get(text, ""))  # a retry asks for the halves of the last
    worst = json.loads(run("evaluate", corpus, "--json"))["worst"]
    assert [(each["line"], each["source"], each["reference"]) for each in worst] == [
        (3, last, TABLE[last]),
        (1, first, TABLE[first]),
    ]
    assert worst[1]["chrf"] == sacrebleu.sentence_chrf(worst[1]["hypothesis"], [TABLE[first]]).score
    report = run("evaluate", corpus, "--worst", 1)
    assert last in report and first not in report and "\x1b" not in report
    assert len(run("evaluate", corpus, "--worst", 0).splitlines()) == 3


def test_warnings_are_counted_by_kind(answering, model, corpus, capsys):
    for function, warned in ((TABLE.get, False), (lambda text: "", True)):
        answering(function)
        assert main(["evaluate", corpus, "--model", model]) == 0
        report = capsys.readouterr().err
        assert ("have warnings" in report) == ("untranslated 3" in report) == warned


@pytest.mark.heavy
def test_a_baseline_is_a_model_or_an_earlier_output(run, answering, model, corpus, tmp_path, monkeypatch):
    old = tmp_path / "old"
    before = json.loads(run("evaluate", corpus, "--json", "--output", old))
    answering(TABLE.get)
    compared = json.loads(run("evaluate", corpus, "--json", "--baseline", old))["baseline"]
    assert (compared["bleu"], compared["chrf"]) == (before["bleu"], before["chrf"])
    assert run("evaluate", corpus, "--baseline", old).count(": better") == 2
    assert run("evaluate", corpus, "--baseline", model).count("p = 1.000: may be chance") == 2

    (old / "sources.txt").write_text("a\nb\nc\n")
    assert "another corpus" in run("evaluate", corpus, "--baseline", old, status=1)
    monkeypatch.setattr(metrics, "MAX_COMPARED", 2)
    assert "--baseline compares at most 2" in run("evaluate", corpus, "--baseline", model, status=1)


def test_the_p_values_are_those_of_sacrebleu():
    references = [target for _, target in demo_pairs("valid")]
    ours, theirs = ([text.replace(old, "x") for text in references] for old in ("ai", "ou"))
    compared = metrics.paired_bootstrap(ours, theirs, references, bleu_for("fr"))
    for name, metric in (("bleu", sacrebleu.BLEU()), ("chrf", sacrebleu.CHRF())):
        *_, (baseline, system) = PairedTest(
            [("a", theirs), ("b", ours)], {name: metric}, [references], "bs"
        )()[1].values()
        assert (compared[name], compared[f"{name}_p_value"]) == (baseline.score, system.p_value)
    assert compared["bleu_p_value"] != compared["chrf_p_value"]


def test_overwrite_replaces_only_the_files_of_an_evaluation(run, answering, model, corpus, tmp_path):
    out = tmp_path / "out"
    run("evaluate", corpus, "--output", out, "--baseline", model)
    assert (out / "baseline.txt").read_bytes() == (out / "hypotheses.txt").read_bytes()
    (out / ".git").mkdir()
    for name in (".git/HEAD", "notes.txt"):
        (out / name).write_text("mine")
    answering(TABLE.get)
    run("evaluate", corpus, "--output", out, "--overwrite")
    assert json.loads((out / "scores.json").read_text())["exact"] == 100
    assert (out / ".git/HEAD").read_text() == (out / "notes.txt").read_text() == "mine"
    assert not (out / "baseline.txt").exists()


@pytest.mark.parametrize(
    ("languages", "tokenizer"),
    [
        (["zh", "wuu", "yue", "cmn", "zho_Hant", "hak", "Chinese"], "zh"),
        (["bo", "dz", "bod_Tibt", "ja", "th", "lo", "km", "my"], "char"),
        (["fr", "gn", "ru", "zh-Latn", "klingon-7", None], "13a"),
    ],
)
def test_the_bleu_tokenizer_follows_the_script(languages, tokenizer):
    assert {bleu_for(language).tokenizer_signature for language in languages} == {tokenizer}


def test_the_metric_keeps_the_space_that_t5s_tokenizer_would_clean_up():
    words = Tokenizer(WordLevel({"Bonjour": 0, "!": 1}))
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, clean_up_tokenization_spaces=True)
    assert tokenizer.decode([0, 1]) == "Bonjour!"
    assert metrics.TranslationMetrics(tokenizer).decode(np.array([[0, 1, -100]])) == ["Bonjour !"]


def test_korean_uses_mecab_or_says_why_not(monkeypatch, caplog):
    module = "sacrebleu.tokenizers.tokenizer_ko_mecab"
    with monkeypatch.context() as patch:
        patch.setattr(f"{module}.TokenizerKoMecab.__init__", lambda self: None)
        patch.setattr(f"{module}.TokenizerKoMecab.signature", lambda self: "ko-mecab")
        assert bleu_for("kor_Hang").tokenizer_signature == "ko-mecab"
    assert not caplog.text
    monkeypatch.setattr(sys.modules[module], "MeCab", None)
    assert bleu_for("ko").tokenizer_signature == "char"
    assert "sacrebleu[ko]" in caplog.text
