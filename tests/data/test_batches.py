import logging
import multiprocessing
import os
import signal
from collections import Counter

import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from crossdec import load_corpus
from crossdec.data import batches as batching
from crossdec.data.batches import (
    PairCollator,
    Prefetcher,
    Sampler,
    TokenBatches,
    group_by_length,
    reversed_row,
)
from crossdec.data.cleaning import Pairs, clean, drop_overlap, hold_out

LENGTHS = st.lists(st.tuples(st.integers(1, 40), st.integers(1, 40)), min_size=1, max_size=120)


@given(LENGTHS, st.integers(1, 2000))
def test_groups_hold_every_pair_once_within_the_budget(lengths, budget):
    sources, targets = np.array(lengths).T
    groups = group_by_length(sources, targets, budget, np.random.default_rng(0))
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    for group in groups:
        assert len(group) == 1 or len(group) * max(sources[group].max(), targets[group].max()) <= budget


def numbered(lengths, **columns):
    """Each pair's tokens are its own number."""
    sides = {
        name: [[index] * pair[side] for index, pair in enumerate(lengths)]
        for side, name in enumerate(["input_ids", "labels"])
    }
    return datasets.Dataset.from_dict({**sides, **columns})


def token_batches(dataset, seed=0, **options):
    return TokenBatches(dataset, Sampler(dataset, 60, seed), PairCollator(-1, 2), 60, **options)


def steps(dataset, epoch=0, skip=0, **options):
    """The numbers of the pairs in each micro-batch of each step."""
    batches = token_batches(dataset, epoch=epoch, first_step=skip, **options)
    return [[inputs["labels"][:, 0].tolist() for (inputs,) in parts] for parts in batches]


@given(LENGTHS, st.integers(0, 3))
def test_processes_share_the_batches_of_one_process(lengths, epoch):
    dataset = numbered(lengths)
    alone = steps(dataset, epoch, parts=2)
    ranks = [steps(dataset, epoch, rank=rank, world_size=2) for rank in range(2)]
    assert [first + second for first, second in zip(*ranks, strict=True)] == alone
    assert {pair for parts in alone for part in parts for pair in part} == set(range(len(lengths)))
    assert steps(dataset, epoch, skip=1, parts=2) == alone[1:]


@pytest.mark.heavy
def test_workers_make_the_same_batches_through_changes_of_phase_and_stop_signals():
    lengths = [(3 + index % 9, 2 + index % 5) for index in range(30)]
    dataset = numbered(lengths, weight=[1.0] * 30, final_weight=[2.0, 0.0] * 15)

    def three_epochs(prefetcher):
        found, phases = [], {"reverse_until": 0.3, "final_stage_at": 0.6}
        batches = token_batches(dataset, prefetcher=prefetcher, progress=lambda: len(found) / 12, **phases)
        for epoch in range(3):
            batches.set_epoch(epoch)
            for ((inputs,),) in batches:
                found.append({name: rows.tolist() for name, rows in inputs.items()})
                for worker in set(multiprocessing.active_children()) - others:
                    os.kill(worker.pid, signal.SIGTERM if epoch % 2 else signal.SIGINT)
        prefetcher.close()
        return found

    others = set(multiprocessing.active_children())
    expected = three_epochs(Prefetcher())
    assert len(expected) >= 12
    assert three_epochs(Prefetcher(workers=1)) == expected
    assert set(multiprocessing.active_children()) == others


def test_rows_that_were_padded_already_are_masked():
    rows = [{"input_ids": [5, 2, 1], "labels": [2]}, {"input_ids": [2], "labels": [6, 2]}]
    assert PairCollator(1, 2)(rows)["attention_mask"].tolist() == [[1, 1, 0], [1, 0, 0]]
    assert PairCollator(2, 2)(rows)["attention_mask"].tolist() == [[1, 1, 1], [1, 0, 0]]


def test_the_order_follows_the_seed_and_the_epoch():
    dataset = numbered([(5, 5)] * 100)
    assert steps(dataset) == steps(dataset)
    assert steps(dataset) != steps(dataset, epoch=1) != steps(dataset, epoch=1, seed=1)


def test_weights_set_how_often_a_pair_comes_up():
    dataset = numbered([(3, 3)] * 30, weight=[2.5] * 10 + [0.5] * 10 + [0] * 10)
    counts = Counter(pair // 10 for epoch in range(100) for (part,) in steps(dataset, epoch) for pair in part)
    assert counts[0] + counts[1] == 3000
    assert counts[1] == pytest.approx(500, rel=0.1)


@given(LENGTHS, st.integers(1, 50))
def test_a_corpus_of_several_windows_still_gives_every_pair_once(lengths, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batching, "WINDOW", window)
        found = [pair for (part,) in steps(numbered(lengths)) for pair in part]
    assert sorted(found) == list(range(len(lengths)))


class Lengthening:
    """Noise that makes each source up to `growth` times as long."""

    def __init__(self, growth):
        self.growth = growth

    def choose_kinds(self, rng):
        return []

    def __call__(self, pairs, kinds, rng):
        return [(source * int(rng.integers(1, self.growth + 1)), target) for source, target in pairs]


@given(LENGTHS, st.integers(1, 4))
def test_rewritten_pairs_all_come_up_within_the_budget_and_resume(lengths, growth):
    def sources(**options):
        batches = token_batches(numbered(lengths), augmenter=Lengthening(growth), **options)
        return [[inputs["input_ids"].tolist() for inputs in passes] for (passes,) in batches]

    passes = [rows for step in sources() for rows in step]
    assert all(len(rows) == 1 or len(rows) * len(rows[0]) <= 60 for rows in passes)
    assert sorted(row[0] for rows in passes for row in rows) == list(range(len(lengths)))
    assert sources(first_step=1) == sources()[1:]


def test_the_final_stage_draws_by_its_own_weights():
    dataset = numbered([(3, 3)] * 4, weight=[1, 1, 0, 0], final_weight=[0, 0, 1, 1])
    for done, expected in ((0.7, [0, 1]), (0.8, [2, 3])):
        [[drawn]] = steps(dataset, final_stage_at=0.8, progress=lambda done=done: done)
        assert sorted(drawn) == expected


@pytest.mark.parametrize("mask", [{}, {"attention_mask": [1, 1, 0]}])
def test_reversing_a_padded_row_leaves_out_its_padding_and_the_decoders_columns(mask):
    row = {"input_ids": [5, 2, 1], "labels": [6, 7, 2, -100], "decoder_input_ids": [0, 6, 7, 2], "note": "a"}
    assert reversed_row(row | mask, 1) == {"input_ids": [6, 7, 2], "labels": [5, 2], "note": "a"}


def test_real_lengths_leave_little_padding(data_dir):
    sources, targets = (
        np.array(
            [
                len(line.split()) + 1
                for line in (data_dir / f"multi30k/tok/train.{side}").open(encoding="utf-8")
            ]
        )
        for side in ("en", "de")
    )
    groups = group_by_length(sources, targets, 1024, np.random.default_rng(0))
    padded = sum(len(group) * (sources[group].max() + targets[group].max()) for group in groups)
    assert padded < 1.05 * (sources.sum() + targets.sum())


def measure(pairs, name="corpus"):
    dataset = datasets.Dataset.from_dict({"translation": [{"a": a, "b": b} for a, b in pairs]})
    return Pairs.measure(name, dataset, ("a", "b"))


def listed(pairs):
    return [pair for sides in pairs.texts(chunk=2) for pair in zip(*sides, strict=True)]


def test_cleaning_reports_each_count_with_an_example(caplog):
    good = [
        ("One cat.", "Un chat."),
        ("OK", "OK"),
        ("One cat.", "Un minou."),
        ("Go!", "Allez-vous-en donc !"),
    ]
    bad = [
        ("", "Rien."),
        ("Nothing.", " "),
        ("One cat. ", "Un chat."),
        ("Yes.", "Oui, " * 40),
        ("Seen.", "Vu."),
    ]
    with caplog.at_level(logging.INFO, "crossdec"):
        kept = drop_overlap(
            clean(measure(good + bad), check_ratio=True), [measure([("Vu.", "Saw.")])], either_side=True
        )
    assert listed(kept) == good
    assert listed(kept.reversed()) == [pair[::-1] for pair in good]
    assert [message.split(", such as ") for message in caplog.messages] == [
        ["corpus: dropped 2 with an empty side", "pair 5: '' → 'Rien.'"],
        ["corpus: dropped 1 as duplicates", "pair 7: 'One cat. ' → 'Un chat.'"],
        ["corpus: dropped 1 for an absurd length ratio", f"pair 8: 'Yes.' → '{'Oui, ' * 12}…'"],
        ["corpus: dropped 1 that overlap with the validation set", "pair 9: 'Seen.' → 'Vu.'"],
    ]
    assert bad[3] in listed(clean(measure(good + bad), check_ratio=False))


def test_the_ratio_rule_suits_chinese(data_dir):
    dataset = load_corpus(data_dir / "tatoeba-en-zh/cmn.txt", source_lang="en", target_lang="zh")
    pairs = Pairs.measure("cmn", dataset, ("en", "zh"))
    assert len(clean(pairs, check_ratio=True)) >= len(clean(pairs, check_ratio=False)) - 2


def test_held_out_pairs_are_the_same_in_both_directions():
    pairs = measure([(f"a{number}", f"b{number}") for number in range(200)])
    (train,), (valid,) = hold_out([pairs])
    assert (len(train), len(valid)) == (190, 10)
    assert sorted(listed(train) + listed(valid)) == sorted(listed(pairs))
    assert listed(hold_out([pairs.reversed()])[1][0].reversed()) == listed(valid)


@pytest.mark.parametrize(
    ("sizes", "held"),
    [([180, 8520], [9, 426]), ([12_000, 400, 8000], [240, 20, 240]), ([30, 30, 1], [2, 1]), ([9, 9], [9, 9])],
)
def test_every_corpus_gives_pairs_to_validate_on(sizes, held):
    corpora = [measure([(f"{size} a{row}", f"b{row}") for row in range(size)]) for size in sizes]
    train, valid = hold_out(corpora)
    assert list(map(len, valid)) == held
    if sum(sizes) >= 50:
        for whole, left, taken in zip(corpora, train, valid, strict=False):
            assert sorted(listed(left) + listed(taken)) == sorted(listed(whole))
