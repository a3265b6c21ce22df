import functools
import math
import re

import pytest
import torch
from explained_models import SOURCE, TARGET, VARIANTS, loaded, shared_tokenizer
from hypothesis import given
from hypothesis import strategies as st
from originals import ENGLISH, FRENCH, KINDS, original_model, save_original
from torch.nn import functional as F
from torch.testing import assert_close
from transformers import AutoModelForSeq2SeqLM, ByT5Tokenizer

from crossdec import Translator, convert, trace
from crossdec.direction import Direction
from crossdec.explain.tokens import Spelling
from crossdec.storage.loading import load_model
from crossdec.translation import retries


def check_residual(stages, before, norm, config):
    assert_close(stages.input, before)
    if config.normalize_before:
        assert_close(stages.x, norm(before))
        assert_close(stages.output, before + stages.update)
    else:
        assert_close(stages.x, before)
        assert_close(stages.output, norm(before + stages.update))
    return stages.output


def rotated(x, theta):
    """Rotary positions as the multiplication of complex numbers."""
    real, imaginary = x.chunk(2, dim=-1)
    angles = torch.arange(len(x))[:, None] / theta ** (torch.arange(real.shape[1]) / real.shape[1])
    turned = torch.complex(real, imaginary) * torch.exp(1j * angles)
    return torch.cat([turned.real, turned.imag], dim=-1)


def check_attention(stages, module, attended, causal):
    config, size = module.config, module.q_proj.out_features // module.heads
    positions = config.position_embedding_type if attended is stages.x else None
    for head in range(module.heads):
        shared = head * module.k_proj.out_features // module.q_proj.out_features
        query = module.q_proj(stages.x).split(size, dim=-1)[head]
        key, value = (each(attended).split(size, dim=-1)[shared] for each in (module.k_proj, module.v_proj))
        if positions == "rotary":
            query, key = rotated(query, config.rope_theta), rotated(key, config.rope_theta)
        assert_close((stages.query[head], stages.key[head], stages.value[head]), (query, key, value))
    assert_close(stages.scores, stages.query @ stages.key.mT)
    assert_close(stages.scaled, stages.scores / (math.sqrt(size) if config.scale_attention else 1))
    assert (stages.bias is not None) == (positions == "relative")
    mask = torch.full_like(stages.scaled, -math.inf if causal else 0).triu(1)
    assert_close(stages.masked, stages.scaled + mask + (0 if stages.bias is None else stages.bias))
    assert_close(stages.weights, stages.masked.softmax(dim=-1))
    assert_close(stages.z, stages.weights @ stages.value)
    assert_close(stages.update, module.out_proj(torch.cat(list(stages.z), dim=-1)))


def check_stack(traced, stack, source=None):
    config = stack.config
    scale = math.sqrt(config.d_model) if config.scale_embedding else 1
    assert_close(traced.embeddings, stack.embed_tokens.weight[traced.ids] * scale)
    assert_close(
        traced.positions, stack.embed_positions(torch.arange(len(traced.ids)) + config.position_offset)
    )
    assert_close(traced.x, stack.layernorm_embedding(traced.embeddings + traced.positions))
    x = traced.x
    for stages, layer in zip(traced.layers, stack.layers, strict=True):
        own, cross, feed = stages.self_attention, stages.cross_attention, stages.feed_forward
        check_attention(own, layer.self_attn, own.x, causal=source is not None)
        x = check_residual(own, x, layer.self_attn_layer_norm, config)
        assert (cross is None) == (source is None)
        if source is not None:
            check_attention(cross, layer.encoder_attn, source, causal=False)
            x = check_residual(cross, x, layer.encoder_attn_layer_norm, config)
        activated, gate = layer.fc1(feed.x).chunk(2, dim=-1) if config.gated_ffn else (layer.fc1(feed.x), 1)
        assert_close(feed.hidden, getattr(F, config.activation_function)(activated) * gate)
        assert_close(feed.update, layer.fc2(feed.hidden))
        x = check_residual(feed, x, layer.final_layer_norm, config)
    assert_close(traced.output, stack.layer_norm(x))


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_each_stage_follows_from_the_one_before_down_to_the_models_logits(variant):
    model, tokenizer = (arguments := loaded(variant)).values()
    if variant == "paper":  # one module that both stacks call
        model.model.encoder.embed_tokens = model.model.decoder.embed_tokens
    traced = trace(SOURCE, target=TARGET, **arguments)
    check_stack(traced.encoder, model.model.encoder)
    check_stack(traced.decoder, model.model.decoder, traced.encoder.output)
    scale = model.config.d_model**-0.5 if model.config.scale_decoder_outputs else 1
    assert_close(traced.logits, model.lm_head(traced.decoder.output * scale))

    batch = tokenizer([SOURCE], text_target=[TARGET], return_tensors="pt")
    expected = model(**batch)
    assert_close(traced.logits, expected.logits[0])
    assert_close(traced.losses.mean(), expected.loss)
    assert traced.labels == batch["labels"][0].tolist()
    assert traced.decoder.tokens == ["<sos>", " le", " chat", " va", " très", " bien"]
    for prediction, logits, loss in zip(traced.predictions, traced.logits, traced.losses, strict=True):
        order = logits.argsort(descending=True).tolist()
        assert [choice.id for choice in prediction.likeliest] == order[:6]
        assert order[prediction.rank - 1] == prediction.label.id
        assert prediction.label.log_probability == pytest.approx(-loss.item())


@pytest.mark.parametrize("kind", KINDS)
def test_other_families_are_traced_as_they_translate_and_score(kind, tmp_path, monkeypatch):
    source, target = f"{ENGLISH[1]}.", f"{FRENCH[1]}."  # `Translator` would add the full stops
    folder = save_original(kind, tmp_path)
    languages = {"source_lang": "en", "target_lang": "fr"}
    model, tokenizer = load_model(folder)
    translator = Translator(folder, engine="torch", threads=1, **languages)
    monkeypatch.setattr(retries, "RETRIES", [])  # a random model's nonsense would change what it reads
    traced = trace(source, model=folder, target=target, engine="torch", **languages)

    assert [traced.translation] == translator.translate([source])
    assert -traced.losses[traced.search.forced :].sum().item() == pytest.approx(
        translator.score([source], [target])[0], abs=1e-3
    )
    direction = Direction(model.config, traced.source_lang, traced.target_lang)
    written = traced.search.finished[0].ids
    limit = min(3 * len(traced.encoder.ids) + 5, model.config.max_position_embeddings - 3)
    expected = model.generate(
        torch.tensor(direction.encode_sources(tokenizer, [source])),
        num_beams=4,
        beam_threshold=1.5,
        max_new_tokens=limit + traced.search.forced,
        forced_eos_token_id=None,
        **direction.generate_options(),
    )
    assert [traced.decoder.ids[0], *written] == expected[0].tolist()
    assert f" {source}" in "".join(traced.encoder.tokens)
    assert f" {target}" in "".join(traced.decoder.tokens)
    if kind != "opus":
        assert f"<{KINDS[kind][2]}>" in traced.encoder.tokens + traced.decoder.tokens


@torch.no_grad()
def check_against_original(traced, original):
    original.set_attn_implementation("eager")
    expected = original(
        input_ids=torch.tensor([traced.encoder.ids]),
        decoder_input_ids=torch.tensor([traced.decoder.ids]),
        output_attentions=True,
    )
    for layers, name, weights in (
        (traced.encoder.layers, "self_attention", expected.encoder_attentions),
        (traced.decoder.layers, "self_attention", expected.decoder_attentions),
        (traced.decoder.layers, "cross_attention", expected.cross_attentions),
    ):
        found = torch.stack([getattr(layer, name).weights for layer in layers])
        assert_close(found, torch.cat(weights), atol=1e-4, rtol=0)
    assert_close(traced.logits, expected.logits[0], atol=1e-3, rtol=0)


def test_a_converted_bart_has_the_originals_attention_and_logits():
    tokenizer = shared_tokenizer()
    original = original_model("bart", vocab_size=len(tokenizer))
    traced = trace(SOURCE, target=TARGET, model=convert(original), tokenizer=tokenizer)
    check_against_original(traced, original)


@pytest.mark.heavy
def test_t5_small_has_the_originals_attention_and_logits():
    name = "google-t5/t5-small"
    traced = trace("The bridge is closed.", model=name, source_lang="en", target_lang="fr", device="cpu")
    assert "".join(traced.encoder.tokens) == " translate English to French: The bridge is closed.</s>"
    assert traced.translation == "Le pont est fermé."
    question = trace("Who is Paul?", model=name, source_lang="en", target_lang="fr", engine="torch")
    assert question.translation == question.search.finished[0].text == "Qui est Paul ?"
    check_against_original(traced, AutoModelForSeq2SeqLM.from_pretrained(name))


def test_a_model_in_training_is_traced_without_dropout_or_layerdrop_and_left_as_it_was():
    arguments = loaded(dropout=0.5, encoder_layerdrop=0.9, decoder_layerdrop=0.9)
    expected = trace(SOURCE, **arguments)
    model = arguments["model"].train()
    model.model.encoder.eval()
    assert torch.equal(trace(SOURCE, **arguments).logits, expected.logits)
    assert model.training and model.model.decoder.dropout.training and not model.model.encoder.training
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_threads_hold_for_the_trace_alone():
    arguments, before, seen = loaded(), torch.get_num_threads(), []
    arguments["model"].register_forward_hook(lambda *_: seen.append(torch.get_num_threads()))
    trace(SOURCE, threads=before + 1, beams=1, **arguments)
    assert seen[-1] == max(seen) == before + 1 and torch.get_num_threads() == before


def test_a_bfloat16_model_is_traced_in_float32_tensors():
    arguments = loaded()
    expected = trace(SOURCE, target=TARGET, **arguments)
    arguments["model"].bfloat16()
    assert_close(trace(SOURCE, target=TARGET, **arguments).logits, expected.logits, atol=0.1, rtol=0.1)


def test_tokens_are_spelled_as_text():
    tokenizer = shared_tokenizer()
    spell = Spelling(tokenizer, {"fr": 19})
    ids = tokenizer("très\t日")["input_ids"]
    assert "".join(spell(ids)) == r" très\t日[1/3]日[2/3]日[3/3]<eos>"
    assert spell([19, 9999]) == ["<fr>", "<id 9999>"]
    ids = tuple(ids)
    assert spell.last(ids[:-3], [ids[:-2], ids]) == "日[1/3]"
    assert spell.last(ids[:-3], [ids[:-2]]) == "[0xE6]"
    assert spell.last(ids[:-1], []) == "日[3/3]"
    assert spell(tokenizer("\ufe0f")["input_ids"])[-2] == r"\ufe0f[3/3]"


def test_a_token_may_hold_the_end_of_one_character_and_the_start_of_the_next():
    spell = Spelling(shared_tokenizer(), {})
    spell._bytes = dict(enumerate([b"\xe6\x9d", b"\xb1\xe4", b"\xba\xac!"])).get
    assert spell(range(3)) == ["東[1-2/3]", "東[3/3]京[1/3]", "京[2-3/3]!"]


@functools.cache
def spelled_by(kind):
    tokenizer = ByT5Tokenizer() if kind == "byt5" else shared_tokenizer()
    return tokenizer, Spelling(tokenizer, {})


@given(st.sampled_from(["byt5", "bpe"]), st.text(st.sampled_from("aè ßж東京🙂?"), min_size=1))
def test_every_character_can_be_read_from_its_tokens(kind, text):
    tokenizer, spell = spelled_by(kind)
    spelled = "".join(spell(tokenizer(text, add_special_tokens=False)["input_ids"]))
    assert re.sub(r"\[1(-\d)?/\d]|.\[[2-4](-\d)?/\d]", "", spelled).split() == text.split()


def test_characters_that_the_tokenizer_lacks_are_reported(tmp_path):
    traced = trace(f"{ENGLISH[1]} 東🙂", model=save_original("opus", tmp_path), beams=1)
    assert traced.unknown == ["東", "🙂"] and "<unk>" not in traced.encoder.tokens
    assert trace("東🙂", beams=1, **loaded()).unknown == []


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"text": " "}, ValueError, "text is empty"),
        ({"text": [SOURCE]}, TypeError, "one string"),
        ({"text": "caf\udce9"}, ValueError, "UTF-8"),
        ({"text": "%s 12"}, ValueError, "no words for the model, and becomes '%s 12'"),
        ({"sentence": 2}, ValueError, "at most 1,"),
        ({"target": "le " * 40}, ValueError, "target has .* at most 32"),
        ({"target": ""}, ValueError, "target is empty"),
        ({"beams": 17}, ValueError, "at least 1 and at most 16"),
        ({"beam_threshold": -1}, ValueError, "at least 0"),
        ({"target_lang": "de"}, ValueError, "translates en→fr"),
        ({"tokenizer": None}, TypeError, "needs its tokenizer"),
        ({"model": ["starter"] * 2}, TypeError, "ensemble cannot be traced"),
        ({"model": torch.nn.Identity()}, TypeError, "is a Identity; give a folder"),
    ],
)
def test_bad_arguments_are_named(changes, error, words):
    with pytest.raises(error, match=words):
        trace(**{"text": SOURCE, **loaded(task="translation", language_pairs=[["en", "fr"]]), **changes})


def test_a_source_over_the_limit_is_refused():
    with pytest.raises(ValueError, match=r"text has \d+ tokens; .* at most 128"):
        trace("the " * 150, beams=1, **loaded(max_position_embeddings=512))


def test_a_broken_model_is_reported():
    arguments = loaded()
    arguments["model"].lm_head.bias.data.fill_(math.nan)
    with pytest.raises(ValueError, match="NaN"):
        trace(SOURCE, **arguments)
