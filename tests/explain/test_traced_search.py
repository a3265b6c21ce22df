import itertools
from typing import get_args

import pytest
import torch
from explained_models import SOURCE, loaded

from crossdec import trace
from crossdec.explain.beams import Fate, _replay
from crossdec.search import SearchOptions, Sentence


@pytest.mark.parametrize("beams", [1, 3])
def test_the_search_is_that_of_transformers(beams):
    given = loaded()
    traced = trace(SOURCE, beams=beams, beam_threshold=None, **given)
    expected = given["model"].generate(
        torch.tensor([traced.encoder.ids]),
        fast_search=False,
        num_beams=beams,
        num_return_sequences=beams,
        max_new_tokens=3 * len(traced.encoder.ids) + 5,
        return_dict_in_generate=True,
        output_scores=True,
    )
    search = traced.search
    assert not search.cut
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
    assert traced.translation == given["tokenizer"].decode(traced.labels, skip_special_tokens=True).strip()


def test_a_translation_that_never_ends_is_marked_as_cut(caplog):
    given = loaded()
    given["model"].generation_config.update(suppress_tokens=[2], exponential_decay_length_penalty=None)
    traced = trace(SOURCE, **given)
    assert traced.search.cut and "cut off after" in caplog.text
    assert len(traced.labels) == 3 * len(traced.encoder.ids) + 5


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
            step = _replay(sentence, scores, lambda _, token: str(token), str)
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
