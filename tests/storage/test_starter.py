"""The models that ship in the package."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from running import DEMO, run
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer

from crossdec import Translator, trace
from crossdec.pretrained import core_files
from crossdec.storage.folder import STARTERS, TATOEBA_STARTER


@pytest.mark.heavy
@pytest.mark.parametrize("name", STARTERS)
def test_each_is_small_holds_no_code_and_loads_as_float32(name, tmp_path):
    folder = Path(STARTERS[name])
    assert sum(file.stat().st_size for file in folder.iterdir()) <= 15e6
    assert not list(folder.glob("*.py"))
    model = AutoModelForSeq2SeqLM.from_pretrained(folder)
    assert AutoTokenizer.from_pretrained(folder).model_max_length == model.config.max_position_embeddings
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}
    model.save_pretrained(tmp_path)
    assert {file.name for file in tmp_path.glob("*.py")} == {file.name for file in core_files()}


@pytest.mark.heavy
def test_the_tatoeba_starter_scores_48_bleu_on_tatoeba(data_dir, capsys):
    assert run("evaluate", data_dir / "tatoeba-en-fr" / "test.tsv", "--model", TATOEBA_STARTER, "--json") == 0
    assert json.loads(capsys.readouterr().out)["bleu"] >= 48


@pytest.mark.heavy
def test_the_default_starter_scores_18_bleu_on_news(data_dir, tmp_path, capsys):
    for language in ("en", "fr"):
        lines = (data_dir / "news-en-fr" / f"valid.{language}").read_bytes().splitlines(keepends=True)
        (tmp_path / f"news.{language}").write_bytes(b"".join(lines[::30]))
    assert run("evaluate", tmp_path / "news", "--json") == 0
    printed = capsys.readouterr()
    assert json.loads(printed.out)["bleu"] >= 18
    assert "starter model" in printed.err


@pytest.mark.heavy
def test_it_is_the_default(tmp_path, capsys):
    assert (
        Translator().translate(["I am tired."]) == [trace("I am tired.").translation] == ["Je suis fatigué."]
    )
    assert (
        run("translate", "I am tired.")
        == run("explain", "I am tired.", "--output", tmp_path / "page.html")
        == 0
    )
    assert capsys.readouterr().out == "Je suis fatigué.\n" * 2


@pytest.mark.heavy
def test_it_carries_tags_and_placeholders():
    (translation,) = Translator(TATOEBA_STARTER).translate(["I gave {name} a <b>book</b> yesterday."])
    assert "à {name}" in translation
    assert "<b>livre</b>" in translation


@pytest.mark.heavy
@pytest.mark.parametrize(
    "languages", [["--target-lang", "de"], ["--source-lang", "fr", "--target-lang", "en"]]
)
@pytest.mark.parametrize("command", ["translate", "explain", "evaluate"])
def test_another_pair_is_refused_with_the_remedy(command, languages, capsys):
    assert run(command, "text", *languages) == 1
    (message,) = capsys.readouterr().err.splitlines()
    assert all(
        words in message for words in ("starter model translates en→fr", "crossdec train", "crossdec convert")
    )


@pytest.mark.heavy
def test_it_is_a_starting_point_unless_the_user_has_a_folder_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run("train", DEMO / "valid.tsv", "--from", "starter", "--max-steps", 1, "--output", "tuned") == 0
    assert json.loads(Path("tuned/train_results.json").read_text())["before"]["eval_chrf"] > 50
    assert AutoConfig.from_pretrained("tuned").language_pairs == [["en", "fr"]]
    assert "license: cc-by-sa-4.0" in Path("tuned/README.md").read_text("utf-8")

    shutil.copytree(Path(__file__).parents[1] / "stored" / "version-1" / "checkpoint-100", "starter")
    assert run("export", "starter", "exported") == 0
    assert AutoConfig.from_pretrained("exported").d_model == 16
