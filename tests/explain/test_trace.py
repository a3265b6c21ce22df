import math

import pytest
import torch
from explained_models import SOURCE, TARGET, VARIANTS, loaded, shared_tokenizer
from originals import ENGLISH, FRENCH, KINDS, save_original
from torch.nn import functional as F
from torch.testing import assert_close

from crossdec import Translator, trace
from crossdec.direction import Direction
from crossdec.explain.tokens import Spelling
from crossdec.storage.loading import load_model


def check_residual(stages, before, norm, config):
    assert_close(stages.input, before)
    if config.normalize_before:
        assert_close(stages.x, norm(before))
        assert_close(stages.output, before + stages.update)
    else:
        assert_close(stages.x, before)
        assert_close(stages.output, norm(before + stages.update))
    return stages.output


def check_attention(stages, module, looked_at, causal):
    size = module.q_proj.out_features // module.heads
    for head in range(module.heads):
        own = slice(head * size, (head + 1) * size)
        assert_close(stages.query[head], module.q_proj(stages.x)[:, own])
        assert_close(stages.key[head], module.k_proj(looked_at)[:, own])
        assert_close(stages.value[head], module.v_proj(looked_at)[:, own])
    assert_close(stages.scores, stages.query @ stages.key.mT)
    assert_close(stages.scaled, stages.scores / math.sqrt(size))
    assert_close(
        stages.masked, stages.scaled + torch.full_like(stages.scaled, -math.inf if causal else 0).triu(1)
    )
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
        assert_close(feed.hidden, getattr(F, config.activation_function)(layer.fc1(feed.x)))
        assert_close(feed.update, layer.fc2(feed.hidden))
        x = check_residual(feed, x, layer.final_layer_norm, config)
    assert_close(traced.output, stack.layer_norm(x))


@pytest.mark.parametrize("variant", VARIANTS)
@torch.no_grad()
def test_each_stage_follows_from_the_one_before_down_to_the_models_logits(variant):
    model, tokenizer = (given := loaded(variant)).values()
    if variant == "paper":  # one module that both stacks call
        model.model.encoder.embed_tokens = model.model.decoder.embed_tokens
    traced = trace(SOURCE, target=TARGET, **given)
    check_stack(traced.encoder, model.model.encoder)
    check_stack(traced.decoder, model.model.decoder, traced.encoder.output)
    assert_close(traced.logits, model.lm_head(traced.decoder.output))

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
def test_other_families_are_traced_as_they_translate_and_score(kind, tmp_path):
    folder = save_original(kind, tmp_path)
    languages = {"source_lang": "en", "target_lang": "fr"}
    model, tokenizer = load_model(folder)
    traced = trace(ENGLISH[1], model=folder, target=FRENCH[1], **languages)

    translator = Translator(folder, threads=1, **languages)
    assert -traced.losses[traced.search.forced :].sum().item() == pytest.approx(
        translator.score([ENGLISH[1]], [FRENCH[1]])[0], abs=1e-3
    )
    direction = Direction(model.config, traced.source_lang, traced.target_lang)
    written = traced.search.finished[0].ids
    expected = model.generate(
        torch.tensor(direction.encode_sources(tokenizer, [ENGLISH[1]])),
        num_beams=4,
        beam_threshold=1.5,
        max_new_tokens=3 * len(traced.encoder.ids) + 5 + traced.search.forced,
        forced_eos_token_id=None,
        **direction.generate_options(),
    )
    assert [traced.decoder.ids[0], *written] == expected[0].tolist()
    assert f" {ENGLISH[1]}" in "".join(traced.encoder.tokens)
    assert f" {FRENCH[1]}" in "".join(traced.decoder.tokens)
    if kind != "opus":
        assert f"<{KINDS[kind][2]}>" in traced.encoder.tokens + traced.decoder.tokens


def test_a_model_in_training_is_traced_without_dropout_and_left_as_it_was():
    given = loaded(dropout=0.5)
    expected = trace(SOURCE, **given)
    model = given["model"].train()
    model.model.encoder.eval()
    assert torch.equal(trace(SOURCE, **given).logits, expected.logits)
    assert model.training and model.model.decoder.dropout.training and not model.model.encoder.training
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_a_bfloat16_model_is_traced_in_float32_tensors():
    given = loaded()
    expected = trace(SOURCE, target=TARGET, **given)
    given["model"].bfloat16()
    assert_close(trace(SOURCE, target=TARGET, **given).logits, expected.logits, atol=0.1, rtol=0.1)


def test_tokens_are_spelled_as_text():
    tokenizer = shared_tokenizer()
    spell = Spelling(tokenizer, {"fr": 19})
    assert "".join(map(spell, tokenizer("très\t日")["input_ids"])) == r" très\t\xe6\x97\xa5<eos>"
    assert [spell(19), spell(9999)] == ["<fr>", "<id 9999>"]


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"text": " "}, ValueError, "text is empty"),
        ({"text": [SOURCE]}, TypeError, "one string"),
        ({"text": "caf\udce9"}, ValueError, "UTF-8"),
        ({"text": "the " * 40}, ValueError, "at most 32"),
        ({"target": "le " * 40}, ValueError, "target has .* at most 32"),
        ({"target": ""}, ValueError, "target is empty"),
        ({"beams": 17}, ValueError, "from 1 to 16"),
        ({"beam_threshold": -1}, ValueError, "at least 0"),
        ({"target_lang": "de"}, ValueError, "translates en→fr"),
        ({"tokenizer": None}, ValueError, "give its tokenizer"),
        ({"dtype": "float16"}, ValueError, "neither device nor dtype"),
        ({"model": torch.nn.Identity()}, TypeError, "cannot be traced"),
    ],
)
def test_bad_arguments_are_named(changes, error, words):
    with pytest.raises(error, match=words):
        trace(**{"text": SOURCE, **loaded(language_pairs=[["en", "fr"]]), **changes})


def test_a_broken_model_is_reported():
    given = loaded()
    given["model"].lm_head.bias.data.fill_(math.nan)
    with pytest.raises(ValueError, match="NaN"):
        trace(SOURCE, **given)
