import copy
import itertools
import json

import pytest
import torch
import transformers
from models import random_batch, random_ids, small_model
from originals import CLASSES, FRENCH, KINDS, marian_tokenizer, original_model, save_original, save_ours
from safetensors.torch import load_file
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import crossdec
from crossdec.cli import main
from crossdec.direction import Direction
from crossdec.hub.stock_model import to_stock
from crossdec.storage.loading import load_model

UNTIED = {"tie_word_embeddings": False}


@torch.no_grad()
def assert_same_function(ours, theirs):
    inputs = random_batch()
    del inputs["labels"]
    targets = random_ids([6, 6, 6], seed=1)
    logits = [model(**inputs, decoder_input_ids=targets).logits for model in (ours, theirs)]
    torch.testing.assert_close(*logits, atol=1e-4, rtol=0)
    for beams in (1, 3):
        ids = [model.generate(**inputs, num_beams=beams, max_length=10).tolist() for model in (ours, theirs)]
        assert ids[0] == ids[1]


def saved_and_loaded(model, folder):
    model.save_pretrained(folder)
    loaded, report = AutoModelForSeq2SeqLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return loaded


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        *itertools.product(
            CLASSES, [{}, {**UNTIED, "scale_embedding": False, "activation_function": "swish"}]
        ),
        ("marian", {"share_encoder_decoder_embeddings": False}),
        ("marian", {"decoder_start_token_id": 1, "bos_token_id": None}),
        ("m2m_100", {"d_model": 21, "encoder_attention_heads": 3, "decoder_attention_heads": 7}),
    ],
)
def test_each_family_converts_and_exports_exactly(family, changes, tmp_path):
    original = original_model(family, **changes)
    assert_same_function(crossdec.convert(original), original)

    original.save_pretrained(tmp_path / "original")
    converted = saved_and_loaded(crossdec.convert(tmp_path / "original"), tmp_path / "ours")
    assert isinstance(converted, crossdec.CrossDecForConditionalGeneration)
    assert_same_function(converted, original)

    back = saved_and_loaded(to_stock(converted), tmp_path / "back")
    assert type(back) is type(original)
    assert_same_function(back, original)


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("marian", {}),  # the paper's model
        ("marian", {**UNTIED, "d_model": 21, "encoder_attention_heads": 3, "decoder_attention_heads": 7}),
        ("pegasus", {"normalize_before": True}),  # what `crossdec train` makes
        ("pegasus", {"normalize_before": True, "encoder_layers": 1, "activation_function": "gelu"}),
        ("pegasus", {"normalize_before": True, "position_embedding_type": "learned", "position_offset": 3}),
        ("pegasus", {"normalize_before": True, "sinusoid_layout": "fairseq", "position_offset": 2}),
        ("bart", {"normalize_embedding": True}),
        (
            "mbart",
            {"normalize_embedding": True, "normalize_before": True, "position_embedding_type": "learned"},
        ),
    ],
)
def test_our_own_models_export_exactly(family, changes, tmp_path):
    model = small_model(output_bias=True, **changes)
    stock = saved_and_loaded(to_stock(model), tmp_path)
    assert stock.config.model_type == family
    assert_same_function(stock, model)
    assert_same_function(crossdec.convert(tmp_path), model)


def test_an_export_that_no_family_can_express_is_refused():
    with pytest.raises(ValueError, match="position_embedding_type=learned"):
        to_stock(small_model(position_embedding_type="learned"))


def test_a_loaded_model_is_copied_with_its_dtype_and_ties():
    original = original_model("marian").bfloat16()
    before = copy.deepcopy(original.state_dict())
    model = crossdec.convert(original)
    assert (model.dtype, model.config.position_embedding_type) == (torch.bfloat16, "sinusoidal")
    assert model.lm_head.weight is model.model.encoder.embed_tokens.weight
    assert all(parameter.requires_grad for parameter in model.parameters())
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.zero_()
    torch.testing.assert_close(original.state_dict(), before, atol=0, rtol=0)


def test_unsupported_models_are_refused_by_name():
    t5 = transformers.T5Config(vocab_size=9, d_model=4, d_kv=2, d_ff=4, num_layers=1, num_heads=1)
    extra = original_model("bart")
    extra.model.encoder.gate = torch.nn.Linear(2, 2)
    refused = {
        "'t5'": transformers.T5ForConditionalGeneration(t5),
        "decoder_vocab_size=30": original_model(
            "marian", share_encoder_decoder_embeddings=False, decoder_vocab_size=30
        ),
        "eos_token_id": original_model("bart", eos_token_id=[2, 3]),
        "decoder_start_token_id=1": original_model("m2m_100", decoder_start_token_id=1),
        "BartModel": extra.model,
        "encoder.gate.weight": extra,
        "crossdec model already": small_model(),
    }
    for name, model in refused.items():
        with pytest.raises(ValueError, match=name):
            crossdec.convert(model)


class Stranger:
    """Not a tensor, so `weights_only` does not unpickle it."""


def test_pickled_weights_load_only_if_they_are_tensors(tmp_path):
    original = original_model("bart")
    original.save_pretrained(tmp_path)
    weights = load_file(tmp_path / "model.safetensors") | {"model.encoder.version": torch.ones(1)}
    torch.save(weights, tmp_path / "pytorch_model.bin")
    (tmp_path / "model.safetensors").unlink()
    converted = crossdec.convert(tmp_path)
    assert converted.config.task == "text2text"
    assert_same_function(converted, original)

    torch.save(weights | {"more": Stranger()}, tmp_path / "pytorch_model.bin")
    with pytest.raises(ValueError, match="holds more than tensors"):
        crossdec.convert(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_languages_are_given_to_the_model_as_its_own_tokenizer_gives_them(kind, tmp_path):
    folder = save_original(kind, tmp_path)
    _, english, french = KINDS[kind]
    theirs, their_tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
    )
    source, target = (english, french) if "opus" in kind else (french, english)  # not the tokenizer's default
    their_tokenizer.src_lang, their_tokenizer.tgt_lang = source, target
    texts = [">>fra<< " * (kind == "opus-multi") + text for text in FRENCH]
    batch = their_tokenizer(texts, text_target=FRENCH, padding=True, return_tensors="pt")
    labels = batch.pop("labels")
    tag = their_tokenizer.convert_tokens_to_ids(f"__{target}__" if kind == "m2m100" else target)
    options = {"decoder_start_token_id" if kind == "mbart25" else "forced_bos_token_id": tag}
    expected = theirs.generate(**batch, **({} if "opus" in kind else options), num_beams=2)

    flags = ["--source-lang", source[:2], "--target-lang", target[:2]]
    assert main(["convert", str(folder), str(tmp_path / "ours"), *flags]) == 0
    for name, languages in [(folder, (source, target)), (tmp_path / "ours", (None, None))]:
        model, tokenizer = load_model(name)
        direction = Direction.choose(model.config, *languages)
        inputs = tokenizer.pad(
            {"input_ids": direction.encode_sources(tokenizer, FRENCH)}, return_tensors="pt"
        )
        assert inputs["input_ids"].tolist() == batch["input_ids"].tolist()
        assert (
            model.generate(**inputs, **direction.generate_options(), num_beams=2).tolist()
            == expected.tolist()
        )
        for ours, row in zip(direction.encode_targets(tokenizer, FRENCH), labels, strict=True):
            # mBART-25 moves the tag from the end of the labels to the start of the decoder's input.
            moved = [direction.start_token_id] if kind == "mbart25" else []
            assert ours + moved == row[row != tokenizer.pad_token_id].tolist()
    assert model.config.language_pairs == [[source, target]]
    assert tokenizer(texts, padding=True)["input_ids"] == batch["input_ids"].tolist()
    assert model.generate(**inputs, num_beams=2).tolist() == expected.tolist()
    if kind != "opus":
        with pytest.raises(ValueError, match="must be told the target language"):
            Direction.choose(load_model(folder)[0].config, None, None)


@pytest.mark.parametrize(
    ("source", "target", "tags", "pairs", "codes"),
    [
        ("en", "fr", [], [["en", "fr"]], []),
        ("mul", "en", [], [], []),
        ("gem", "en", [], [], []),
        ("zho", "eng", [">>cmn_Hans<<"], [["zho", "eng"]], []),
        ("eng", "zho", [">>cmn_Hans<<", ">>cmn_Hant<<"], [], ["cmn_Hans", "cmn_Hant"]),
        ("en", "ROMANCE", [">>fr<<", ">>es<<"], [], ["es", "fr"]),
    ],
)
def test_opus_language_groups_are_not_taken_for_languages(source, target, tags, pairs, codes, tmp_path):
    tokenizer = marian_tokenizer(tmp_path, tags, source, target)
    config = crossdec.convert(original_model("marian"), tokenizer=tokenizer).config
    assert (config.language_pairs, list(config.language_token_ids)) == (pairs, codes)


def test_the_export_command_writes_a_folder_without_code(tmp_path, capfd):
    folder, out = save_ours(tmp_path / "model"), tmp_path / "stock"
    capfd.readouterr()
    assert main(["export", str(folder), str(out), "--format", "transformers"]) == 0
    assert capfd.readouterr() == ("", f"Wrote {out} as a PegasusForConditionalGeneration.\n")
    assert not list(out.glob("*.py"))
    assert "auto_map" not in json.loads((out / "config.json").read_text())
    model, tokenizer = load_model(folder)
    assert AutoTokenizer.from_pretrained(out)("<eos> é 猫") == tokenizer("<eos> é 猫")
    assert_same_function(AutoModelForSeq2SeqLM.from_pretrained(out), model)

    (out / ".git").mkdir()
    for name in ("README.md", "notes.txt", ".git/HEAD"):
        (out / name).write_text("Mine.")
    assert main(["export", str(folder), str(out)]) == 1
    assert main(["export", str(folder), str(folder), "--overwrite"]) == 1
    assert main(["export", str(folder), str(out), "--overwrite"]) == 0
    assert {(out / name).read_text() for name in ("README.md", "notes.txt", ".git/HEAD")} == {"Mine."}


def test_the_export_command_writes_a_ctranslate2_folder(tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    folder, out = save_ours(tmp_path / "model"), tmp_path / "fast"
    for flags in ([], ["--overwrite"]):
        assert main(["export", str(folder), str(out), "--format", "ctranslate2", *flags]) == 0
    model, tokenizer = load_model(folder)
    batch = tokenizer(["the cat"], text_target=["le chat"], return_tensors="pt")
    source, target = (tokenizer.convert_ids_to_tokens(batch[side][0]) for side in ("input_ids", "labels"))
    (scored,) = ctranslate2.Translator(str(out)).score_batch([source], [target[:-1]])
    assert -sum(scored.log_probs) / len(target) == pytest.approx(model(**batch).loss.item(), abs=1e-3)


@pytest.mark.slow
def test_bart_large_cnn_writes_the_same_text():
    name = "facebook/bart-large-cnn"
    texts = [
        "The town's only bridge will close on Monday for six weeks of repairs, the council said. Engineers "
        "found cracks in two of its piers after the spring floods. A free ferry will run every half hour.",
        "A baker in Lyon has won the national prize for the best baguette for the third year in a row.",
    ]
    ours, tokenizer = load_model(name)
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    theirs = AutoModelForSeq2SeqLM.from_pretrained(name)
    for beams in (1, 4):
        outputs = [m.generate(**inputs, num_beams=beams, min_length=8, max_length=20) for m in (ours, theirs)]
        summaries = [tokenizer.batch_decode(ids, skip_special_tokens=True) for ids in outputs]
        assert summaries[0] == summaries[1]
        assert "bridge" in summaries[0][0]
