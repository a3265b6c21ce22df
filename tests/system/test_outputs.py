"""No command loses a file of the user's."""

import json
import os
import shutil
import stat
import sys
import threading
from pathlib import Path

import pytest

from crossdec.errors import CrossDecError
from crossdec.system import atomic
from crossdec.system.atomic import new_file, new_folder
from crossdec.system.outputs import RECORD, FolderKind, claim_folder

KIND = FolderKind("model", marks=("weights",), last="config", conflicts=("extra",))
posix = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX modes, links and devices")


def fill(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def write(folder, files, kind=KIND, overwrite=True, keep=()):
    with claim_folder(folder, kind, overwrite=overwrite) as output, output.replacing(keep=keep) as scratch:
        fill(scratch, files)
        for name in files:
            (scratch / name).chmod(0o600)  # as safetensors does


def write_file(folder, files):
    for name, text in files.items():
        with new_file(folder / name) as file:
            file.write(text.encode())


def held(folder):
    return {name: (folder / name).read_text() for name in atomic.file_names(folder) if name != RECORD}


def test_only_written_files_and_unchanged_recorded_ones_are_replaced(tmp_path):
    first = dict.fromkeys(["weights", "stale", "edited", "adapter/old", "gone/old", "logs/kept"], "1")
    write(tmp_path, first, overwrite=False)
    mine = dict.fromkeys([".git/HEAD", "notes", "edited", "adapter/mine"], "mine")
    fill(tmp_path, mine)
    with pytest.raises(FileExistsError, match="`overwrite`"):
        write(tmp_path, {"weights": "2"}, overwrite=False)
    write(tmp_path, {"weights": "2"}, keep=["log*"])
    assert held(tmp_path) == {**mine, "weights": "2", "logs/kept": "1"}
    assert not (tmp_path / "gone").exists()


def test_a_folder_without_a_record_loses_nothing(tmp_path):
    fill(tmp_path, {"weights": "1", "vocab": "mine", "extra": "a", "extra.old": "b"})
    write(tmp_path, {"weights": "2"})
    assert held(tmp_path) == {"weights": "2", "vocab": "mine", "extra.old1": "a", "extra.old": "b"}


def test_only_an_output_of_the_same_kind_or_a_new_clone_is_overwritten(tmp_path):
    fill(tmp_path, {"mine/config": "mine", "clone/.git/HEAD": "mine"})
    write(tmp_path / "scores", {"weights": "1"}, FolderKind("scores", ()))
    for name in ("mine", "scores"):
        with pytest.raises(FileExistsError, match="not an earlier output"):
            write(tmp_path / name, {"config": "2"})
    write(tmp_path / "clone", {"config": "2"})
    assert held(tmp_path / "clone") == {".git/HEAD": "mine", "config": "2"}


def test_files_written_in_place_are_recorded_and_removed(tmp_path):
    with claim_folder(tmp_path, KIND, overwrite=False) as output:
        fill(tmp_path, {"log": "1", "notes": "mine"})
        output.record("log")
    write(tmp_path, {"weights": "2"})
    assert held(tmp_path) == {"notes": "mine", "weights": "2"}


def test_a_failed_run_changes_nothing(tmp_path):
    write(tmp_path / "old", {"weights": "1", "stale": "1"})
    for folder in (tmp_path / "old", tmp_path / "new" / "deep"):
        with (
            pytest.raises(ZeroDivisionError),
            claim_folder(folder, KIND, overwrite=True) as output,
            output.replacing() as scratch,
        ):
            fill(scratch, {"weights": "2"})
            raise ZeroDivisionError
    with pytest.raises(ZeroDivisionError), new_file(tmp_path / "old" / "weights") as file:
        file.write(b"2")
        raise ZeroDivisionError
    assert held(tmp_path / "old") == {"weights": "1", "stale": "1"}
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (KeyboardInterrupt, {"config": "2", "a": "2", "b": "2"}),
        (OSError, {"config": "", "a": "1", "b": "2", "new-files/a": "2", "new-files/config": "2"}),
    ],
)
def test_a_mix_of_two_outputs_cannot_be_read(error, expected, tmp_path, monkeypatch):
    write(tmp_path, dict.fromkeys(["config", "a", "b"], "1"))
    move = atomic.move_into_place

    def fail_once(fresh, path):
        if path.name == "a":
            monkeypatch.undo()
            raise error
        move(fresh, path)

    monkeypatch.setattr(atomic, "move_into_place", fail_once)
    with pytest.raises(error):
        write(tmp_path, dict.fromkeys(["config", "a", "b"], "2"))
    assert held(tmp_path) == expected


def test_an_output_that_cannot_move_in_is_kept_beside_the_old_one(tmp_path):
    write(tmp_path, {"weights": "1", "mine": "1"})
    with pytest.raises(OSError, match=r"in the way.*new-files"):
        write(tmp_path, {"weights": "2", "mine/file": "2"})
    assert held(tmp_path) == {
        "weights": "1",
        "mine": "1",
        "new-files/weights": "2",
        "new-files/mine/file": "2",
    }


def test_a_second_run_on_one_output_is_refused(tmp_path):
    with claim_folder(tmp_path / "a", KIND, overwrite=False), new_file(tmp_path / "b") as file:
        file.write(b"first")
        with pytest.raises(FileExistsError, match="another run"):
            write(tmp_path / "a", {"weights": "2"})
        with pytest.raises(FileExistsError, match="another run"):
            write_file(tmp_path, {"b": "second"})
        write_file(tmp_path, {"c": "other"})
    assert held(tmp_path) == {"b": "first", "c": "other"}


@posix
@pytest.mark.parametrize("writer", [write, write_file])
@pytest.mark.parametrize("text", ["2", "a longer text"])
def test_modes_and_links_are_kept_and_new_files_follow_the_umask(writer, text, tmp_path):
    out, umask = tmp_path / "out", os.umask(0o027)
    try:
        writer(out, {"weights": "first", "config": "first", "plain": "first"})
    finally:
        os.umask(umask)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (out, out / "weights")] == [0o750, 0o640]
    (out / "weights").rename(tmp_path / "soft")
    (out / "weights").symlink_to("../soft")
    (tmp_path / "hard").hardlink_to(out / "config")
    (out / "plain").chmod(0o604)
    writer(out, dict.fromkeys(["weights", "config", "plain"], text))
    assert (out / "weights").is_symlink() and (out / "config").samefile(tmp_path / "hard")
    assert [(tmp_path / name).read_text() for name in ("soft", "hard", "out/plain")] == [text] * 3
    assert stat.S_IMODE((out / "plain").stat().st_mode) == 0o604


@posix
def test_a_new_folder_replaces_the_old_one_whole_or_not_at_all(tmp_path):
    out = tmp_path / "deep" / "out"
    for files in ({"weights": "1", "stale": "1"}, {"weights": "2"}):
        with new_folder(out) as scratch:
            fill(scratch, files)
            (scratch / "weights").chmod(0o600)
        assert held(out) == files
    with pytest.raises(ZeroDivisionError), new_folder(out) as scratch:
        fill(scratch, {"weights": "3"})
        raise ZeroDivisionError
    assert held(out) == {"weights": "2"} and list(out.parent.iterdir()) == [out]
    assert (out / "weights").stat().st_mode & 0o777 == out.stat().st_mode & 0o666


@posix
def test_descriptors_and_pipes_are_written_to(tmp_path, capfd):
    print("earlier", flush=True)
    write_file(Path("/dev"), {"stdout": "later"})
    assert capfd.readouterr().out == "earlier\nlater"

    (tmp_path / "log").write_text("earlier\n")
    with (tmp_path / "log").open("a") as log:
        write_file(Path("/dev/fd"), {str(log.fileno()): "later"})
    assert (tmp_path / "log").read_text() == "earlier\nlater"

    os.mkfifo(tmp_path / "pipe")
    writer = threading.Thread(target=write_file, args=(tmp_path, {"pipe": "through"}))
    writer.start()
    assert (tmp_path / "pipe").read_text() == "through"
    writer.join()
    assert (tmp_path / "pipe").is_fifo()


def test_a_record_reaches_nothing_outside_and_a_bad_one_is_refused(tmp_path):
    write(tmp_path / "out", {"weights": "1"})
    fill(tmp_path, {"outside": "1"})
    file = tmp_path / "out" / RECORD
    record = json.loads(file.read_text())
    record["files"] = dict.fromkeys(["../outside", str(tmp_path / "outside")], record["files"]["weights"])
    file.write_text(json.dumps(record))
    write(tmp_path / "out", {"weights": "2"})
    assert (tmp_path / "outside").exists()
    for text, message in [("[", "damaged"), ("[]", "damaged"), ('{"format_version": 2}', "upgrade")]:
        file.write_text(text)
        with pytest.raises(CrossDecError, match=message):
            write(tmp_path / "out", {"weights": "3"})


def test_a_stored_record_is_read(tmp_path):
    fill(tmp_path, {"stale.txt": "written by a run", "notes.txt": "mine"})
    shutil.copyfile(Path(__file__).parents[1] / "stored" / "output-record-1.json", tmp_path / RECORD)
    write(tmp_path, {"weights": "2"})
    assert held(tmp_path) == {"notes.txt": "mine", "weights": "2"}
