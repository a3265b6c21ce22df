"""`generate()` against a search written out here, and the decoder under other encoders."""

import pytest
import torch
from models import random_ids, shake, small_config, small_model
from torch.testing import assert_close
from transformers import (
    AutoModelForCausalLM,
    BertConfig,
    BertModel,
    EncoderDecoderModel,
    VisionEncoderDecoderModel,
    ViTConfig,
    ViTModel,
)

from crossdec import CrossDecForCausalLM

SOURCES = random_ids([7, 3, 5, 6, 2, 4])


def varied_model(**changes):
    """A random model whose sentences end at different lengths. A tied one would repeat its input."""
    model = small_model(tie_word_embeddings=False, output_bias=True, normalize_before=True, **changes)
    model.lm_head.bias.data[2] = -20
    steps = model.generate(SOURCES, max_length=12, output_logits=True, return_dict_in_generate=True).logits
    logits = torch.stack(steps)
    # Lift <eos> until it wins somewhere in half of the sentences.
    shortfall = (logits.max(-1).values - logits[..., 2]).min(0).values
    model.lm_head.bias.data[2] += shortfall.quantile(0.5)
    return model


def greedy(next_logits, start, length):
    tokens = list(start)
    while len(tokens) < length and tokens[-1] != 2:
        tokens.append(int(next_logits(torch.tensor([tokens]))[0, -1].argmax()))
    return tokens


def until_eos(row):
    row = row.tolist()
    return row[: row.index(2) + 1] if 2 in row else row


@pytest.mark.heavy
def test_greedy_equals_repeated_forward_passes():
    model = varied_model()
    expected = [
        greedy(
            lambda ids, source=source: model(source[source != 1][None], decoder_input_ids=ids).logits, [0], 32
        )
        for source in SOURCES
    ]
    assert len({len(tokens) for tokens in expected}) > 1
    # There is no mask and no length here: both must be supplied by the model.
    for options in ({}, {"use_cache": False}, {"cache_implementation": "static"}):
        assert [until_eos(row) for row in model.generate(SOURCES, **options)] == expected, options


def test_the_default_length_is_not_transformers_twenty():
    assert varied_model().generate(SOURCES, suppress_tokens=[2]).shape == (6, 32)
    assert varied_model().generate(SOURCES, suppress_tokens=[2], max_new_tokens=4).shape == (6, 5)


@pytest.mark.parametrize("pad", [0, 1])
def test_beam_scores_equal_rescoring(pad):
    model = varied_model(pad_token_id=pad, decoder_start_token_id=1 - pad)
    sources = random_ids([7, 3, 5], pad=pad)
    output = model.generate(
        sources, num_beams=4, num_return_sequences=3, output_scores=True, return_dict_in_generate=True
    )
    assert len({tuple(row.tolist()) for row in output.sequences[:3]}) == 3
    for index, (row, score) in enumerate(zip(output.sequences, output.sequences_scores, strict=True)):
        labels = torch.tensor([until_eos(row)[1:]])
        assert_close(-model(sources[None, index // 3], labels=labels).loss, score, atol=1e-4, rtol=0)


def test_sampling_follows_the_models_distribution():
    model, source = varied_model(), SOURCES[:1]
    torch.manual_seed(0)
    drawn = model.generate(source, do_sample=True, top_k=0, num_return_sequences=2000, max_new_tokens=1)
    expected = model(source, decoder_input_ids=torch.tensor([[0]])).logits[0, 0].softmax(-1)
    assert_close(drawn[:, 1].bincount(minlength=41) / 2000, expected, atol=0.04, rtol=0)


def test_a_target_prefix_is_continued():
    model, source = varied_model(), SOURCES[:1]
    expected = greedy(lambda ids: model(source, decoder_input_ids=ids).logits, [0, 9, 17], 32)
    for prefix in ([0, 9, 17], [9, 17]):
        assert model.generate(source, decoder_input_ids=torch.tensor([prefix]))[0].tolist() == expected


def test_a_streamer_gets_every_token():
    class Streamer(list):
        def put(self, tokens):
            self.extend(tokens.flatten().tolist())

        def end(self):
            self.append("end")

    streamer = Streamer()
    assert [*varied_model().generate(SOURCES[:1], streamer=streamer)[0].tolist(), "end"] == streamer


def test_the_language_model_generates_from_left_padded_prompts():
    model = shake(small_model(CrossDecForCausalLM, tie_word_embeddings=False), size=0.3)
    prompts = torch.tensor([[5, 6, 7, 8], [1, 1, 9, 10]])
    output = model.generate(prompts, attention_mask=prompts != 1, max_length=12)
    assert until_eos(output[0]) == greedy(lambda ids: model(ids).logits, [5, 6, 7, 8], 12)
    assert until_eos(output[1, 2:]) == greedy(lambda ids: model(ids).logits, [9, 10], 10)


def test_the_language_model_is_scored_on_the_next_token():
    model, ids = small_model(CrossDecForCausalLM), random_ids([6])
    output = model(ids, labels=ids)
    assert_close(output.loss, torch.nn.functional.cross_entropy(output.logits[0, :-1], ids[0, 1:]))
    assert repr(model).startswith("CrossDecForCausalLM(")


def test_the_decoder_of_a_whole_model_loads_alone(tmp_path):
    whole, target = small_model(), random_ids([4] * 6)
    whole.save_pretrained(tmp_path)
    decoder = AutoModelForCausalLM.from_pretrained(tmp_path)
    expected = whole(SOURCES, decoder_input_ids=target)
    actual = decoder(target, None, expected.encoder_last_hidden_state, SOURCES != 1)
    assert_close(actual.logits, expected.logits)


ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def over_bert(decoder):
    ids = random_ids([5, 3])
    encoder = BertModel(BertConfig(vocab_size=41, hidden_dropout_prob=0, **ENCODER))
    return EncoderDecoderModel(encoder=encoder, decoder=decoder), {
        "input_ids": ids,
        "attention_mask": ids != 1,
    }


def over_vit(decoder):
    encoder = ViTModel(ViTConfig(image_size=8, patch_size=4, **ENCODER))
    return VisionEncoderDecoderModel(encoder=encoder, decoder=decoder), {
        "pixel_values": torch.randn(2, 3, 8, 8)
    }


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("build", [over_bert, over_vit])
def test_the_decoder_learns_and_generates_over_another_encoder(build, tmp_path):
    torch.manual_seed(0)
    model, inputs = build(CrossDecForCausalLM(small_config()))
    for config in (model.config, model.generation_config):
        config.decoder_start_token_id, config.pad_token_id = 0, 1
    labels = torch.tensor([[7, 8, 9, 2], [10, 11, 12, 2]])
    optimizer = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(80):
        optimizer.zero_grad()
        model(**inputs, labels=labels).loss.backward()
        optimizer.step()
    model.save_pretrained(tmp_path)
    model = type(model).from_pretrained(tmp_path)
    for beams in (1, 3):
        assert model.generate(**inputs, num_beams=beams, max_length=8)[:, 1:].tolist() == labels.tolist()
