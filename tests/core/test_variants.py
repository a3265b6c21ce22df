"""The architectures beyond the paper's, against transformers' own T5 and Llama."""

import json
from pathlib import Path

import pytest
import torch
from models import MODERN, T5, random_batch, random_ids, shake, small_config, small_model
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, LlamaConfig, LlamaForCausalLM, T5Config, UMT5Config

from crossdec import CrossDecConfig, CrossDecForCausalLM


def copy_weights(pairs):
    with torch.no_grad():
        for ours, *theirs in pairs:
            ours.weight.copy_(torch.cat([each.weight for each in theirs]))


def t5_modules(ours, theirs):
    yield ours.lm_head, theirs.lm_head
    for mine, other in ((ours.model.encoder, theirs.encoder), (ours.model.decoder, theirs.decoder)):
        yield from ((mine.embed_tokens, other.embed_tokens), (mine.layer_norm, other.final_layer_norm))
        for table, block in zip(mine.position_bias.tables, other.block, strict=False):
            yield table, block.layer[0].SelfAttention.relative_attention_bias
        for layer, block in zip(mine.layers, other.block, strict=True):
            *attentions, feed_forward = block.layer
            for name, sublayer in zip(("self_attn", "encoder_attn"), attentions, strict=False):
                a, b = getattr(layer, name), next(sublayer.children())
                yield from zip((a.q_proj, a.k_proj, a.v_proj, a.out_proj), (b.q, b.k, b.v, b.o), strict=True)
                yield getattr(layer, f"{name}_layer_norm"), sublayer.layer_norm
            dense = feed_forward.DenseReluDense
            yield (layer.fc1, dense.wi_0, dense.wi_1) if ours.config.gated_ffn else (layer.fc1, dense.wi)
            yield from ((layer.fc2, dense.wo), (layer.final_layer_norm, feed_forward.layer_norm))


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", [T5Config, UMT5Config])
def test_equals_transformers_t5(family, attention):
    umt5 = family is UMT5Config
    config = family(
        vocab_size=41,
        d_model=24,
        d_kv=T5["head_dim"],
        d_ff=28,
        num_layers=3,
        num_decoder_layers=2,
        num_heads=4,
        relative_attention_num_buckets=T5["relative_attention_num_buckets"],
        relative_attention_max_distance=T5["relative_attention_max_distance"],
        feed_forward_proj="gated-gelu" if umt5 else "relu",
        tie_word_embeddings=not umt5,
        decoder_start_token_id=0,
        pad_token_id=1,
    )
    theirs = shake(AutoModelForSeq2SeqLM.from_config(config))
    changes = {"encoder_attention_heads": 4, "encoder_ffn_dim": 28, "attn_implementation": attention}
    if umt5:
        changes |= {"gated_ffn": True, "activation_function": "gelu_new"}
        changes |= {"share_relative_attention_bias": False, "scale_decoder_outputs": False}
    ours = small_model(**T5 | changes)
    copy_weights(t5_modules(ours, theirs))
    batch = random_batch(sources=(30, 3, 12), targets=(25, 6, 2))
    assert_close(ours(**batch).logits, theirs(**batch).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
def test_the_decoder_alone_equals_transformers_llama(attention):
    config = LlamaConfig(
        vocab_size=41,
        hidden_size=24,
        intermediate_size=28,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=MODERN["head_dim"],
        rms_norm_eps=1e-5,
        rope_parameters={"rope_type": "default", "rope_theta": MODERN["rope_theta"]},
    )
    theirs = shake(LlamaForCausalLM(config), size=0.3)
    alone = {"is_encoder_decoder": False, "add_cross_attention": False, "tie_word_embeddings": False}
    ours = small_model(
        CrossDecForCausalLM, **MODERN, **alone, scale_embedding=False, attn_implementation=attention
    )
    mine, other = ours.model.decoder, theirs.model
    pairs = [
        (ours.lm_head, theirs.lm_head),
        (mine.embed_tokens, other.embed_tokens),
        (mine.layer_norm, other.norm),
    ]
    for a, b in zip(mine.layers, other.layers, strict=True):
        pairs += [(getattr(a.self_attn, f"{n}_proj"), getattr(b.self_attn, f"{n}_proj")) for n in "qkv"]
        pairs += [(a.self_attn.out_proj, b.self_attn.o_proj), (a.self_attn_layer_norm, b.input_layernorm)]
        pairs += [(a.fc1, b.mlp.gate_proj, b.mlp.up_proj), (a.fc2, b.mlp.down_proj)]
        pairs += [(a.final_layer_norm, b.post_attention_layernorm)]
    copy_weights(pairs)
    ids = random_ids([20, 20])
    assert ours.num_parameters() == theirs.num_parameters()
    assert_close(ours(ids).logits, theirs(ids).logits, atol=1e-4, rtol=1e-4)


def test_layerdrop_skips_layers_at_its_rate_and_only_in_training():
    model, batch = small_model(encoder_layerdrop=0.25, decoder_layerdrop=0.75), random_batch((2,), (2,))
    assert torch.equal(model(**batch).logits, small_model()(**batch).logits)
    outputs = [model.train()(**batch, output_hidden_states=True) for _ in range(60)]
    for side, layers, kept in (("encoder", 3, 0.75), ("decoder", 2, 0.25)):
        ran = sum(len(output[f"{side}_hidden_states"]) - 1 for output in outputs)
        assert ran / (60 * layers) == pytest.approx(kept, abs=0.12)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("tied", [False, True])
def test_each_tie_survives_saving_and_resizing(tied, shared, tmp_path):
    model, batch = (
        small_model(tie_word_embeddings=tied, share_encoder_decoder_embeddings=shared),
        random_batch(),
    )
    expected = model(**batch).logits
    model.resize_token_embeddings(45, pad_to_multiple_of=8, mean_resizing=False)
    model.save_pretrained(tmp_path)
    loaded, report = AutoModelForSeq2SeqLM.from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    for each in (model, loaded):
        source, target = (stack.embed_tokens.weight for stack in each.stacks())
        assert (target is each.lm_head.weight, source is target) == (tied, shared)
        assert len(source) == len(target) == each.config.vocab_size == 48
        assert_close(each(**batch).logits[..., :41], expected)


def test_the_target_can_have_a_vocabulary_of_its_own(tmp_path):
    small_model(decoder_vocab_size=60).save_pretrained(tmp_path)
    model, source = AutoModelForSeq2SeqLM.from_pretrained(tmp_path), random_ids([4])
    model.resize_token_embeddings(50, mean_resizing=False)
    assert (model.config.vocab_size, len(model.get_input_embeddings().weight)) == (50, 50)
    assert model.lm_head.weight is model.get_decoder().embed_tokens.weight
    assert model(source, labels=torch.tensor([[59, 59]])).logits.shape == (1, 2, 60)
    options = {"num_beams": 2, "max_length": 5, "forced_bos_token_id": 59}
    assert torch.equal(
        model.generate(source, **options), model.generate(source, fast_search=False, **options)
    )
    with pytest.raises(ValueError, match=r"encoder's input_ids hold 59.*vocab_size=50"):
        model(torch.tensor([[59]]), labels=source)


def test_only_a_model_that_uses_a_new_field_is_saved_as_version_2():
    plain = json.loads(small_config().to_json_string())
    assert plain["format_version"] == 1
    first = Path(__file__).parents[1] / "stored" / "version-1" / "checkpoint-100" / "config.json"
    assert plain.keys() <= json.loads(first.read_text()).keys()
    for name, value in {**MODERN, **T5, "source_prefixes": [["en", "fr", "To French: "]]}.items():
        late = small_config()
        setattr(late, name, value)
        new = name not in ("normalize_before", "scale_embedding", "activation_function")
        for config in (late, small_config(**{name: value})):
            saved = json.loads(config.to_json_string())
            assert saved["format_version"] == 1 + new
            assert getattr(CrossDecConfig.from_dict(saved), name) == value
