"""Both engines against `generate()` on one sentence at a time."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from decoding_models import VARIANTS, ending_model
from engine_models import LIMITS, ROWS, TOKENIZER, ids_of, loaded, search
from hypothesis import given, settings
from models import MODERN, T5, small_model
from transformers import AutoTokenizer

from crossdec.direction import Direction
from crossdec.engines.ctranslate2_export import build_spec, export_ctranslate2, round_to_int8
from crossdec.engines.loaded_model import LoadedModel
from crossdec.storage.shortlist import Shortlist

pytestmark = pytest.mark.filterwarnings("ignore:Unfeasible length")

ENGINES = ["torch", "ctranslate2"]
SAVED = [
    {},
    {"length_penalty": 0.5, "min_length": 6},
    {"min_new_tokens": 4, "forced_bos_token_id": 6, "length_penalty": 2.0},
    {"no_repeat_ngram_size": 2, "suppress_tokens": [0, 1, *range(20, 30)]},
    {"bad_words_ids": [[2], [4], *([first, second] for first in range(3, 41) for second in range(5, 20))]},
    {"eos_token_id": [2, *range(4, 20)], "use_cache": False},
]
SHORTLIST = Shortlist(frozenset({0, 1, 3, 5, 8, 9, 12, 25, 33, 36}), frozenset({17, 30}))


def generated(model, beams=1, n_best=1, target=None):
    options = Direction.choose(model.config, None, target).generate_options()
    forced = int(options.get("forced_bos_token_id", model.generation_config.forced_bos_token_id) is not None)
    eos = torch.tensor(model.generation_config.eos_token_id)
    options.update(num_beams=beams, num_return_sequences=n_best, fast_search=False)
    texts, scores = [], []
    for row, limit in zip(ROWS, LIMITS, strict=True):
        output = model.generate(
            torch.tensor([row]),
            max_new_tokens=limit + forced,
            return_dict_in_generate=True,
            output_scores=True,
            **options,
        )
        rows = output.sequences[:, 1 + forced :]
        texts.append([ids[torch.isin(ids, eos).cumsum(0) == 0].tolist() for ids in rows])
        scores += output.sequences_scores.tolist() if beams > 1 else []
    return texts, scores


@pytest.fixture(scope="module")
def plain():
    return generated(ending_model())[0]


@pytest.mark.heavy
@pytest.mark.parametrize("saved", SAVED, ids=lambda saved: "-".join(saved))
def test_greedy_search_follows_the_saved_settings(saved, plain):
    model = ending_model()
    model.generation_config.update(**saved)
    expected, _ = generated(model)
    assert (expected != plain) == bool(saved)
    for name in ENGINES:
        assert ids_of(search(loaded(name, model), model)) == expected, name


@pytest.mark.heavy
@pytest.mark.parametrize("saved", [*SAVED, {"repetition_penalty": 1.5}], ids=lambda saved: "-".join(saved))
@pytest.mark.parametrize("hooked", [False, True])
def test_the_torch_engines_beams_equal_transformers(saved, hooked):
    model = ending_model()
    model.generation_config.update(**saved)
    if hooked:
        model.model.decoder.layers[0].fc2.register_forward_hook(lambda module, args, output: output / 2)
    texts, scores = generated(model, 3, 2)
    found = search(loaded("torch", model), model, 3, 2)
    assert ids_of(found) == texts
    assert [each.score for hypotheses in found for each in hypotheses] == pytest.approx(scores, abs=1e-4)


@pytest.mark.parametrize("beams", [1, 4])
@pytest.mark.parametrize("forced", [None, 6])
@pytest.mark.parametrize("name", ENGINES)
def test_scores_equal_rescoring(name, forced, beams):
    model = ending_model()
    model.generation_config.update(length_penalty=0.7, forced_bos_token_id=forced)
    found, tag = search(loaded(name, model), model, beams, min(beams, 2)), [forced] if forced else []
    for row, limit, hypotheses in zip(ROWS, LIMITS, found, strict=True):
        assert len(hypotheses) == min(beams, 2)
        assert hypotheses[0].score >= hypotheses[-1].score
        for each in hypotheses:
            assert len(each.ids) <= limit
            labels = torch.tensor([tag + each.ids + [2] * (len(each.ids) < limit)])
            steps = (
                model(torch.tensor([row]), labels=labels).logits.log_softmax(-1).gather(2, labels[..., None])
            )
            assert each.score == pytest.approx(
                steps[0, len(tag) :].sum().item() / labels.numel() ** 0.7, abs=1e-3
            )


@pytest.mark.heavy
@settings(max_examples=12)
@given(variant=VARIANTS)
def test_ctranslate2_runs_every_variant(variant):
    model = ending_model(**variant)
    assert ids_of(search(loaded("ctranslate2", model), model)) == ids_of(
        search(loaded("torch", model), model)
    )


@pytest.mark.heavy
@pytest.mark.parametrize(
    "variant",
    [
        T5,
        T5 | {"gated_ffn": True, "activation_function": "gelu_new", "share_relative_attention_bias": False},
        T5 | {"scale_attention": True, "normalize_before": False},
        MODERN,
        {"use_bias": False, "layer_norm_eps": 0.1, "encoder_key_value_heads": 1, "encoder_layerdrop": 0.5},
        {"gated_ffn": True, "head_dim": 10, "decoder_key_value_heads": 2, "norm_type": "rms_norm"},
        {"position_embedding_type": "rotary", "rope_theta": 50.0, "scale_decoder_outputs": True},
        {"decoder_vocab_size": 50, "share_encoder_decoder_embeddings": False},
    ],
)
def test_ctranslate2_runs_todays_architectures(variant):
    model = ending_model(**variant)
    ours, theirs = (loaded(name, model) for name in ENGINES)
    assert ids_of(search(theirs, model)) == generated(model)[0]
    pairs = ROWS, [[*row * 4, 2] for row in ROWS], Direction(model.config, None, None)
    expected = ours.score(*pairs)
    assert theirs.score(*pairs) == pytest.approx(expected, abs=0.01)
    assert loaded("ctranslate2", model, int8=True).score(*pairs) == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("name", ENGINES)
def test_renormalize_logits_shares_out_the_banned_tokens_probability(name):
    model = ending_model()
    model.generation_config.update(renormalize_logits=True, suppress_tokens=list(range(20, 30)))
    found = search(loaded(name, model), model, 3)
    model.generation_config.update(renormalize_logits=False, suppress_tokens=None)
    model.lm_head.bias.data[20:30] = -1e4
    expected = search(loaded(name, model), model, 3)
    assert ids_of(found) == ids_of(expected)
    assert [each.score for (each,) in found] == pytest.approx([each.score for (each,) in expected], abs=1e-4)


@pytest.mark.heavy
@pytest.mark.parametrize("position", ["first_target", "decoder_start"])
def test_the_language_tag_reaches_the_decoder(position):
    model = ending_model(language_token_ids={"fr": 5, "de": 6}, language_tag_position=position)
    expected = [generated(model, target=code)[0] for code in ("fr", "de")]
    assert expected[0] != expected[1]
    for name in ENGINES:
        engine = loaded(name, model)
        assert [ids_of(search(engine, model, target=code)) for code in ("fr", "de")] == expected, name


@pytest.mark.parametrize("name", ENGINES)
def test_a_translation_may_fill_every_position(name):
    model = ending_model()
    model.generation_config.update(suppress_tokens=[2], forced_bos_token_id=6)
    ((found,),) = loaded(name, model).search([[5] * 32], [99], Direction(model.config, None, None), beams=2)
    assert len(found.ids) == 31
    with pytest.raises(ValueError, match="max_position_embeddings=32"):
        loaded(name, model).search([[5] * 33], [9], Direction(model.config, None, None), beams=2)


@pytest.mark.parametrize("name", ENGINES)
def test_threads_can_share_an_engine(name):
    model = ending_model()
    engine = loaded(name, model, threads=3)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda beams: search(engine, model, beams), [1, 2, 3] * 2))
    for together, beams in zip(found, [1, 2, 3] * 2, strict=True):
        alone = search(engine, model, beams)
        assert ids_of(together) == ids_of(alone)
        # Threads may have different numbers of cores, and so round differently.
        assert [each.score for (each,) in together] == pytest.approx([each.score for (each,) in alone])


def test_the_torch_engine_runs_without_cudnn_attention_and_turns_it_back_on():
    model, seen = ending_model(), []
    model.model.encoder.register_forward_hook(lambda *_: seen.append(torch.backends.cuda.cudnn_sdp_enabled()))
    engine, pairs = loaded("torch", model), (ROWS, ROWS, Direction(model.config, None, None))
    search(engine, model), engine.score(*pairs), engine.attention(*pairs)
    assert seen == [False] * 3
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_the_threshold_reaches_the_search():
    model = ending_model()
    greedy, full = (ids_of(search(loaded("torch", model), model, beams)) for beams in (1, 4))
    assert ids_of(search(loaded("torch", model, beam_threshold=0), model, 4)) == greedy != full


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("saved", "named"),
    [
        ({}, []),
        ({"min_new_tokens": 4, "forced_bos_token_id": 16, "no_repeat_ngram_size": 2}, [16]),
        (
            {"eos_token_id": [2, 25], "suppress_tokens": [33, 34, 99], "bad_words_ids": [[12], [36, 8]]},
            [34],
        ),
    ],
)
@pytest.mark.parametrize(("name", "beams"), [("torch", 1), ("torch", 3), ("ctranslate2", 1)])
def test_a_shortlist_equals_a_model_that_can_write_nothing_else(name, beams, saved, named):
    model = ending_model()
    model.lm_head.bias.data[2] -= 5  # or every translation could be empty
    model.generation_config.update(**saved)
    sources, direction = [[5, 9, 30, 2], [9, 17, 2], [30, 2], [9, 18, 2]], Direction(model.config, None, None)

    def run(**options):
        found = loaded(name, model, **options).search(sources, [9] * 4, direction, beams=beams, n_best=beams)
        return ids_of(found), [each.score for hypotheses in found for each in hypotheses]

    (free, free_scores), (listed, scores) = run(), run(shortlist=SHORTLIST)
    allowed = {*SHORTLIST.always, 2, *named}
    model.lm_head.bias.data[[token for token in range(41) if token not in allowed]] = -1e4
    expected, expected_scores = run()
    # The list does not cover token 18, so the last source has the whole vocabulary.
    assert expected[:3] != free[:3]
    assert listed == expected[:3] + free[3:]
    assert scores == pytest.approx(expected_scores[:-beams] + free_scores[-beams:], abs=1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize("position", ["first_target", "decoder_start"])
def test_a_shortlist_keeps_the_language_tags(position):
    model = ending_model(language_token_ids={"fr": 36, "de": 37}, language_tag_position=position)
    unused = [token for token in range(4, 20) if not any(token in row for row in ROWS)]
    unused += [38, 39, 40]  # rows that the tokenizer has no token for
    model.lm_head.bias.data[unused] = -1e4
    listed = np.setdiff1d(np.arange(41), [*unused, 36, 37])
    expected = [generated(model, target=code)[0] for code in ("fr", "de")]
    for name in ENGINES:
        engine = loaded(name, model, shortlist=Shortlist(frozenset(listed.tolist()), frozenset()))
        assert [ids_of(search(engine, model, target=code)) for code in ("fr", "de")] == expected, name


@pytest.mark.parametrize(("extensions", "largest"), [(["X86_V4"], 64), (["AVX512_ICL"], 127)])
def test_int8_weights_take_the_eighth_bit_only_with_vnni(extensions, largest, monkeypatch):
    monkeypatch.setattr(np, "show_config", lambda mode: {"SIMD Extensions": {"found": extensions}})
    model, names = small_model(), list(map(str, range(41)))
    round_to_int8(spec := build_spec(model, names, names, None, []))
    assert np.abs(spec.decoder.layer[0].ffn.linear_0.weight).max() == largest


def test_int8_is_close_to_float32():
    model = small_model(encoder_layers=1, decoder_layers=1, normalize_before=True)
    # Weights that are all at their row's peak would overflow the sums of full 8-bit products.
    model.lm_head.weight.data = model.lm_head.weight.data.sign() / 5
    arguments = [[token, 9, 2] for token in range(3, 41)], [1] * 38, Direction(model.config, None, None)
    exact, rounded = (
        [each.score for (each,) in loaded("ctranslate2", model, int8=int8).search(*arguments, beams=1)]
        for int8 in (False, True)
    )
    assert rounded != exact
    assert rounded == pytest.approx(exact, abs=0.1)


@pytest.mark.heavy
def test_exports_are_cached_by_content(cache):
    model = ending_model(seed=123)
    loaded("ctranslate2", ending_model())
    before = set(cache.iterdir())
    loaded("ctranslate2", model)
    (folder,) = set(cache.iterdir()) - before
    written = (folder / "model.bin").stat().st_mtime_ns
    loaded("ctranslate2", ending_model(seed=123))
    assert (set(cache.iterdir()), (folder / "model.bin").stat().st_mtime_ns) == ({*before, folder}, written)

    (folder / "model.bin").write_bytes(b"")
    with pytest.raises(OSError, match=f"{folder.name}.*delete it"):
        loaded("ctranslate2", model)
    model.lm_head.bias.data[7] += 100
    assert ids_of(search(loaded("ctranslate2", model), model))[1] == [[7, 7, 7]]


def test_plain_ctranslate2_loads_an_export(tmp_path):
    ctranslate2 = pytest.importorskip("ctranslate2")
    model = ending_model(vocab_size=41)
    model.lm_head.bias.data[38:] -= 100
    export_ctranslate2(model, TOKENIZER, tmp_path)
    tokenizer, source = AutoTokenizer.from_pretrained(tmp_path), [5, 9, 30, 2]
    (result,) = ctranslate2.Translator(str(tmp_path)).translate_batch(
        [tokenizer.convert_ids_to_tokens(source)], beam_size=1, min_decoding_length=8, max_decoding_length=8
    )
    expected = model.generate(torch.tensor([source]), min_new_tokens=8, max_new_tokens=8)[0, 1:]
    assert tokenizer.convert_tokens_to_ids(result.hypotheses[0]) == expected.tolist()


@pytest.mark.parametrize(
    ("name", "options", "saved", "message"),
    [
        ("onnx", {}, {}, "one of torch, ctranslate2, auto, not onnx"),
        ("torch", {"int8": True}, {}, "`engine=ctranslate2`"),
        ("torch", {"beam_threshold": -1}, {}, "at least 0"),
        ("torch", {}, {"do_sample": True}, "do_sample=True"),
        ("ctranslate2", {"beam_threshold": 0.1}, {}, "prunes no beams"),
        ("ctranslate2", {}, {"repetition_penalty": 1.2}, "repetition_penalty=1.2"),
        ("ctranslate2", {}, {"begin_suppress_tokens": [2]}, "begin_suppress_tokens"),
        ("ctranslate2", {}, {"encoder_no_repeat_ngram_size": 2}, "encoder_no_repeat_ngram_size"),
    ],
)
def test_what_an_engine_cannot_do_is_refused_by_name(name, options, saved, message):
    model = ending_model()
    model.generation_config.update(**saved)
    with pytest.raises(ValueError, match=message):
        loaded(name, model, **options)


def test_models_that_ctranslate2_cannot_express_are_refused():
    with pytest.raises(ValueError, match="activation_function='mish'"):
        loaded("ctranslate2", ending_model(activation_function="mish"))
    from peft import LoraConfig, inject_adapter_in_model

    with pytest.raises(ValueError, match="merge the adapter"):
        loaded("ctranslate2", inject_adapter_in_model(LoraConfig(target_modules=["fc1"]), ending_model()))


def test_a_missing_ctranslate2_names_the_extra(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(ValueError, match=r"pip install .*ctranslate2"):
        LoadedModel(ending_model(), tokenizer=TOKENIZER, engine="ctranslate2")
    with pytest.raises(ValueError, match=r"pip install .*ctranslate2"):
        export_ctranslate2(ending_model(), TOKENIZER, tmp_path)


@pytest.mark.parametrize("name", ENGINES)
def test_weights_that_hold_nan_give_an_error_and_no_empty_text(name):
    model = ending_model()
    model.lm_head.weight.data[5] = torch.nan
    with pytest.raises(ValueError, match="NaN"):
        search(loaded(name, model), model, 2)
