"""The model against independent references, and against itself run another way."""

import math
from unittest import mock

import numpy as np
import pytest
import torch
from models import MODERN, T5, random_batch, random_ids, small_config, small_model
from torch import nn
from torch.testing import assert_close

from crossdec import CrossDecConfig, CrossDecForCausalLM, CrossDecForConditionalGeneration, CrossDecModel
from crossdec.embeddings import sinusoids

VARIANTS = {
    "paper": {},
    "pre-norm": {"normalize_before": True, "sinusoid_layout": "halves"},
    "learned": {"position_embedding_type": "learned", "position_offset": 2, "normalize_embedding": True},
    "untied": {"tie_word_embeddings": False, "output_bias": True, "activation_function": "gelu"},
    "t5": T5,
    "modern": MODERN,
}


@pytest.fixture(params=VARIANTS)
def model(request):
    return small_model(**VARIANTS[request.param])


def paper_positions(length, d_model):
    angle = lambda pos, j: pos / 10000 ** ((j - j % 2) / d_model)  # noqa: E731
    rows = [
        [(math.cos if j % 2 else math.sin)(angle(pos, j)) for j in range(d_model)] for pos in range(length)
    ]
    return torch.tensor(rows)


def test_the_default_config_is_the_papers_base_model():
    config = CrossDecConfig()
    assert (config.encoder_layers, config.decoder_layers, config.d_model) == (6, 6, 512)
    assert (config.decoder_attention_heads, config.decoder_ffn_dim, config.dropout) == (8, 2048, 0.1)
    assert (config.decoder_start_token_id, config.pad_token_id, config.eos_token_id) == (0, 1, 2)
    with torch.device("meta"):
        ours, theirs = CrossDecForConditionalGeneration(config), nn.Transformer(batch_first=True)
    top_norms = 4 * 512  # torch adds a norm to each stack, and the paper does not
    assert ours.num_parameters() == sum(p.numel() for p in theirs.parameters()) - top_norms + 37000 * 512


def as_torch_layer(ours, theirs):
    attentions = [(ours.self_attn, theirs.self_attn)]
    norms = [ours.self_attn_layer_norm, ours.final_layer_norm]
    if hasattr(ours, "encoder_attn"):
        attentions.append((ours.encoder_attn, theirs.multihead_attn))
        norms.insert(1, ours.encoder_attn_layer_norm)
    for mine, other in attentions:
        projections = (mine.q_proj, mine.k_proj, mine.v_proj)
        other.in_proj_weight.data = torch.cat([p.weight for p in projections])
        other.in_proj_bias.data = torch.cat([p.bias for p in projections])
        other.out_proj.load_state_dict(mine.out_proj.state_dict())
    for number, norm in enumerate(norms, 1):
        getattr(theirs, f"norm{number}").load_state_dict(norm.state_dict())
    theirs.linear1.load_state_dict(ours.fc1.state_dict())
    theirs.linear2.load_state_dict(ours.fc2.state_dict())


@pytest.mark.filterwarnings("ignore:enable_nested_tensor")
@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("pre_norm", [False, True])
def test_equals_torch_transformer(pre_norm, attention):
    model = small_model(
        CrossDecModel,
        normalize_before=pre_norm,
        encoder_attention_heads=4,
        encoder_ffn_dim=28,
        attn_implementation=attention,
    )
    reference = nn.Transformer(24, 4, 3, 2, 28, dropout=0, batch_first=True, norm_first=pre_norm)
    for ours, theirs in ((model.encoder, reference.encoder), (model.decoder, reference.decoder)):
        theirs.norm = ours.layer_norm
        for layers in zip(ours.layers, theirs.layers, strict=True):
            as_torch_layer(*layers)

    source, target = random_ids([7, 3, 5]), random_ids([6, 6, 6], seed=1)
    embed = lambda ids: model.decoder.embed_tokens.weight[ids] * 24**0.5 + paper_positions(ids.shape[1], 24)  # noqa: E731
    expected = reference(
        embed(source),
        embed(target),
        tgt_mask=nn.Transformer.generate_square_subsequent_mask(6),
        src_key_padding_mask=source == 1,
        memory_key_padding_mask=source == 1,
    )
    actual = model(source, source != 1, target).last_hidden_state
    assert_close(actual, expected, atol=1e-5, rtol=0)


def test_masked_attention_equals_the_formula_in_numpy():
    model = small_model()
    target = random_ids([5])
    output = model(
        random_ids([4]), decoder_input_ids=target, output_hidden_states=True, output_attentions=True
    )
    attention = model.model.decoder.layers[0].self_attn
    x = output.decoder_hidden_states[0][0].detach().numpy()

    def project(linear, rows, inputs=x):
        return inputs @ linear.weight.detach().numpy()[rows].T + linear.bias.detach().numpy()[rows]

    heads = []
    for head in range(4):
        q, k, v = (
            project(p, slice(6 * head, 6 * head + 6))
            for p in (attention.q_proj, attention.k_proj, attention.v_proj)
        )
        scores = q @ k.T / np.sqrt(6)
        scores[np.triu_indices(5, 1)] = -np.inf
        weights = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
        np.testing.assert_allclose(output.decoder_attentions[0][0, head].detach(), weights, atol=1e-5)
        heads.append(weights @ v)
    m = project(attention.out_proj, slice(None), np.concatenate(heads, axis=1))
    actual = attention(torch.from_numpy(x)[None], torch.ones(5, 5).tril().bool())[0]
    np.testing.assert_allclose(actual.detach(), m, atol=1e-5)


@pytest.mark.parametrize("d_model", [8, 9])
def test_sinusoids_follow_the_paper(d_model):
    paper, cpu = paper_positions(900, d_model), torch.device("cpu")
    assert_close(sinusoids(900, d_model, "interleaved", cpu), paper)
    assert_close(sinusoids(900, d_model, "halves", cpu), torch.cat([paper[:, ::2], paper[:, 1::2]], dim=1))


def test_a_later_target_token_changes_no_earlier_logit(model):
    source, target = random_ids([5]), random_ids([6], seed=1)
    before = model(source, decoder_input_ids=target).logits
    for position in range(1, 6):
        changed = target.clone()
        changed[0, position] = 2
        after = model(source, decoder_input_ids=changed).logits
        assert torch.equal(after[:, :position], before[:, :position])
        assert not torch.allclose(after[:, position], before[:, position])


def test_an_unpadded_source_is_not_read_causally(model):
    encoder, source = model.get_encoder(), random_ids([5])
    embedded = model.get_input_embeddings()(source).detach().requires_grad_()  # so no mask is inferred
    encoded = encoder(inputs_embeds=embedded).last_hidden_state
    assert torch.autograd.grad(encoded[0, 0, 0], embedded)[0][0, -1].abs().sum() > 0
    encoded = encoded.detach().requires_grad_()
    logits = model(encoder_outputs=(encoded,), decoder_input_ids=random_ids([5])).logits
    assert torch.autograd.grad(logits[0, 0, 0], encoded)[0][0, -1].abs().sum() > 0


def test_every_decoder_layer_reads_the_encoders_output(model):
    seen = []
    for layer in model.model.decoder.layers:
        layer.encoder_attn.k_proj.register_forward_pre_hook(lambda _, args: seen.append(args[0]))
    output = model(**random_batch())
    output.loss.backward()
    assert len(seen) == 2
    assert all(source is output.encoder_last_hidden_state for source in seen)
    assert all(layer.encoder_attn.v_proj.weight.grad.abs().sum() > 0 for layer in model.model.decoder.layers)


@pytest.mark.heavy
@pytest.mark.parametrize("argument", ["cache", "past_key_values"])
@pytest.mark.parametrize("chunks", [[1] * 6, [2, 3, 1]])
def test_cached_steps_equal_the_teacher_forced_pass(model, argument, chunks):
    source, target = random_ids([7, 3]), random_ids([6, 6], seed=1)
    cache, steps = None, []
    for tokens in target.split(chunks, dim=1):
        output = model(source, decoder_input_ids=tokens, use_cache=True, **{argument: cache})
        cache = output.cache
        steps.append(output.logits)
    assert_close(torch.cat(steps, dim=1), model(source, decoder_input_ids=target).logits)


@pytest.mark.parametrize("with_mask", [True, False])
def test_a_padded_batch_equals_its_sentences_alone(model, with_mask):
    batch = random_batch()
    if not with_mask:
        del batch["attention_mask"]
    together = model(**batch).logits
    for row, (source, labels) in enumerate(zip(batch["input_ids"], batch["labels"], strict=True)):
        alone = model(source[source != 1][None], labels=labels[labels != -100][None]).logits[0]
        assert_close(together[row, : len(alone)], alone)


def test_left_padding_changes_nothing(model):
    source, target = random_ids([4]), random_ids([3], seed=1)
    left = lambda ids: nn.functional.pad(ids, (2, 0), value=1)  # noqa: E731
    padded = model(left(source), decoder_input_ids=left(target), decoder_attention_mask=left(target) != 1)
    assert_close(padded.logits[:, 2:], model(source, decoder_input_ids=target).logits)


def test_a_mask_that_is_only_causal_is_not_given_to_the_kernel(monkeypatch):
    """With a mask, SDPA never chooses flash attention."""
    model, batch, kernel, causal = (
        small_model(),
        random_batch(),
        nn.functional.scaled_dot_product_attention,
        [],
    )

    def noting(query, key, value, mask, *others, **options):
        causal.append(mask is None and options["is_causal"])
        return kernel(query, key, value, mask, *others, **options)

    with_mask = model(**batch, decoder_attention_mask=torch.ones_like(batch["labels"])).logits
    monkeypatch.setattr(nn.functional, "scaled_dot_product_attention", noting)
    assert_close(model(**batch).logits, with_mask)
    assert sum(causal) == model.config.decoder_layers


@pytest.mark.parametrize(("sources", "is_padded"), [([6, 6], False), ([6, 4], True)])
def test_the_kernel_gets_a_mask_only_if_a_source_is_padded(monkeypatch, sources, is_padded):
    model, batch = small_model(), random_batch(sources=sources, targets=[5, 3])
    kernel = mock.Mock(wraps=nn.functional.scaled_dot_product_attention)
    monkeypatch.setattr(nn.functional, "scaled_dot_product_attention", kernel)
    assert_close(model(**batch).logits, model(**batch, output_attentions=True).logits)
    masks = sum(call.args[3] is not None for call in kernel.call_args_list)
    assert masks == (model.config.encoder_layers + model.config.decoder_layers if is_padded else 0)
    kernel.reset_mock()
    model.generate(batch["input_ids"], num_beams=1, max_length=4)
    assert any(call.args[3] is not None for call in kernel.call_args_list) == is_padded


def test_eager_equals_sdpa_and_both_return_attentions(model):
    batch = random_batch()
    assert model.config._attn_implementation == "sdpa"
    fused, recorded = model(**batch), model(**batch, output_attentions=True, output_hidden_states=True)
    model.set_attn_implementation("eager")
    assert model.config._attn_implementation == "eager"
    assert_close(model(**batch).logits, fused.logits)

    assert [w.shape for w in recorded.encoder_attentions] == [(3, 2, 7, 7)] * 3
    assert [w.shape for w in recorded.decoder_attentions] == [(3, 4, 6, 6)] * 2
    assert [w.shape for w in recorded.cross_attentions] == [(3, 4, 6, 7)] * 2
    assert_close(recorded.cross_attentions[1][1, :, :, :3].sum(-1), torch.ones(4, 6))
    assert (len(recorded.encoder_hidden_states), len(recorded.decoder_hidden_states)) == (4, 3)
    scale = 24**-0.5 if model.config.scale_decoder_outputs else 1
    assert_close(model.lm_head(recorded.decoder_hidden_states[-1] * scale), fused.logits)


def test_the_loss_is_plain_cross_entropy_on_unshifted_labels(model):
    labels = torch.tensor([[7, 8, 9, 2], [5, 2, -100, -100]])
    shifted = torch.tensor([[0, 7, 8, 9], [0, 5, 2, 1]])
    source = random_ids([4, 4])
    log_probs = model(source, decoder_input_ids=shifted).logits.log_softmax(-1)
    picked = [log_probs[i, j, labels[i, j]] for i, j in (labels != -100).nonzero()]
    assert_close(model(source, labels=labels).loss, -sum(picked) / 6)
    assert_close(model(source, labels=labels, num_items_in_batch=12).loss, -sum(picked) / 12)
    assert_close(model(source, labels=labels, return_dict=False)[0], -sum(picked) / 6)


def test_embeddings_and_encoder_outputs_stand_in_for_ids(model):
    source, target = random_ids([5, 2]), random_ids([4, 4], seed=1)
    expected = model(source, decoder_input_ids=target).logits
    embedded = model(
        inputs_embeds=model.get_input_embeddings()(source),
        attention_mask=source != 1,
        decoder_inputs_embeds=model.get_decoder().embed_tokens(target),
    )
    assert_close(embedded.logits, expected)
    encoded = model.get_encoder()(source)
    for given in (encoded, encoded.to_tuple()):
        assert_close(model(None, source != 1, target, encoder_outputs=given).logits, expected)


def test_embeddings_are_tied_as_the_config_says(model):
    tables = (model.lm_head, model.get_encoder().embed_tokens, model.get_decoder().embed_tokens)
    assert len({id(table.weight) for table in tables}) == (1 if model.config.tie_word_embeddings else 3)


@pytest.mark.heavy
@pytest.mark.parametrize("size", [50, 30])
def test_resizing_the_vocabulary_keeps_the_old_logits(model, size, tmp_path):
    source = random_ids([5], vocab_size=30)
    before = model(source, labels=source).logits
    model.resize_token_embeddings(size)
    model.save_pretrained(tmp_path)
    model = type(model).from_pretrained(tmp_path)
    assert_close(model(source, labels=source).logits[..., :30], before[..., :30])
    last = torch.full((1, 2), size - 1)
    assert model(last, labels=last).logits.shape == (1, 2, size)


@pytest.mark.heavy
def test_resizing_the_positions_keeps_the_old_logits(model, tmp_path):
    batch, long = random_batch(), random_ids([40])
    before = model(**batch).logits
    model.resize_position_embeddings(40)
    model.save_pretrained(tmp_path)
    model = type(model).from_pretrained(tmp_path)
    assert_close(model(**batch).logits, before)
    assert model(long, labels=long).loss.isfinite()
    model.resize_position_embeddings(8)
    assert model.generate(batch["input_ids"], min_length=8).shape == (3, 8)


@pytest.mark.heavy
@pytest.mark.parametrize("reentrant", [False, True])
def test_gradient_checkpointing_gives_the_same_gradients(model, reentrant):
    def gradients():
        model.zero_grad()
        model(**random_batch()).loss.backward()
        return [parameter.grad.clone() for parameter in model.parameters()]

    model.train()
    expected, calls = gradients(), []
    model.activation_checkpointing_enable({"use_reentrant": reentrant})
    model.model.decoder.layers[0].fc1.register_forward_hook(lambda *_: calls.append(1))
    assert_close(gradients(), expected)
    assert len(calls) == 2  # once forward, once again for the backward pass


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_precision_has_no_nan_even_on_a_row_of_padding(dtype, attention):
    model = small_model(attn_implementation=attention)
    batch = random_batch(sources=(7, 0, 5), targets=(4, 0, 2))
    batch["decoder_attention_mask"] = batch["labels"] != -100
    expected = model(**batch).loss
    output = model.to(dtype)(**batch)
    output.loss.backward()
    assert output.logits.isfinite().all()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert_close(output.loss, expected, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"d_model": 26}, "d_model=26 .* decoder_attention_heads=4"),
        ({"encoder_attention_heads": 5}, "d_model=24 .* encoder_attention_heads=5"),
        ({"eos_token_id": 41}, "eos_token_id=41 .* vocab_size=41"),
        ({"pad_token_id": -1}, "pad_token_id=-1"),
        ({"language_token_ids": {"fr": 99}}, "language_token_ids=99"),
        ({"decoder_layers": 0}, "decoder_layers=0"),
        ({"dropout": 1.5}, "dropout=1.5"),
        ({"activation_function": "rleu"}, "activation_function='rleu'"),
        ({"position_embedding_type": "alibi"}, "position_embedding_type='alibi' .* learned"),
        ({"decoder_key_value_heads": 3}, "decoder_attention_heads=4 .* decoder_key_value_heads=3"),
        ({"head_dim": 0}, "head_dim=0"),
        ({"head_dim": 5, "position_embedding_type": "rotary"}, "even head_dim"),
        ({"relative_attention_max_distance": 16}, "relative_attention_max_distance=16 .* above 16"),
        ({"encoder_layerdrop": 1}, "encoder_layerdrop=1"),
        ({"decoder_vocab_size": 50, "share_encoder_decoder_embeddings": True}, "decoder_vocab_size needs"),
        ({"alignment_heads": [[2, 0]]}, "layer 2, head 0"),
        ({"source_prefixes": [["en", "fr"]]}, "source_prefixes"),
        ({"language_pairs": ["en-fr"]}, "language_pairs"),
        ({"add_cross_attention": False}, "add_cross_attention"),
    ],
)
def test_an_impossible_config_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        small_config(**changes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_ids": random_ids([33])}, "encoder's input has 33 .* max_position_embeddings=32"),
        ({"labels": random_ids([33])}, "decoder's input has 33 .* max_position_embeddings=32"),
        ({"input_ids": torch.tensor([[3, 41]])}, "encoder's input_ids hold 41.* vocab_size=41"),
        ({"decoder_input_ids": torch.tensor([[0, -5]])}, "decoder's input_ids hold -5"),
        ({"labels": torch.tensor([[3, 77]])}, "labels hold 77.* vocab_size=41"),
        ({"attention_mask": torch.ones(1, 3)}, r"attention_mask has shape \(1, 3\), not \(1, 2\)"),
        ({"input_ids": None}, "input_ids or inputs_embeds"),
        ({"labels": None}, "decoder_input_ids or labels"),
    ],
)
def test_an_impossible_input_is_named(changes, message):
    with pytest.raises(ValueError, match=message):
        small_model()(**{"input_ids": random_ids([2]), "labels": random_ids([2]), **changes})


def test_a_decoder_without_cross_attention_refuses_an_encoder():
    model = small_model(CrossDecForCausalLM, is_encoder_decoder=False, add_cross_attention=False)
    assert not any("encoder_attn" in name for name in model.state_dict())
    with pytest.raises(ValueError, match="add_cross_attention=False"):
        model(random_ids([3]), encoder_hidden_states=torch.zeros(1, 2, 24))
