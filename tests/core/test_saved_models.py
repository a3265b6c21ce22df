"""A saved folder loads with the package, without it, and offloaded."""

import ast
import json
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from models import T5, random_batch, small_model
from running import demo_pairs, python
from torch.testing import assert_close
from transformers import AutoConfig, AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

import crossdec
from crossdec import CrossDecForConditionalGeneration, CrossDecModel, train_tokenizer

CORE = sorted(p for p in Path(crossdec.__file__).parent.glob("*.py") if not p.name.startswith("__"))
TEXTS = ["I am good", "She sees a black cat"]
VARIANTS = [
    {},
    {"position_embedding_type": "learned", "tie_word_embeddings": False, "output_bias": True},
    T5 | {"share_relative_attention_bias": False},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    tokenizer = train_tokenizer([text for pair in demo_pairs() for text in pair], vocab_size=400)
    model = small_model(
        vocab_size=400, tie_word_embeddings=False, normalize_before=True, language_pairs=[["en", "fr"]]
    )
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def translate(folder, **options):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    ids = model.generate(**tokenizer(TEXTS, padding=True, return_tensors="pt"), **options)
    return [{"translation_text": text} for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]


def test_a_folder_holds_the_core_and_no_pickle(folder):
    data = {
        "config.json",
        "generation_config.json",
        "model.safetensors",
        "tokenizer.json",
        "tokenizer_config.json",
    }
    assert {file.name for file in folder.iterdir()} == data | {file.name for file in CORE}
    assert json.loads((folder / "config.json").read_text())["format_version"] == 1


@pytest.mark.parametrize("file", CORE, ids=lambda file: file.name)
def test_the_core_imports_only_what_the_hubs_loader_can_follow(file):
    assert file.read_text("utf-8").startswith("# crossdec core")
    allowed = {"torch", "transformers", *sys.stdlib_module_names}
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            assert {alias.name.split(".")[0] for alias in node.names} <= allowed
        elif isinstance(node, ast.ImportFrom):
            assert node.module.split(".")[0] in (allowed if node.level == 0 else {p.stem for p in CORE})


@pytest.mark.heavy
@pytest.mark.parametrize("changes", VARIANTS)
def test_loading_gives_the_same_model(changes, tmp_path):
    model, batch = small_model(**changes), random_batch()
    model.save_pretrained(tmp_path)
    loaded, report = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, output_loading_info=True)
    assert type(loaded) is CrossDecForConditionalGeneration
    assert not any(report.values())
    assert torch.equal(loaded(**batch).logits, model(**batch).logits)
    assert loaded.num_parameters() == model.num_parameters()  # tied weights are tied again

    bare, ids = AutoModel.from_pretrained(tmp_path), batch["input_ids"]
    assert type(bare) is CrossDecModel
    assert torch.equal(bare(ids, decoder_input_ids=ids)[0], model.model(ids, decoder_input_ids=ids)[0])


def test_a_trip_through_bf16_leaves_the_positions_exact():
    model, positions = small_model(), torch.arange(32)
    before = model.get_encoder().embed_positions(positions)
    assert torch.equal(model.bfloat16().float().get_encoder().embed_positions(positions), before)


@pytest.mark.heavy
@pytest.mark.parametrize("changes", VARIANTS)
@pytest.mark.parametrize("placing", ["layers", "everything", "auto"])
def test_offloading_to_disk_changes_nothing(changes, placing, tmp_path):
    if placing == "everything":
        pytest.importorskip("accelerate", "1.15")  # earlier ones refuse to offload a whole model
    model, batch = small_model(**changes), random_batch()
    model.save_pretrained(tmp_path / "model")
    parts = [
        f"model.{side}.{name}"
        for side in ("encoder", "decoder")
        for name, _ in model.get_encoder().named_children()
    ]
    options = {
        "layers": {
            "device_map": {name: "disk" if name.endswith("layers") else "cpu" for name in [*parts, "lm_head"]}
        },
        "everything": {"device_map": {"model": "disk", "lm_head": "disk"}},
        "auto": {"device_map": "auto", "max_memory": {"cpu": 70_000}},
    }[placing]
    offloaded = AutoModelForSeq2SeqLM.from_pretrained(
        tmp_path / "model", offload_folder=tmp_path / "disk", **options
    )
    assert any(parameter.is_meta for parameter in offloaded.parameters())
    assert_close(offloaded(**batch).logits, model(**batch).logits)
    for beams in (1, 3):
        expected = model.generate(batch["input_ids"], num_beams=beams, max_length=8)
        assert torch.equal(offloaded.generate(batch["input_ids"], num_beams=beams, max_length=8), expected)


@pytest.mark.heavy
def test_the_pipeline_equals_generate(folder):
    translator = pipeline("translation", model=str(folder), trust_remote_code=True)
    assert translator(TEXTS[0]) == translate(folder)[:1]
    assert (
        translator(TEXTS)
        == translator(TEXTS, batch_size=2, src_lang="en", tgt_lang="fr")
        == translate(folder)
    )
    best = translate(folder, num_beams=3, num_return_sequences=2)
    assert translator(TEXTS, num_beams=3, num_return_sequences=2, batch_size=2) == [best[:2], best[2:]]
    with pytest.raises(ValueError, match="en→fr, not any→de"):
        translator(TEXTS, tgt_lang="de")
    translator.tokenizer.clean_up_tokenization_spaces = True  # as T5's has it
    translator.tokenizer.clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output = True
    ids = torch.tensor([[translator.tokenizer("Oui ?")["input_ids"]]])
    assert translator.tokenizer.decode(ids[0, 0], skip_special_tokens=True) == "Oui?"
    assert translator.postprocess({"ids": ids}) == [{"translation_text": "Oui ?"}]


WITHOUT_CROSSDEC = """
import json, sys
sys.modules["crossdec"] = None
import torch
from transformers import AutoModel, AutoModelForSeq2SeqLM, AutoTokenizer, pipeline

folder, again, *texts = sys.argv[1:]
assert type(AutoModel.from_pretrained(folder, trust_remote_code=True)).__name__ == "CrossDecModel"
model = AutoModelForSeq2SeqLM.from_pretrained(folder, trust_remote_code=True)
tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
model(**tokenizer(texts, text_target=texts, padding=True, return_tensors="pt")).loss.backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
model.save_pretrained(again)
tokenizer.save_pretrained(again)
pipelines = [pipeline("translation", model=name, trust_remote_code=True) for name in (folder, again)]
print(json.dumps([translate(texts) for translate in pipelines]))
"""


@pytest.mark.heavy
def test_a_folder_loads_fine_tunes_and_saves_without_the_package(folder, tmp_path):
    resaved, tuned = tmp_path / "resaved", tmp_path / "tuned"
    AutoModelForSeq2SeqLM.from_pretrained(folder).save_pretrained(resaved)
    AutoTokenizer.from_pretrained(folder).save_pretrained(resaved)
    output = python(
        "-c", WITHOUT_CROSSDEC, resaved, tuned, *TEXTS, cwd=tmp_path, env={"HF_HOME": str(tmp_path / "home")}
    )
    before, after = json.loads(output.splitlines()[-1])
    assert before == translate(folder)
    assert after == translate(tuned) != before
    assert {file.name for file in tuned.iterdir()} == {file.name for file in folder.iterdir()}


def test_a_newer_format_is_refused_with_the_remedy(tmp_path):
    small_model().save_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps({**config, "format_version": 3}))
    for loader in (AutoConfig, AutoModelForSeq2SeqLM, CrossDecForConditionalGeneration):
        with pytest.raises(ValueError, match=r"format_version=3.*upgrade crossdec"):
            loader.from_pretrained(tmp_path)


def test_saving_never_overwrites_the_users_own_code(tmp_path):
    (tmp_path / "modeling.py").write_text("mine = True\n")
    with pytest.raises(FileExistsError, match=r"modeling\.py"):
        small_model().save_pretrained(tmp_path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine = True\n"]


def test_saving_over_an_earlier_release_removes_its_other_core_files_and_none_of_the_users(tmp_path):
    for name in ("modeling", "masks", "eligibility", "peft_defaults", "relative_positions", "my_copy"):
        (tmp_path / f"{name}.py").write_text("# crossdec core: this file is copied into every saved model.\n")
    (tmp_path / "step_weights.py").write_text("mine = True\n")
    small_model().save_pretrained(tmp_path)
    saved = {file.name: file.read_bytes() for file in tmp_path.glob("*.py")}
    assert saved.pop("step_weights.py") == b"mine = True\n"
    assert saved.pop("my_copy.py")
    assert saved == {file.name: file.read_bytes() for file in CORE}


def test_a_users_subclass_is_saved_with_the_core_and_nothing_else(tmp_path, folder):
    class Mine(CrossDecForConditionalGeneration):
        pass

    small_model(Mine).save_pretrained(tmp_path)
    assert {file.name for file in tmp_path.glob("*.py")} == {file.name for file in CORE}
    theirs, ours = (json.loads((each / "config.json").read_text()) for each in (tmp_path, folder))
    assert theirs["auto_map"] == ours["auto_map"]


def test_saving_with_push_to_hub_uploads_the_core(tmp_path):
    with (
        mock.patch("transformers.utils.hub.hf_api") as api,
        mock.patch("transformers.utils.hub.create_and_tag_model_card"),
    ):
        api().create_repo().repo_id = "owner/name"
        small_model().save_pretrained(tmp_path, push_to_hub=True, repo_id="owner/name")
    uploaded = {each.path_in_repo for each in api().create_commit.call_args.kwargs["operations"]}
    assert uploaded == {file.name for file in tmp_path.iterdir()} > {file.name for file in CORE}


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX file modes")
def test_new_weights_follow_the_umask_and_replaced_ones_keep_their_mode(tmp_path):
    weights, before = tmp_path / "model.safetensors", os.umask(0o027)
    try:
        small_model().save_pretrained(tmp_path)
    finally:
        os.umask(before)
    assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o640}
    weights.chmod(0o664)
    small_model().save_pretrained(tmp_path)
    assert weights.stat().st_mode & 0o777 == 0o664


def test_a_shortlist_is_removed_only_when_other_weights_are_saved_beside_it(tmp_path):
    small_model().save_pretrained(tmp_path)
    (shortlist := tmp_path / "shortlist.safetensors").write_bytes(b"for the first weights")
    AutoModelForSeq2SeqLM.from_pretrained(tmp_path).save_pretrained(tmp_path)
    assert shortlist.exists()
    with pytest.warns(UserWarning, match="made for other weights"):
        small_model(seed=1).save_pretrained(tmp_path)
    assert not shortlist.exists()


@pytest.mark.parametrize("name", ["relative", "rotary"])
def test_a_stored_model_of_version_2_computes_what_it_did(name):
    """Never rewrite these folders. They hold random weights, and what that version made of them."""
    folder = Path(__file__).parents[1] / "stored" / "model-version-2" / name
    model, report = AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    stored = {
        key: torch.tensor(value) for key, value in json.loads((folder / "expected.json").read_text()).items()
    }
    assert model.config.format_version == 2
    assert not any(report.values())
    assert_close(
        model(stored["source"], labels=stored["labels"]).logits[0, -1], stored["logits"], atol=1e-4, rtol=0
    )
