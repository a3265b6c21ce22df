import itertools
from typing import get_args

import pytest
import torch
from explained_models import SOURCE, loaded, writing_bytes

from crossdec import trace
from crossdec.explain.beams import Fate, _replay
from crossdec.search import SearchOptions, Sentence

LIMIT = 29  # tokens that a text2text model with 32 positions may write


@pytest.mark.parametrize("beams", [1, 3])
def test_the_search_is_that_of_transformers(beams):
    given = loaded()
    traced = trace(SOURCE, beams=beams, beam_threshold=None, **given)
    expected = given["model"].generate(
        torch.tensor([traced.encoder.ids]),
        fast_search=False,
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=LIMIT,
        return_dict_in_generate=True,
        output_scores=True,
    )
    search = traced.search
    assert not search.finished[0].cut
    assert len(search.steps) == len(expected.scores)
    for finished, ids in zip(search.finished, expected.sequences.tolist(), strict=True):
        assert finished.ids == ids[1 : ids.index(2) + 1]
    if beams > 1:
        assert [each.score for each in search.finished] == pytest.approx(
            expected.sequences_scores.tolist(), abs=1e-4
        )
    for step, scores in zip(search.steps, expected.scores, strict=True):
        for beam, row in zip(step.beams, scores if beams > 1 else scores.log_softmax(dim=-1), strict=False):
            assert [choice.id for choice in beam.likeliest] == row.topk(6).indices.tolist()
            listed = [choice.log_probability for choice in beam.likeliest]
            assert listed == pytest.approx(row.topk(6).values.tolist(), abs=1e-4)
    assert traced.labels == search.finished[0].ids
    assert (
        search.finished[0].text == given["tokenizer"].decode(traced.labels, skip_special_tokens=True).strip()
    )


def test_a_translation_that_never_ends_is_marked_as_cut(caplog):
    given = loaded()
    given["model"].generation_config.update(suppress_tokens=[2], exponential_decay_length_penalty=None)
    traced = trace(SOURCE, **given)
    assert traced.search.finished[0].cut and "reached its length limit" in caplog.text
    assert len(traced.labels) == LIMIT


def test_a_token_has_one_name_and_a_completed_character_is_named_on_every_beam():
    search = trace(SOURCE, **writing_bytes()).search
    east, selector = ([f"{name}[{at}/3]" for at in (1, 2, 3)] for name in ("東", r"\ufe0f"))
    assert [each.tokens for each in search.finished] == [
        [*(east + selector) * 4, *east, "[0xEF]", "[0xB8]"],
        [*(selector + east) * 4, *selector, "[0xE6]", "[0x9D]"],
    ]
    names = {tuple(one.ids[: at + 1]): name for one in search.finished for at, name in enumerate(one.tokens)}
    for step in search.steps[1:]:
        for at, beam in enumerate(step.beams):
            assert beam.tokens == [names[tuple(beam.ids[: end + 1])] for end in range(len(beam.ids))]
            best = next(each.choice for each in step.candidates if each.beam == at)
            assert best.token == beam.likeliest[0].token == names[(*beam.ids, best.id)]


@pytest.mark.parametrize("beams", [1, 3])
def test_the_target_is_a_candidate_until_it_is_dropped_however_far_behind(beams):
    given = loaded()
    given["model"].generation_config.no_repeat_ngram_size = 0
    traced = trace(SOURCE, target="le chat va", beams=beams, **given)
    followed = [step.candidates[step.target] for step in traced.search.steps if step.target is not None]
    assert [each.choice.id for each in followed] == traced.labels[: len(followed)]
    totals = (-traced.losses.cumsum(0))[: len(followed)].tolist()
    assert [each.total for each in followed] == pytest.approx(totals, abs=1e-4)
    assert [each.fate == "kept" for each in followed] == [True] * (len(followed) - 1) + [False]
    assert len(traced.search.steps[len(followed) - 1].candidates) == (2 if beams == 1 else 7)


def test_every_fate_has_its_reason():
    seen, eos = set(), 0
    for seed, beams, threshold in itertools.product(range(20), (2, 4), (None, 1.0)):
        generator = torch.Generator().manual_seed(seed)
        sentence = Sentence(8, SearchOptions(frozenset({eos}), beams=beams, threshold=threshold))
        length = 0
        while not sentence.closed:
            scores = (1.5 * torch.randn(beams, 5, generator=generator)).log_softmax(dim=-1)
            length += 1
            rivals = [each.score * length for each in sentence.finished]
            step = _replay(sentence, scores, (), str, str)
            leader = max([step.candidates[0].total, *rivals])
            assert step.finished_total == pytest.approx(max(rivals, default=None))

            totals = [
                beam.total + score
                for beam, row in zip(step.beams, scores.tolist(), strict=False)
                for score in row
            ]
            assert [each.total for each in step.candidates] == pytest.approx(
                sorted(totals)[::-1][: 2 * beams], abs=1e-5
            )
            kept = []
            for rank, each in enumerate(step.candidates):
                ids, ends = (*step.beams[each.beam].ids, each.choice.id), each.choice.id == eos or length == 8
                behind = threshold is not None and each.total < leader - threshold
                holds = {
                    "kept": not ends and len(kept) < beams,
                    "finished": ends and ids in [one.tokens for one in sentence.finished],
                    "outranked": len(kept) == beams or (ends and rank >= beams),
                    "pruned": behind,
                    "outscored": sum(one.score >= each.total / length for one in sentence.finished) == beams,
                }
                assert holds[each.fate]
                seen.add(each.fate)
                kept += [ids] * (each.fate == "kept")
            assert kept == [one.tokens for one in sentence.running]
    assert seen == set(get_args(Fate))
