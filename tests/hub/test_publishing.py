import json
import re

import pytest
import torch
from loopback import TOKEN, Hub, Python, Repository
from originals import save_original, save_ours
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from crossdec import CrossDecConfig
from crossdec.cli import main
from crossdec.direction import Direction
from crossdec.hub.card import Card
from crossdec.storage.folder import SHORTLIST, TATOEBA_STARTER
from crossdec.storage.loading import load_model
from crossdec.storage.shortlist import Shortlist, write_shortlist

pytestmark = pytest.mark.heavy

TEXT = "Your text."


@pytest.fixture(scope="module")
def hub():
    with Hub() as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def author(hub, tmp_path_factory):
    python = Python(hub, tmp_path_factory.mktemp("author"))
    yield python
    python.close()


@pytest.fixture(scope="module")
def stranger(hub, tmp_path_factory):
    """Someone who does not have crossdec."""
    python = Python(hub, tmp_path_factory.mktemp("stranger"))
    python.run("import sys; sys.modules['crossdec'] = None")
    yield python
    python.close()


@pytest.fixture
def folder(tmp_path):
    save_ours(tmp_path / "model")
    write_card(tmp_path / "model")
    return tmp_path / "model"


def write_card(folder, **facts):
    Card(CrossDecConfig.from_pretrained(folder), **facts).write(folder, folder)


def translation(folder, source_lang=None, target_lang=None):
    model, tokenizer = load_model(folder)
    direction = Direction.choose(model.config, source_lang, target_lang)
    inputs = tokenizer.pad({"input_ids": direction.encode_sources(tokenizer, [TEXT])}, return_tensors="pt")
    text = tokenizer.decode(
        model.generate(**inputs, **direction.generate_options())[0], skip_special_tokens=True
    )
    assert text.strip()
    return text


def example(card):
    return re.search(r"```python\n(.*?)\n```", card, re.DOTALL)[1]


def assert_loads_without_crossdec(stranger, repo, expected):
    result, _, _ = stranger.run(f"""
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline
bare, report = AutoModel.from_pretrained({repo!r}, trust_remote_code=True, output_loading_info=True)
model = AutoModelForSeq2SeqLM.from_pretrained({repo!r}, trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained({repo!r}, trust_remote_code=True)
ids = model.generate(**tokenizer({TEXT!r}, return_tensors="pt"))
piped = pipeline("translation", model={repo!r}, trust_remote_code=True)({TEXT!r})
result = [type(bare).__name__, list(report["missing_keys"])]
result += [tokenizer.decode(ids[0], skip_special_tokens=True), piped[0]["translation_text"]]
""")
    assert result == ["CrossDecModel", [], expected, expected]


def test_push_is_one_commit_of_what_the_model_needs(hub, author, stranger, folder):
    needed = {path.name for path in folder.iterdir()}
    for name in (
        "settings.json",
        "log.jsonl",
        "training_args.bin",
        "mine.py",
        "vocab.json",
        "checkpoint-9/model.safetensors",
    ):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(str(folder))
    config = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "tokenizer_config.json").write_text(json.dumps({**config, "name_or_path": str(folder)}))

    status, out, _ = author.crossdec("push", folder, "me/pushed", "--private")
    repo = hub.repos["me/pushed"]
    assert (status, out) == (0, f"{hub.url}/me/pushed\n")
    assert (repo.commits, repo.private, set(repo.files)) == (1, True, needed)
    assert not any(str(folder.parent).encode() in content for content in repo.files.values())

    expected = translation(folder)
    assert_loads_without_crossdec(stranger, "me/pushed", expected)
    assert stranger.run(example(repo.files["README.md"].decode()))[1] == expected + "\n"


def test_the_starter_model_is_pushed_with_the_code_that_it_lacks(hub, author, stranger):
    assert author.crossdec("push", "starter-tatoeba", "me/starter")[0] == 0
    assert b"tatoeba.org" in hub.repos["me/starter"].files["README.md"]
    assert_loads_without_crossdec(stranger, "me/starter", translation(TATOEBA_STARTER))


def test_push_to_hub_of_the_model_and_of_the_trainer(hub, author, stranger, folder):
    author.run(f"""
import crossdec
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, Seq2SeqTrainer, Seq2SeqTrainingArguments
model = AutoModelForSeq2SeqLM.from_pretrained({str(folder)!r})
tokenizer = AutoTokenizer.from_pretrained({str(folder)!r})
model.push_to_hub("me/method")
tokenizer.push_to_hub("me/method")
hub = dict(push_to_hub=True, hub_model_id="me/trainer")
args = Seq2SeqTrainingArguments("run", max_steps=1, learning_rate=0, **hub)
pairs = [dict(tokenizer("the cat", text_target="le chat"))]
trainer = Seq2SeqTrainer(model, args, train_dataset=pairs, processing_class=tokenizer)
trainer.train()
trainer.push_to_hub()
""")
    for repo in ("me/method", "me/trainer"):
        assert_loads_without_crossdec(stranger, repo, translation(folder))


@pytest.mark.parametrize("kind", ["opus", "m2m100"])
def test_a_hub_model_is_converted_and_published_with_its_origin(kind, hub, author, stranger, tmp_path):
    original = save_original(kind, tmp_path)
    (original / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    hub.repos[f"lab/{kind}"] = Repository(files={path.name: path.read_bytes() for path in original.iterdir()})
    languages = ("--source-lang", "en", "--target-lang", "fr")
    assert author.crossdec("convert", f"lab/{kind}", tmp_path / "ours", *languages)[0] == 0
    assert author.crossdec("push", tmp_path / "ours", f"me/{kind}")[0] == 0

    files = hub.repos[f"me/{kind}"].files
    assert set(files) == {path.name for path in (tmp_path / "ours").glob("[!.]*")}
    assert not any(
        str(tmp_path.parent).encode() in path.read_bytes() for path in (tmp_path / "ours").iterdir()
    )
    card = files["README.md"].decode()
    assert f"\nlicense: cc-by-4.0\nbase_model: lab/{kind}\n" in card
    assert stranger.run(example(card))[1] == translation(tmp_path / "ours") + "\n"


@pytest.mark.parametrize("exported", [False, True])
def test_the_example_runs_inside_the_folder(exported, stranger, tmp_path):
    languages = {"language_pairs": [["en", "fr"], ["en", "de"]], "language_token_ids": {"fr": 19, "de": 20}}
    folder = save_ours(tmp_path / "model", **languages)
    write_card(folder)
    expected = translation(folder)
    if exported:
        folder = tmp_path / "stock"
        assert main(["export", str(tmp_path / "model"), str(folder)]) == 0
    code = example((folder / "README.md").read_text())
    _, out, _ = stranger.run(f"import contextlib\nwith contextlib.chdir({str(folder)!r}): exec({code!r})")
    assert out == expected + "\n"


@pytest.mark.parametrize("step", ["create", "blobs", "commit"])
def test_a_dropped_push_commits_nothing_and_a_second_finishes(step, hub, author, folder):
    hub.blobs.clear()
    hub.drop = f"/{step}"
    status, _, err = author.crossdec("push", folder, f"me/at-{step}", "--private")
    hub.drop = None
    assert status == 1
    assert "run the same command again" in err.splitlines()[-1]
    assert not hub.repos.get(f"me/at-{step}", Repository()).files

    assert author.crossdec("push", folder, f"me/at-{step}", "--private")[0] == 0
    repo = hub.repos[f"me/at-{step}"]
    assert (repo.commits, repo.files["model.safetensors"]) == (1, (folder / "model.safetensors").read_bytes())


@pytest.mark.parametrize(
    ("token", "repo", "message"),
    [
        ("", "me/refused", "no Hub token"),
        ("hf_expired", "me/refused", "does not accept your token"),
        (TOKEN, "others/refused", "refused to write to others/refused"),
        (TOKEN, "me/not a name", "not a repository's name"),
        (TOKEN, "me/public", "exists and is public"),
    ],
)
def test_a_refusal_is_one_sentence(token, repo, message, hub, author, folder):
    hub.repos["me/public"] = Repository()
    author.run(f"import os; os.environ['HF_TOKEN'] = {token!r}")
    status, out, err = author.crossdec("push", folder, repo, "--private")
    author.run(f"import os; os.environ['HF_TOKEN'] = {TOKEN!r}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not hub.repos.get(repo, Repository()).files


def test_a_private_repository_is_pushed_to_without_the_right_to_create_one(hub, author, folder):
    hub.repos["team/private"] = Repository(private=True)
    assert author.crossdec("push", folder, "team/private", "--private")[0] == 0
    assert hub.repos["team/private"].commits == 1


def test_a_changed_model_is_published_without_its_old_shortlist(hub, author, folder, tmp_path):
    write_shortlist(folder, Shortlist(frozenset({5, 7}), frozenset({6})))
    author.crossdec("push", folder, "me/listed")
    files = hub.repos["me/listed"].files
    files |= {"notes.txt": b"Mine.", "masks.py": b"# Mine.", "step_weights.py": b"# crossdec core: old"}
    assert SHORTLIST in files
    other = save_ours(tmp_path / "other", seed=1)
    (other / "model.safetensors").replace(folder / "model.safetensors")
    status, _, err = author.crossdec("push", folder, "me/listed")
    assert (status, SHORTLIST in files, "notes.txt" in files) == (0, False, True)
    assert "The shortlist is not sent" in err
    assert "masks.py" in files and "step_weights.py" not in files


@pytest.mark.parametrize("formats", [("safetensors", "bin"), ("bin",), ("shards", "bin")])
def test_one_format_of_the_weights_is_downloaded_with_progress(formats, hub, author, tmp_path):
    original, repo = save_original("opus", tmp_path), f"lab/{'-'.join(formats)}"
    model = AutoModelForSeq2SeqLM.from_pretrained(original)
    expected = translation(original)
    torch.save(model.state_dict(), original / "pytorch_model.bin")
    if formats[0] != "safetensors":
        (original / "model.safetensors").unlink()
    if formats[0] == "shards":
        model.save_pretrained(original, max_shard_size="60KB")
    hub.repos[repo] = Repository(files={path.name: path.read_bytes() for path in original.iterdir()})
    hub.requests.clear()
    snapshot, out, err = author.run(f"""
import sys, crossdec
from crossdec.storage.folder import local_folder
sys.stderr.isatty = lambda: True
crossdec.convert({repo!r}).save_pretrained({str(tmp_path / "ours")!r})
result = [file.name for file in local_folder({repo!r}).glob("*model*")]
""")
    assert {name.endswith(".bin") for name in snapshot} == {formats == ("bin",)}
    assert not out and all(name[-20:] in err for name in snapshot)
    assert not any(
        "discussions" in path or "commits" in path for path in hub.requests
    )  # for a converted copy
    AutoTokenizer.from_pretrained(original).save_pretrained(tmp_path / "ours")
    assert translation(tmp_path / "ours") == expected


def test_a_damaged_model_is_not_sent(hub, author, folder):
    (folder / "model.safetensors").write_bytes(b"half")
    status, _, err = author.crossdec("push", folder, "me/damaged")
    assert (status, "cannot be read" in err, "me/damaged" in hub.repos) == (1, True, False)


def test_a_card_that_holds_a_local_path_is_not_sent(hub, author, folder):
    for text in ("---\nbase_model: /srv/start\n---\n", f"Trained in {folder}/checkpoint-9."):
        (folder / "README.md").write_text(text)
        status, _, err = author.crossdec("push", folder, "me/paths")
        assert (status, "holds the local path" in err, "me/paths" in hub.repos) == (1, True, False)


def test_a_card_edited_on_the_hub_is_kept_unless_the_folder_has_an_edited_one(hub, author, folder):
    (folder / "README.md").unlink()
    author.crossdec("push", folder, "me/edited")
    files = hub.repos["me/edited"].files
    write_card(folder, train_pairs=1234)
    author.crossdec("push", folder, "me/edited")
    assert b"1,234" in files["README.md"]

    files["README.md"] = edited = files["README.md"] + b"More about it.\n\n---\n"
    assert author.crossdec("push", folder, "me/edited")[0] == 0
    assert files["README.md"] == edited

    (folder / "README.md").write_text("---\nlicense: mit\n---\nMine.\n")
    author.crossdec("push", folder, "me/edited")
    assert files["README.md"].endswith(b"Mine.\n")


def test_an_unknown_hub_name_is_one_sentence_and_a_mistyped_path_is_no_request(hub, author):
    status, _, err = author.crossdec("export", "nobody/nothing", "out")
    assert (status, err.count("\n")) == (1, 1)
    assert "the Hub gave no model of that name" in err

    author.run("import os; os.mkdir('models')")
    hub.requests.clear()
    for name in ("models/typo", "typo", "./a/typo", "a/b/typo"):
        assert f"There is no folder {name}; name" in author.crossdec("export", name, "out")[2]
    assert not hub.requests
