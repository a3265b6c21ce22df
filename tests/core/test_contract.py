"""What transformers, torch and PEFT expect of a model."""

import ast
import functools
import pickle
import warnings
from pathlib import Path

import pytest
import torch
from decoding_models import SOURCES, ending_model
from models import MODERN, T5, random_batch, random_ids, small_config, small_model
from safetensors.torch import load_file
from torch import nn
from torch.testing import assert_close
from transformers import AttentionInterface, AttentionMaskInterface, BartConfig, BartModel, PreTrainedModel
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask
from transformers.models.llama import modeling_llama
from transformers.models.t5 import modeling_t5

from crossdec import CrossDecForCausalLM, CrossDecModel, attention, decoder, stack
from crossdec.embeddings import cached_sinusoids
from crossdec.generation import model_obstacle
from crossdec.pretrained import core_files

# transformers documents these as what a custom model must set or read, and has no public name for them.
SUBCLASS_CONTRACT = {
    "_attn_implementation",
    "_init_weights",
    "_keys_to_ignore_on_load_unexpected",
    "_no_split_modules",
    "_skip_keys_device_placement",
    "_supports_attention_backend",
    "_supports_flash_attn",
    "_supports_flex_attn",
    "_supports_sdpa",
    "_tied_weights_keys",
    # and those of a custom pipeline
    "_forward",
    "_load_feature_extractor",
    "_load_image_processor",
    "_load_processor",
    "_load_tokenizer",
    "_sanitize_parameters",
}


@pytest.mark.parametrize("file", core_files(), ids=lambda file: file.name)
def test_the_core_uses_no_private_name_and_knows_no_maker_of_cpus(file):
    text = Path(file).read_text("utf-8")
    tree = ast.parse(text)
    fragments = {part for node in ast.walk(tree) if isinstance(node, ast.JoinedStr) for part in node.values}
    words = {
        word
        for node in set(ast.walk(tree)) - fragments
        for field in ("attr", "id", "name", "module", "value")  # a string, as given to getattr, counts too
        if isinstance(value := getattr(node, field, None), str)
        for word in value.split(".")
    }
    private = {word for word in words if word.isidentifier() and word[0] == "_" and not word.endswith("_")}
    assert private <= SUBCLASS_CONTRACT | {"_replace"}  # a NamedTuple's
    assert not [word for word in ("intel", "amd", "mkl", "onednn", "avx") if word in text.lower()]


def test_inputs_embeds_mean_what_they_mean_to_bart():
    shape = {
        name: value
        for name, value in small_config().to_dict().items()
        if name.endswith(("layers", "heads", "dim"))
    }
    bart = BartModel(
        BartConfig(vocab_size=41, d_model=24, max_position_embeddings=32, scale_embedding=True, **shape)
    )
    ours = small_model(
        CrossDecModel,
        position_embedding_type="learned",
        position_offset=2,
        normalize_embedding=True,
        activation_function="gelu",
    )
    assert bart.eval().load_state_dict(ours.state_dict(), strict=False).missing_keys == ["shared.weight"]
    embeds = {"inputs_embeds": torch.randn(2, 5, 24), "decoder_inputs_embeds": torch.randn(2, 3, 24)}
    assert_close(ours(**embeds)[0], bart(**embeds)[0])
    assert_close(ours.get_input_embeddings()(SOURCES), bart.get_encoder().embed_tokens(SOURCES))


def test_a_bare_table_of_embeddings_is_still_scaled():
    model, batch = small_model(), random_batch()
    expected = model(**batch).logits
    table = nn.Embedding.from_pretrained(model.get_input_embeddings().weight.detach().clone())
    model.set_input_embeddings(table)
    assert model.get_decoder().embed_tokens.weight is table.weight
    assert torch.equal(model(**batch).logits, expected)


def test_an_adapter_on_the_embeddings_equals_its_merged_weights():
    from peft import LoraConfig, get_peft_model

    config = LoraConfig(target_modules=["embed_tokens"], init_lora_weights=False)
    model, batch = get_peft_model(small_model(tie_word_embeddings=False), config).eval(), random_batch()
    assert_close(model(**batch).logits, model.merge_and_unload()(**batch).logits, atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("kind", "expected"), [("LoraConfig", {"q_proj", "v_proj"}), ("IA3Config", {"q_proj", "v_proj", "fc2"})]
)
def test_peft_finds_default_targets(kind, expected):
    import peft

    model = peft.get_peft_model(small_model(), getattr(peft, kind)(task_type="SEQ_2_SEQ_LM"))
    assert {name.split(".")[-1] for name in model.targeted_module_names} == expected


@pytest.mark.parametrize(
    ("owner", "name"),
    [
        (decoder.DecoderLayer, "forward"),
        (decoder.DecoderLayer, "feed_forward"),
        (stack.Layer, "add_and_norm"),
        (attention.CrossAttention, "forward"),
        (attention, "run_kernel"),
        (nn.LayerNorm, "forward"),
        (nn.ReLU, "forward"),
        (lambda model: model.get_decoder().layers[1], "feed_forward"),
    ],
)
def test_generate_follows_a_patched_forward_pass(owner, name, monkeypatch):
    model = ending_model()
    before = model.generate(SOURCES, num_beams=2, max_length=6)
    owner = owner(model) if getattr(owner, "__name__", "") == "<lambda>" else owner
    original = getattr(owner, name)
    with monkeypatch.context() as patch:
        patch.setattr(owner, name, functools.wraps(original)(lambda *a, **k: -original(*a, **k)))
        after = model.generate(SOURCES, num_beams=2, max_length=6)
        assert torch.equal(after, model.generate(SOURCES, num_beams=2, max_length=6, fast_search=False))
    assert after.tolist() != before.tolist()


@pytest.mark.parametrize("register", ["register_module_forward_hook", "register_module_forward_pre_hook"])
def test_a_global_hook_is_an_obstacle_while_it_lasts(register):
    model = small_model()
    with getattr(nn.modules.module, register)(lambda *_: None):
        assert model_obstacle(model) == "a global hook"
    with model.lm_head.register_forward_pre_hook(lambda *_: None):
        assert "hook" in model_obstacle(model)
    assert model_obstacle(model) is None


@pytest.mark.filterwarnings("ignore")
def test_a_dynamically_quantised_model_generates():
    model = torch.ao.quantization.quantize_dynamic(ending_model(), {nn.Linear})
    options = {"num_beams": 2, "max_length": 6}
    assert torch.equal(
        model.generate(SOURCES, **options), model.generate(SOURCES, fast_search=False, **options)
    )


@pytest.fixture
def register(monkeypatch):
    def register(name, function, mask=None):
        monkeypatch.setitem(AttentionInterface._global_mapping, name, function)
        if mask:
            monkeypatch.setitem(AttentionMaskInterface._global_mapping, name, mask)

    return register


@pytest.mark.parametrize(
    ("variant", "function", "mask"),
    [
        ({}, modeling_t5.eager_attention_forward, None),
        (T5, modeling_t5.eager_attention_forward, None),
        (MODERN, modeling_llama.eager_attention_forward, None),
        (T5, sdpa_attention_forward, sdpa_mask),
        (MODERN, sdpa_attention_forward, sdpa_mask),
    ],
)
def test_a_registered_attention_function_is_called_with_transformers_conventions(
    variant, function, mask, register
):
    calls = []
    register("mine", lambda *a, **k: calls.append(a[4].dtype) or function(*a, **k), mask)
    model, batch = small_model(**variant), random_batch()
    expected, tokens = model(**batch, output_attentions=True), model.generate(SOURCES, max_length=5)
    model.set_attn_implementation("mine")
    assert_close(model(**batch).logits, expected.logits)
    assert calls == [torch.bool if mask else torch.float32] * 7
    assert torch.equal(model.generate(SOURCES, max_length=5), tokens)
    assert len(calls) > 7 + 3  # the decoder called it too
    if mask:
        with pytest.raises(ValueError, match="'mine' returns no attention weights"):
            model(**batch, output_attentions=True)
    else:
        assert_close(model(**batch, output_attentions=True).cross_attentions, expected.cross_attentions)


def test_a_function_registered_over_sdpa_is_called(register):
    model, batch = small_model(), random_batch()
    before = model(**batch).logits
    register("sdpa", lambda module, query, *a, **k: sdpa_attention_forward(module, 2 * query, *a, **k))
    assert not torch.allclose(model(**batch).logits, before)
    assert model_obstacle(model) == "a registered attention function"


def test_the_stacks_are_pretrained_models_that_save_and_load_alone(tmp_path):
    model = small_model(**T5)
    for each in (model.get_encoder(), model.get_decoder()):
        assert isinstance(each, PreTrainedModel)
        each.save_pretrained(tmp_path)
        (output, *_) = type(each).from_pretrained(tmp_path)(SOURCES, return_dict=False)
        assert torch.equal(output, each(SOURCES).last_hidden_state)


def test_tied_weights_are_not_missing_from_a_saved_file(tmp_path):
    small_model().save_pretrained(tmp_path)
    model, weights = small_model(seed=1), load_file(tmp_path / "model.safetensors")
    assert "lm_head.weight" not in weights
    model.load_state_dict(weights)
    assert_close(model.state_dict(), small_model().state_dict())
    del weights["model.decoder.embed_tokens.weight"]
    assert len(model.load_state_dict(weights, strict=False).missing_keys) == 3


def test_unshifted_decoder_inputs_draw_one_warning():
    model, batch = small_model(), random_batch()
    shifted = model.prepare_decoder_input_ids_from_labels(batch["labels"])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model(**batch, decoder_input_ids=shifted)
        assert not caught
        for _ in range(2):
            model(**batch, decoder_input_ids=batch["labels"].clamp(min=1))
    assert ["learns to copy" in str(each.message) for each in caught] == [True]


@pytest.mark.heavy
def test_the_stock_trainers_label_smoothing_shifts_a_language_models_labels(tmp_path):
    from transformers import Trainer, TrainingArguments

    class Mine(CrossDecForCausalLM):
        pass

    model, ids = small_model(Mine), random_ids([6])
    trainer = Trainer(model, TrainingArguments(tmp_path, label_smoothing_factor=0.1, use_cpu=True))
    expected = nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:], label_smoothing=0.1)
    assert_close(trainer.compute_loss(model, {"input_ids": ids, "labels": ids}), expected)
    assert repr(model).startswith("Mine(")


@pytest.mark.heavy
@pytest.mark.parametrize("variant", [{}, T5], ids=["paper", "t5"])
def test_a_model_exports_and_still_works_afterwards(variant):
    model = small_model(**variant, encoder_layers=1, decoder_layers=1)
    inputs = {"input_ids": SOURCES, "decoder_input_ids": SOURCES[:, :2], "use_cache": False}
    cached_sinusoids.cache_clear()
    exported = torch.export.export(model, (), inputs).module()
    logits = model(**inputs).logits
    assert type(logits) is torch.Tensor
    assert_close(exported(**inputs).logits, logits)


@pytest.mark.parametrize("variant", [T5, MODERN], ids=["t5", "modern"])
def test_copies_and_static_caches_generate_the_same(variant):
    model = ending_model(**variant)
    expected = model.generate(SOURCES, max_length=8)
    assert torch.equal(model.generate(SOURCES, max_length=8, cache_implementation="static"), expected)
    assert torch.equal(pickle.loads(pickle.dumps(model)).generate(SOURCES, max_length=8), expected)
