"""Without --overwrite, a command never destroys text that it did not write."""

import gzip
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from originals import save_original, save_ours
from running import DEMO, EN_FR, SMALL

from crossdec import Translator
from crossdec.cli import main
from crossdec.pretrained import CORE_MARK, FORMER_CORE_FILES, core_files
from crossdec.system.outputs import new_text_output

ROOT = Path(__file__).parent.parent
CASES = ROOT / "formats" / "cases"
SOURCES = ["messages.po", "messages.xlf", "messages.json", "film.srt", "guide.md", "page.html", "lines.txt"]
LAUNCHER = "import sys, crossdec_launcher; sys.exit(crossdec_launcher.main())"  # it refuses without torch
EDITS = {".po": "\n# Mine.\n", ".xlf": "<!-- Mine. -->"}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(shutil.copytree(CASES, tmp_path / "work"))
    Path("lines.txt").write_text("The car.\n")


@pytest.mark.parametrize("source", SOURCES)
def test_its_own_output_is_replaced_until_somebody_edits_it(source, run, answering, folder):
    output = Path(f"fr-{source}")
    command = ("translate", "--input", source, "--output", output)
    run(*command)
    answering("({})".format)
    run(*command)
    own = output.read_text("utf-8")
    assert "(" in own and "[The" not in own
    edited = (
        own.replace("(", "Mine (") if output.suffix == ".json" else own + EDITS.get(output.suffix, "Mine")
    )
    output.write_text(edited, "utf-8")
    assert "--overwrite" in run(*command, status=1)
    assert output.read_text("utf-8") == edited
    run(*command, "--overwrite")
    assert output.read_text("utf-8") == own


def test_a_translation_that_it_only_copied_is_not_its_own(run, answering, folder):
    run("translate", "--input", "updates/reviewed.fr.po", "--output", "fr.po")
    message = run("translate", "--input", "updates/template.pot", "--output", "fr.po", status=1)
    assert "would be lost" in message and "--previous" in message
    assert "--overwrite" in run("translate", "The car.", "--output", "fr.po", status=1)
    assert "Ouvrez la porte (relu)" in Path("fr.po").read_text("utf-8")


def test_its_own_text_stays_its_own_through_an_update(run, answering, folder):
    command = ("translate", "--input", "en.json", "--output", "fr.json")
    Path("en.json").write_text('{"a": "The car."}')
    run(*command)
    run(*command, "--previous", "fr.json")
    Path("en.json").write_text('{"a": "The car {n}."}')
    run(*command, "--previous", "fr.json")
    assert json.loads(Path("fr.json").read_text()) == {"a": "[The car {n}.]"}


@pytest.mark.parametrize("source", SOURCES[:3])
def test_a_catalogue_with_a_merge_conflict_is_not_replaced(source, run, answering, folder):
    content = "<<<<<<< HEAD\n" + Path(source).read_text("utf-8")
    (output := Path(f"fr-{source}")).write_text(content, "utf-8")
    assert f"{output}, line 1" in run("translate", "--input", source, "--output", output, status=1)
    assert output.read_text("utf-8") == content


def test_a_file_that_is_saved_during_the_run_is_not_replaced(run, answering, folder):
    answering(lambda text: str(Path("out").write_text("Mine")))
    assert "--overwrite" in run("translate", "The car.", "--output", "out", status=1)
    assert Path("out").read_text() == "Mine"


def test_sigterm_leaves_no_part_of_an_output(run, monkeypatch, folder):
    before, handler = set(Path().iterdir()), signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(Translator, "details", lambda *_, **__: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        run("translate", "The car.", "--output", "out")
    assert set(Path().iterdir()) == before and signal.getsignal(signal.SIGTERM) is handler


def test_every_command_that_writes_a_file_follows_the_rule(model, corpus, folder, capsys):
    audit = ["corpus", corpus, "--source-lang", "en", "--target-lang", "fr", "--audit", "--rejects"]
    for command in (["explain", "dog", "--model", model, "--output"], audit):
        assert main([*command, "guide.md"]) == 1 and "--overwrite" in capsys.readouterr().err
    assert Path("guide.md").read_bytes() == (CASES / "guide.md").read_bytes()


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform == "win32", reason="standard input has no name there")
@pytest.mark.parametrize("format", ["text", "markdown"])
def test_standard_input_is_not_replaced_even_if_crossdec_wrote_it(format, model, run, answering, folder):
    run("translate", "The car.", "--output", "out")
    with Path("out").open() as file:
        command = [sys.executable, "-c", LAUNCHER, "translate", "--model", model, "--output", "out"]
        result = subprocess.run([*command, "--format", format], stdin=file, capture_output=True, text=True)
    assert result.returncode == 1 and "would replace its source" in result.stderr
    assert Path("out").read_text() == "[The car.]\n"


@pytest.mark.heavy
@pytest.mark.parametrize("command", ["convert", "export", "train"])
def test_overwriting_a_model_without_a_record_leaves_none_of_its_code(command, model, tmp_path):
    out, (own, *former) = save_ours(tmp_path / "out"), FORMER_CORE_FILES
    (out / own).write_text("# Mine.")
    for name in (*former, "my_copy.py"):
        (out / name).write_bytes(CORE_MARK)
    if command == "train":
        arguments = [DEMO / "valid.tsv", *EN_FR, *SMALL, "--max-steps", 0, "--output"]
    else:
        arguments = [model if command == "export" else save_original("opus", tmp_path)]
    assert main([command, *map(str, arguments), str(out), "--overwrite"]) == 0
    needed = [] if command == "export" else [file.name for file in core_files()]
    assert {file.name for file in out.glob("*.py")} == {own, "my_copy.py", *needed}


@pytest.mark.parametrize("flag", ["--previous", "--report", "--glossary"])
def test_a_second_file_is_not_dropped(flag, capsys):
    with pytest.raises(SystemExit):
        main(["translate", flag, "a", flag, "b"])
    assert f"{flag} takes one " in capsys.readouterr().err


@pytest.mark.parametrize("source", ["lines.txt", "messages.po"])
def test_an_output_named_gz_is_compressed(source, run, answering, folder):
    for _ in "12":
        run("translate", "--input", source, "--output", f"{source}.gz")
    assert gzip.decompress(Path(f"{source}.gz").read_bytes()).decode() == run("translate", "--input", source)
    assert "named as an archive" in run("translate", "--input", source, "--output", "out.zip", status=1)


def test_a_stored_record_is_read_and_holds_no_text(folder, tmp_path):
    with new_text_output(Path("out"), overwrite=False) as file:
        file.write("Un chien.\n")
    (record,) = (tmp_path / "cache").rglob("*.1.json")
    assert json.loads(record.read_text()) == json.loads((ROOT / "stored" / "written-1.json").read_text())
    record.write_text("damaged")
    with pytest.raises(FileExistsError), new_text_output(Path("out"), overwrite=False):
        pass
