"""translate and score."""

import io
import json
import sys
from dataclasses import asdict

import pytest
from fake_models import SENTENCES
from forks import piped, two_ranks

from crossdec import Translator
from crossdec.cli import main

LINES = ["The car. A dog.", "", "  42", "The café\u2028is here"]
ANSWERS = "[The car.] [A dog.]\n\n  42\n[The café]\u2028[is here]\n"


def test_arguments_files_and_standard_input_give_the_same_lines(run, answering, tmp_path, monkeypatch):
    assert run("translate", *LINES) == ANSWERS
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO("\n".join(LINES).encode())))
    assert run("translate") == ANSWERS
    (tmp_path / "in").write_bytes("\r\n".join(LINES).encode("utf-16"))
    assert run("translate", "--input", tmp_path / "in", "--output", tmp_path / "out") == ""
    assert (tmp_path / "out").read_bytes() == ANSWERS.encode()


def test_a_tilde_that_the_shell_left_is_the_home_folder(run, answering, corpus, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    run("translate", "--input=~/test.en", "--output=~/out")
    run("evaluate", corpus, "--output=~/scores")
    assert (tmp_path / "out").is_file() and (tmp_path / "scores" / "scores.json").is_file()


def test_no_split_n_best_and_glossary(run, answering, tmp_path):
    assert run("translate", LINES[0], "--no-split") == "[The car. A dog.]\n"
    first, *rest = map(json.loads, run("translate", *LINES, "--n-best", 2).splitlines())
    assert first == {"source": LINES[0], "texts": ["[The car.] [A dog.]"] * 2, "scores": [-1.0, -1.5]}
    assert [record["source"] for record in rest] == LINES[1:]
    assert len(json.loads(run("translate", "The car.", "--n-best", 6))["texts"]) == 6  # over 4 beams
    (tmp_path / "terms.tsv").write_text("car\tbagnole\n")
    assert run("translate", "The car.", "--glossary", tmp_path / "terms.tsv") == "[The bagnole.]\n"


def test_json_gives_the_details_of_each_line(run, answering, model):
    records = list(map(json.loads, run("translate", *LINES, "--json").splitlines()))
    assert records == [asdict(found) for found in Translator(model).details(LINES)]
    assert list(records[0]) == ["text", "score", "alignment", "warnings", "origin", "match", "risk"]
    assert [4, 7, 5, 8] in records[0]["alignment"]


def test_a_warning_names_its_line_and_fails_only_a_strict_run(run, answering, tmp_path):
    answering(lambda text: "La voiture.")
    assert run("translate", "The car.", "--strict") == "La voiture.\n"
    assert "47" in run("translate", "The car.", "The car 47.")
    errors = run("translate", "The car.", "The car 47.", "--strict", "--output", tmp_path / "out", status=1)
    assert "line 2: The model lost '47'" in errors and "there is 1 warning" in errors
    assert "47" in (tmp_path / "out").read_text()


def test_protect_may_be_repeated(run, answering):
    answering(str.upper)
    assert run("translate", "The red car.", "--protect", "red", "--protect", "c.r") == "THE red car.\n"


def test_a_catalogue_is_known_by_its_extension_or_by_format(run, answering, tmp_path):
    source, earlier = tmp_path / "en.json", tmp_path / "fr.json"
    source.write_text('{"a": "The car.", "b": "A dog."}')
    earlier.write_text('{"b": "Un chien."}')
    found = run("translate", "--input", source, "--previous", earlier)
    assert json.loads(found) == {"a": "[The car.]", "b": "Un chien."}
    assert json.loads(run("translate", '{"a": "The car."}', "--format", "json")) == {"a": "[The car.]"}


def test_mistakes_get_one_line_and_lose_nothing(run, answering, tmp_path, capsys):
    source, old = tmp_path / "source", tmp_path / "old"
    source.write_bytes(b"dog\ncaf\xe9\n")
    old.write_text("kept")
    for arguments, words in [
        (["--input", tmp_path / "absent"], "no file"),
        (["dog", "--input", source], "give one"),
        (["--input", source, "--output", source], "replace its source"),
        (["dog", "--output", tmp_path], "is a folder"),
        (["--input", source, "--encoding", "utf-8", "--output", old], "line 2"),
        (["dog", "--previous", old], "take --previous"),
        (["dog", "--format", "po", "--json"], "is for lines of text"),
        (["dog", "--model", "starter"], "ensemble"),
        (["dog", "--target-lang", "de"], "translates en→fr"),
        (["dog", "--n-best", 3, "--beams", 2, "--output", old], "raise --beams"),
    ]:
        (message,) = run("translate", *arguments, status=1).splitlines()
        assert words in message
    assert old.read_text() == "kept"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--output", "."], "is a folder"),
        (["--output", ".", "--format", "markdown"], "is a folder"),
        (["--output", "mine"], "no record of writing"),
        (["--report", "mine"], "no record of writing"),
        (["--report", "out", "--output", "out"], "give --report a file of its own"),
        (["--output", "mine/out", "--format", "po"], "cannot be written"),
        (["--previous", "mine"], "take --previous"),
        (["--n-best", "2", "--json"], "do not go together"),
        (["--overwrite"], "does nothing without --output"),
    ],
)
def test_a_mistake_is_refused_before_the_model_is_opened(arguments, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine").write_text("kept")
    assert main(["translate", "dog", "--model", "absent", *arguments]) == 1
    assert words in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["translate", "--protect", "("], "--protect takes regular expressions"),
        (["translate", "--beam-threshold", "nan"], "--beam-threshold must be at least 0"),
        (["translate", "dog", "--model", ""], "--model is empty"),  # as an unset variable gives
        (["evaluate", "corpus", "--baseline", ""], "--baseline is empty"),
        (["evaluate", "corpus", "--output", ""], "--output is empty"),
        (["export", "starter", ""], "DIR is empty"),
        (["serve", "--beams", "257"], "--beams must be at least 1 and at most 256"),
        (["serve", "--port", "65536"], "at most 65,535"),
        (["explain", "dog", "--beams", "17"], "--beams must be at least 1 and at most 16"),
        (["explain", "dog", "--layers", "1-3"], "--layers must be a whole number"),
        (["evaluate", "corpus", "--engine", "onnx"], "--engine must be one of torch, ctranslate2, auto"),
    ],
)
def test_a_bad_value_gets_one_line_that_names_its_flag(arguments, words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    (message,) = capsys.readouterr().err.splitlines()
    assert words in message


def test_score_prints_a_number_for_each_pair(run, model, corpus):
    expected = Translator(model).score(SENTENCES[::2], SENTENCES[1::2])
    assert list(map(float, run("score", corpus).split())) == pytest.approx(expected, abs=1e-3)


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform == "win32", reason="the pipes of multiprocessing have no descriptors there")
def test_two_processes_answer_a_pipe_line_by_line_as_one_would(model):
    command = ["crossdec", "translate", "--model", model, "--beams", 1, "--device", "cpu"]
    expected = Translator(model).translate(["Hello", *SENTENCES, "", "dog", "cat"], beams=1)
    ranks = two_ranks()
    with (
        piped(*command, env=ranks[0]) as (first, stdin, stdout),
        piped(*command, env=ranks[1]) as (second, _, second_stdout),
    ):
        print("Hello", file=stdin, flush=True)
        assert stdout.readline() == expected[0] + "\n"
        with stdin:
            stdin.write("\n".join([*SENTENCES, "", "dog", "cat"]))
        assert stdout.read().splitlines() == expected[1:]
        assert second_stdout.read() == ""
        for process in (first, second):
            process.join(120)
        assert (first.exitcode, second.exitcode) == (0, 0)
