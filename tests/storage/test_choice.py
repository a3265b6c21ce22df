"""Naming the languages chooses a model, from a loopback Hub laid out as the real one is."""

import json
import shutil
from pathlib import Path

import peft
import pytest
import torch
from loopback import Hub, Python, Repository
from originals import ENGLISH, FRENCH, change_json, save_original, save_t5
from running import EN_FR
from safetensors.torch import load_file

from crossdec import STARTER_MODEL, CrossDecError, Translator
from crossdec.storage.choice import STARTER_ONLY, candidates, choose_model
from crossdec.storage.loading import load_model

OPUS, BIG = "Helsinki-NLP/opus-mt-en-fr", "Helsinki-NLP/opus-mt-tc-big-en-fr"
T5, M2M100 = "google-t5/t5-small", "facebook/m2m100_418M"
TEXT = "the cat sleeps"
heavy = pytest.mark.heavy


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Older OPUS-MT models and M2M100 have only pickled weights, and a short tokenizer_config.json."""
    parent = tmp_path_factory.mktemp("originals")
    kinds = {OPUS: "opus", BIG: "opus-multi", M2M100: "m2m100"}
    found = {repo: save_original(kind, parent / kind) for repo, kind in kinds.items()} | {T5: save_t5(parent)}
    for repo, place in found.items():
        torch.save(load_file(place / "model.safetensors"), place / "pytorch_model.bin")
        if repo in (OPUS, M2M100):
            (place / "model.safetensors").unlink()
    (found[OPUS] / "tokenizer_config.json").write_text('{"target_lang": "fr", "source_lang": "en"}')
    return found


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Hub() as hub:
        python = Python(hub, tmp_path_factory.mktemp("user"))
        yield hub, python
        python.close()
        hub.shutdown()


@pytest.fixture
def hub(server, folders):
    hub, _ = server
    hub.drop, hub.statuses, hub.requests = None, {}, []
    for repo, place in folders.items():
        files = {file.name: file.read_bytes() for file in place.iterdir()}
        hub.repos[repo] = Repository(files=files | {"tf_model.h5": b"other", "rust_model.ot": b"other"})
        set_license(hub, repo, {M2M100: "mit", BIG: "cc-by-4.0"}.get(repo, "apache-2.0"))
    return hub


@pytest.fixture
def user(server, hub, tmp_path):
    """Someone with empty caches."""
    _, python = server
    python.run(f"""
import os, huggingface_hub.constants
os.environ.pop({STARTER_ONLY!r}, None)
os.environ["XDG_CACHE_HOME"] = {str(tmp_path)!r}
huggingface_hub.constants.HF_HUB_CACHE = {str(tmp_path / "hub")!r}
""")
    return python


def set_license(hub, repo, license):
    hub.repos[repo].files["README.md"] = f"---\ntags:\n- translation\nlicense: {license}\n---\n# A\n".encode()


def translate(user, *flags):
    """Returns the exit status, the translation, and the first line of standard error."""
    status, out, err = user.crossdec("translate", TEXT, *(flags or EN_FR))
    return status, out.removesuffix("\n"), err.partition("\n")[0]


def expected(place, source="en", target="fr"):
    return Translator(place, source_lang=source, target_lang=target).translate([TEXT])[0]


def fetched_weights(hub):
    return {
        "/".join(path.split("/")[1:3]) for path in hub.requests if path.endswith((".bin", ".safetensors"))
    }


@heavy
@pytest.mark.parametrize("absent", range(4))
def test_the_first_candidate_that_exists_is_downloaded_and_then_needs_no_request(absent, hub, user, folders):
    order = [OPUS, BIG, T5, M2M100]
    for repo in order[:absent]:
        del hub.repos[repo]
    repo, license = order[absent], ["apache-2.0", "cc-by-4.0", "apache-2.0", "mit"][absent]
    line = f"{repo} (0 MB, licence {license}) for en→fr; pin it with --model {repo}."
    assert translate(user) == (0, expected(folders[repo]), f"Downloading {line}")
    names = {Path(path).name for path in hub.requests}
    assert len(names & {"model.safetensors", "pytorch_model.bin", "tf_model.h5", "rust_model.ot"}) == 1

    hub.requests.clear()
    again = translate(user, "--source-lang", "English", "--target-lang", "fra")
    assert (again, hub.requests) == ((0, expected(folders[repo]), f"Using {line}"), [])


@heavy
def test_every_command_that_runs_a_model_takes_the_choice_and_shows_its_download(
    hub, user, folders, tmp_path
):
    result, _, err = user.run(f"""
import logging, sys, crossdec
logging.getLogger("crossdec").handlers.clear()  # as in a program that has run no command
sys.stderr.isatty = lambda: True
result = crossdec.Translator(target_lang="fr").translate([{TEXT!r}])
""")
    assert result == [expected(folders[OPUS])]
    assert f"pin it with `model={OPUS}`" in err and "pytorch_model.bin: 100%" in err

    (corpus := tmp_path / "pairs.tsv").write_text(f"{TEXT}\tle chat dort\n")
    page = ["--output", tmp_path / "page.html"]
    for command in (["evaluate", corpus], ["score", corpus], ["explain", TEXT, *page]):
        status, out, err = user.crossdec(*command, *EN_FR)
        assert (status, out) == (0, user.crossdec(*command, *EN_FR, "--model", folders[OPUS])[1])
        assert err.startswith(f"Using {OPUS} ") and "starter" not in err


@heavy
@pytest.mark.parametrize("license", ["cc-by-nc-4.0", "[mit, cc-by-nc-sa-4.0]", "other", "", "["])
def test_a_licence_that_may_forbid_commercial_use_is_passed_over(license, hub, user):
    set_license(hub, OPUS, license)
    assert translate(user)[2].startswith(f"Downloading {BIG} ")
    assert fetched_weights(hub) == {BIG}


@heavy
def test_a_model_that_lacks_the_pair_is_passed_over_before_its_weights(hub, user, folders):
    hub.repos["Helsinki-NLP/opus-mt-en-de"] = hub.repos[BIG]  # which has tags for French and Spanish only
    status, text, line = translate(user, "--target-lang", "de")
    assert (status, text, fetched_weights(hub)) == (0, expected(folders[M2M100], "en", "de"), {M2M100})

    hub.requests.clear()
    status, _, line = translate(user, "--source-lang", "es", "--target-lang", "gn")
    assert (status, fetched_weights(hub)) == (1, set())
    assert "no model for es→gn" in line and "--model" in line


@heavy
@pytest.mark.parametrize(("status", "chosen"), [(401, T5), (403, T5), (429, "starter"), (503, "starter")])
def test_a_refusal_passes_a_model_over_but_an_outage_decides_nothing(status, chosen, hub, user):
    hub.statuses = {"Helsinki-NLP": status}
    assert f" {chosen} (" in translate(user)[2]
    hub.statuses = {}
    assert f" {T5 if chosen == T5 else OPUS} (" in translate(user)[2]


@heavy
def test_offline_it_takes_what_is_cached_or_the_starter_or_says_what_to_download(hub, user, folders):
    hub.drop = "/"
    status, text, line = translate(user)
    assert (status, text, len(hub.requests)) == (0, expected(STARTER_MODEL), 1)
    assert line.startswith("Using starter (13 MB, licence cc-by-sa-4.0) for en→fr, since the Hub is out of")
    status, _, line = translate(user, "--target-lang", "de")
    assert status == 1 and "Helsinki-NLP/opus-mt-en-de" in line and "hf download" in line

    hub.drop = None
    set_license(hub, OPUS, "cc-by-nc-4.0")
    assert translate(user, *EN_FR, "--model", OPUS)[0] == 0
    user.run(f"import huggingface_hub; huggingface_hub.hf_hub_download({BIG!r}, 'config.json')")
    user.run(f"""
import transformers
transformers.AutoModelForSeq2SeqLM.from_pretrained({T5!r}), transformers.AutoTokenizer.from_pretrained({T5!r})
""")
    hub.drop = "/"
    status, text, line = translate(user)
    assert (status, text, line.split()[:2]) == (0, expected(folders[T5]), ["Using", T5])


@heavy
def test_a_download_that_is_cut_short_is_an_error_and_is_not_remembered(hub, user):
    for hub.drop in ("source.spm", "pytorch_model.bin"):
        status, _, line = translate(user)
        assert status == 1 and f"{OPUS}'s {hub.drop} failed" in line
    hub.drop = None
    assert translate(user)[2].startswith(f"Downloading {OPUS} ")


@heavy
def test_a_stored_choice_is_kept_until_its_files_go(hub, user, tmp_path):
    sample = Path(__file__).parents[1] / "stored" / "choice-1.json"
    stored, record = json.loads(sample.read_text()), tmp_path / "crossdec" / "choices" / "en_fr.json"
    assert translate(user)[0] == 0
    snapshot = tmp_path / "hub" / f"models--{OPUS.replace('/', '--')}" / "snapshots" / hub.repos[OPUS].sha
    older = snapshot.rename(snapshot.with_name(stored["commit"]))
    shutil.copy(sample, record)
    hub.requests.clear()
    assert (translate(user)[0], hub.requests) == (0, [])

    (older / "source.spm").unlink()
    assert translate(user)[0] == 0
    assert json.loads(record.read_text()) == stored | {"commit": hub.repos[OPUS].sha}
    for damaged in ("{", "[]", json.dumps(stored | {"format_version": 2})):
        record.write_text(damaged)
        assert translate(user)[2].startswith(f"Using {OPUS} ")


@heavy
def test_an_adapter_on_the_hub_is_merged_into_its_base_from_the_hub(hub, user, folders, tmp_path):
    config = peft.LoraConfig(target_modules=["fc1"], init_lora_weights=False)
    peft.get_peft_model(load_model(folders[OPUS])[0], config).save_pretrained(place := tmp_path / "adapter")
    text = expected(place)
    change_json(place / "adapter_config.json", base_model_name_or_path=OPUS)
    hub.repos["lab/adapter"] = Repository(files={file.name: file.read_bytes() for file in place.iterdir()})
    assert translate(user, "--model", "lab/adapter")[:2] == (0, text)


@heavy
def test_no_languages_a_named_model_and_training_make_no_request(hub, user, tmp_path):
    assert translate(user, "--beams", 4)[:2] == translate(user, *EN_FR, "--model", "starter")[:2]
    (corpus := tmp_path / "pairs.tsv").write_text("".join(map("{}\t{}\n".format, ENGLISH, FRENCH)))
    brief = ["--max-steps", 1, "--d-model", 16, "--no-clean", "--output", tmp_path / "own"]
    assert user.crossdec("train", corpus, *EN_FR, *brief)[0] == 0
    assert not hub.requests


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("de", None, "give `target_lang` too"),
        (None, "en", "give two languages"),
        ("en", "../fr", "names no language"),
    ],
)
def test_languages_that_make_no_pair_are_refused(source, target, message, monkeypatch):
    monkeypatch.delenv(STARTER_ONLY)
    with pytest.raises(CrossDecError, match=message):
        choose_model(None, source, target)


@pytest.mark.parametrize(
    ("source", "target", "name"),
    [
        ("German", "pt-BR", "de-pt"),
        ("en", "Tagalog", "en-tl"),
        ("nb", "deu", "no-de"),
        ("en", "bcl", "en-bcl"),
    ],
)
def test_a_language_is_spelled_as_opus_mt_spells_it(source, target, name):
    assert f"Helsinki-NLP/opus-mt-{name}" in dict(candidates(source, target))
