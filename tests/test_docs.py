"""The manual's examples run, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
from running import SMALL, demo_pairs, run

from crossdec import STARTER_MODEL
from crossdec.cli import build_parser

ROOT = Path(__file__).parent.parent
PAGES = [
    ROOT / "README.md",
    ROOT / "model_card.md",
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted((ROOT / "docs").glob("*.md")),
]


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


def commands(page):
    """The arguments of each `crossdec` in the page, also behind a pipe or a launcher."""
    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        words = shlex.split(line, comments=True)
        if "crossdec" in words:
            yield words[words.index("crossdec") + 1 :], words[0] == "crossdec"


@pytest.fixture(scope="module")
def readers_folder(tmp_path_factory):
    """The files that the examples take for granted."""
    folder, pairs = tmp_path_factory.mktemp("reader"), demo_pairs()[:60]
    table = "".join(f"{source}\t{target}\n" for source, target in pairs)
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="fr"><seg>{}</seg></tuv></tu>'
    memory = f'<tmx version="1.4"><body>{"".join(unit.format(*pair) for pair in pairs)}</body></tmx>'
    files = {"real.tsv": table, "medical.tmx": memory, "memory.tmx": memory}
    files["text.fr"] = "Il pleut.\nLe train est parti.\n"
    files["numbers.tsv"] = "number\twords\n1\tone\n2\ttwo\n"
    few = demo_pairs("valid")[:5]  # for what is translated, since an untrained model writes at length
    for prefix, part in {
        "data/train": pairs,
        "synthetic": pairs,
        "data/valid": few,
        "data/test": few,
    }.items():
        english, french = ("".join(f"{text}\n" for text in side) for side in zip(*part, strict=True))
        files |= {f"{prefix}.en": english, f"{prefix}.fr": french, f"{prefix}.de": french.upper()}
    files["letter.txt"] = files["data/test.en"]
    (folder / "data").mkdir()
    for name, text in files.items():
        (folder / name).write_text(text, "utf-8")
    for name in ("messages.po", "guide.md", "film.srt"):
        shutil.copy(ROOT / "tests" / "formats" / "cases" / name, folder)
    for name, case in {
        "po/app.pot": "updates/template.pot",
        "po/fr.po": "updates/reviewed.fr.po",
        "locales/en/messages.json": "messages.json",
    }.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "tests" / "formats" / "cases" / case, folder / name)
    shutil.copytree(STARTER_MODEL, folder / "my-model")
    return folder


@pytest.mark.heavy
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, readers_folder, tmp_path, monkeypatch, capsys):
    """Training is cut to two steps. What needs a socket, a launcher or public data is only parsed."""
    monkeypatch.chdir(shutil.copytree(readers_folder, tmp_path / "reader"))
    for arguments, plain in commands(page):
        assert build_parser().parse_args(arguments).command == arguments[0]
        if (
            plain
            and arguments[0] not in ("convert", "push", "serve")
            and not re.search(r"\$DATA|hf:", " ".join(arguments))
        ):
            brief = ["--max-steps", 2, "--overwrite", *([] if "--from" in arguments else SMALL)]
            assert run(*arguments, *(brief if arguments[0] == "train" else [])) == 0, arguments

    names = {}
    for example in blocks(page, "python"):
        capsys.readouterr()
        code = compile(example, page.name, "exec")
        if not re.search(r'"(Helsinki-NLP|me)/', example):
            exec(code, names)
            printed = capsys.readouterr().out
            assert all(promised in printed for promised in re.findall(r"print\(.*\)  # (.*)", example)), (
                printed
            )


def test_the_examples_are_found():
    assert sum(len(list(commands(page))) for page in PAGES) > 30
    assert sum(len(blocks(page, "python")) for page in PAGES) > 15


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs" / "README.md").read_text("utf-8")))
    assert listed == {page.name for page in (ROOT / "docs").glob("*.md")} - {"README.md"}
