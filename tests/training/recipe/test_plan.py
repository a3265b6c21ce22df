"""The options of `crossdec train`, and the plan that follows from them."""

import dataclasses
import math
from pathlib import Path

import pytest

from crossdec import CrossDecConfig, CrossDecError, CrossDecForConditionalGeneration
from crossdec.cli import build_parser
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.plan import PRESETS, Hardware, Planner, Shape, number_format

CPU = Hardware("cpu", 2, 1)
FIELDS = {field.name: field for field in dataclasses.fields(Options)}
NUMERIC = [
    name
    for name, field in FIELDS.items()
    if any(kind in str(field.type) for kind in ("int", "float")) and name != "augment"
]


def gpu(gigabytes=80, processes=1, teraflops=200):
    return Hardware("cuda", 8, processes, True, gigabytes * 1e9, teraflops * 1e12)


def parse(**options):
    return Options.from_keywords({"corpora": "c", "output": "o", **options})


def plan(pairs, hardware=CPU, **options):
    return Planner(parse(**options), hardware, 70 * pairs, "task" not in options).from_scratch()


def test_the_flags_and_the_keywords_are_the_same_options():
    flags = build_parser().parse_args(["train", "c", "--output", "o"])
    assert set(FIELDS) <= set(vars(flags))
    assert Options.from_flags(flags) == Options(corpora=["c"], output=Path("o"))
    assert set(Options.declared()["preset"].parse.words) == set(PRESETS)
    assert parse(pairs="en-de,pt-BR:en", minutes="5") == parse(
        pairs=[("en", "de"), ("pt-BR", "en")], minutes=5
    )


@pytest.mark.parametrize(
    "value", ["nan", "inf", "-1", "1e400", "9" * 30, "many", "", True, math.nan, 10**400]
)
def test_every_number_has_its_limits(value):
    assert {"minutes", "seed", "weights", "d_model"} <= set(NUMERIC)
    for name in NUMERIC:
        with pytest.raises(CrossDecError, match=f"`{name}`"):
            parse(**{name: value})


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="did you mean `minutes`"):
        parse(minuts=5)


def test_each_kind_of_augmentation_has_its_own_switch():
    default = plan(1_000_000).augment
    assert plan(1_000_000, augment="title=off,names=0.5").augment == default | {"title": 0, "names": 0.5}
    only = plan(1_000_000, augment="off,title=0.2").augment
    assert {kind: share for kind, share in only.items() if share} == {"title": 0.2}
    assert not any(plan(1_000_000, augment=False).augment.values())
    assert not any(plan(1_000_000, task="text2text").augment.values())
    with pytest.raises(CrossDecError, match="the kinds are names"):
        parse(augment="titles=0")


def test_a_longer_run_is_augmented_more():
    shares = [plan(1_000_000, max_steps=steps).augment for steps in (100, 2000, 50_000)]
    assert 0 == shares[0]["names"] < shares[1]["names"] < shares[2]["names"]
    assert shares[0]["placeholders"] == shares[2]["placeholders"] > 0


def test_the_shape_follows_the_corpus_and_the_budget():
    assert plan(2000).shape == plan(2000, gpu(), minutes=600).shape == PRESETS["tiny"]
    assert plan(200_000, gpu()).shape == PRESETS["small"]
    shapes = [plan(5_000_000, minutes=minutes).shape for minutes in (10, 600, 6000)]
    assert shapes[0].weights < shapes[1].weights < shapes[2].weights
    assert all(shape.encoder_layers >= 2 * shape.decoder_layers for shape in shapes)
    assert plan(2000).vocab_size < plan(30_000).vocab_size < plan(5_000_000).vocab_size


def test_a_smaller_corpus_is_regularised_more():
    small, medium, large = plan(2000), plan(20_000), plan(5_000_000)
    assert small.dropout > medium.dropout > large.dropout == 0
    assert small.weight_decay > medium.weight_decay >= large.weight_decay
    assert small.reverse_first > large.reverse_first == 0
    assert plan(2000, task="text2text").reverse_first == plan(2000, reverse_first=0.0).reverse_first == 0


def test_flags_override_the_plan():
    sized = {"ffn_dim": 512, "encoder_layers": 1, "decoder_layers": 1, "minutes": 600}
    assert [plan(5_000_000, d_model=width, **sized).shape.heads for width in (192, 512)] == [4, 8]
    chosen = plan(2000, preset="base", heads=2, dropout=0.0, vocab_size=999, learning_rate=0.1)
    assert (chosen.shape.d_model, chosen.shape.heads) == (512, 2)
    assert (chosen.dropout, chosen.vocab_size, chosen.learning_rate) == (0, 999, 0.1)


def test_a_gpu_gets_the_model_and_the_batches_that_it_can_hold():
    on_cpu, on_small, on_large = (plan(50_000_000, each, minutes=3000) for each in (CPU, gpu(2), gpu(80)))
    assert on_cpu.shape.weights < on_small.shape.weights < on_large.shape.weights
    assert on_cpu.batch_tokens <= on_small.batch_tokens < on_large.batch_tokens
    assert plan(50_000_000, gpu(80, 4), minutes=3000).batch_tokens == 4 * on_large.batch_tokens
    assert plan(2000, gpu()).batch_tokens <= 1024  # or an epoch would be a few updates
    with pytest.raises(CrossDecError, match="needs over 3 GB, and the device has 2"):
        plan(2000, gpu(2), preset="big")


def test_a_faster_gpu_gets_a_larger_model_in_the_same_time():
    slow, fast = (plan(50_000_000, gpu(teraflops=rate), minutes=20) for rate in (20, 800))
    assert slow.shape.weights < fast.shape.weights


def test_a_shape_counts_the_weights_of_its_layers():
    sides = {"ffn_dim": 24, "attention_heads": 2}
    fields = {f"{stack}_{name}": value for stack in ("encoder", "decoder") for name, value in sides.items()}
    config = CrossDecConfig(vocab_size=9, d_model=8, encoder_layers=3, decoder_layers=2, **fields)
    weights = CrossDecForConditionalGeneration(config).named_parameters()
    in_layers = sum(each.numel() for name, each in weights if each.ndim == 2 and ".layers." in name)
    assert Shape(8, 3, 2, 24, 2).weights == in_layers


def test_a_cpu_takes_bfloat16_only_where_it_is_faster():
    def chosen(has_it, width, **options):
        shape = dataclasses.replace(PRESETS["tiny"], d_model=width)
        return number_format(parse(**options), shape, Hardware("cpu", 2, 1, has_it))

    assert chosen(True, 128) == "bfloat16"
    assert chosen(False, 128) == chosen(True, 64) == chosen(True, 128, dtype="float32") == "float32"
