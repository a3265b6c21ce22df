"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from running import DEMO, EN_FR, SMALL, run

from crossdec.cli import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "model_card.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]


def test_every_command_in_the_docs_parses():
    lines = [
        line
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.replace("\\\n", "").splitlines()
    ]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("crossdec ")]
    assert len(commands) > 20
    for command in commands:
        assert build_parser().parse_args(command).command == command[0]


def test_the_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(DEMO, "crossdec/demo")
    quickly = ["--learning-rate", 0.02, "--dropout", 0, "--max-steps", 150]
    assert (
        run(
            "train",
            DEMO / "train.tsv",
            "--valid",
            DEMO / "valid.tsv",
            *EN_FR,
            *SMALL,
            *quickly,
            "--output",
            "runs/demo",
        )
        == 0
    )
    for page in ("README.md", "docs/reference.md", "docs/training.md"):
        for example in blocks(ROOT / page, "python"):
            exec(example, {})
            printed = capsys.readouterr().out
            assert all(promised in printed for promised in re.findall(r"print\(.*\)  # (.*)", example))
    assert Path("runs/python/model.safetensors").exists()
