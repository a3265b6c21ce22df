"""Finding pairs that do not translate each other, and stretches whose translations lie a few lines away.

IBM Model 1 (Brown et al., 1993) says how well each subword is explained by the other side. A logistic
regression then weighs that evidence and the lengths, by learning to tell the corpus's pairs from the same
sentences paired at random.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, trainers

from crossdec.data.audit.rules import MAX_CHARACTERS

MAX_VOCABULARY = 6000
CHARACTERS_PER_MERGE = 200  # a smaller sample gets shorter subwords, so that each is seen often enough
MAX_TOKENS = 100  # of one side
MAX_LINKS = 10_000_000  # that are learned from, which bounds memory
ITERATIONS = 3  # of EM
FOLDS = 4
MAX_ENTRIES = 2**16 - 1  # of a translation table, so that 16 bits index it
MAX_EXAMPLES = 8000  # pairs for the regression
RATIO_BINS = np.array([0.1, 0.3, 1, 3, 10, 30, 100], np.float32)
FREQUENCY_BINS = np.array([8, 64, 512])
RIDGE = 1.0

MAX_OFFSET = 3
OFFSETS = [0, *(sign * distance for distance in range(1, MAX_OFFSET + 1) for sign in (1, -1))]
BLOCK = 50  # pairs whose lengths are correlated at a time
CLEAR_LEAD = 0.5  # of one offset's correlation over no offset's
MAX_GAIN = 4.0  # nats; no single pair starts or ends a stretch
SWITCH = 7.0  # nats that it costs to enter a stretch, and to leave it

Sentences = list[np.ndarray]


class Links:
    """Every pairing of a target token with a source token of its pair, in the order of the target tokens."""

    def __init__(self, sources: Sentences, targets: Sentences) -> None:
        source_lengths = _lengths(sources)
        # These have an item for each target token.
        self.tokens = np.concatenate(targets)
        self.pairs = np.arange(len(targets)).repeat(_lengths(targets))
        self.widths = source_lengths[self.pairs]  # how many links it has
        self.starts = _starts(self.widths)
        # These have the two tokens of each link.
        shifts = (_starts(source_lengths)[self.pairs] - self.starts).repeat(self.widths)
        self.sources = np.concatenate(sources)[np.arange(len(shifts)) + shifts]
        self.targets = self.tokens.repeat(self.widths)

    def counts(self, size: int, selections: Iterable[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """Run IBM Model 1's EM on each boolean selection of the pairs. Token ids are below `size`.

        Return each distinct link as `source * size + target`, and a (selections, distinct links) array of
        how often its source token is expected to have produced its target token.
        """
        distinct, all_entries = np.unique(self.sources * size + self.targets, return_inverse=True)
        sources, results = distinct // size, []
        for selection in selections:
            chosen = selection[self.pairs]
            entries, widths = all_entries[chosen.repeat(self.widths)], self.widths[chosen]
            probabilities = np.ones(len(distinct))  # of the target token, given the source token
            for _ in range(ITERATIONS):
                posteriors = probabilities[entries]
                posteriors /= np.add.reduceat(posteriors, _starts(widths)).repeat(widths)
                counts = np.bincount(entries, posteriors, minlength=len(distinct))
                probabilities = counts / np.bincount(sources, counts).clip(min=1e-30)[sources]
            results.append(counts)
        return distinct, np.array(results, np.float32)


class TranslationTable:
    """IBM Model 1 in one direction, as p(target token | source token) / p(target token).

    A rare token explains whatever it was seen with, so a misaligned pair would vouch for itself. There is
    therefore a table for each fold of the sample, learned from the other folds.
    """

    def __init__(self, sources: Sentences, targets: Sentences, folds: np.ndarray, size: int) -> None:
        distinct, counts = Links(sources, targets).counts(size, (folds != fold for fold in range(FOLDS)))
        source_ids, target_ids = np.divmod(distinct, size)
        # Each table drops its own small counts, since an entry kept for another table's sake would leak.
        largest = counts.max(0)
        cutoff = np.sort(largest)[-MAX_ENTRIES] if len(largest) > MAX_ENTRIES else 0
        kept = np.flatnonzero(largest > cutoff)
        uses = np.bincount(np.concatenate(targets), minlength=size)
        self.size = size
        self.frequency_bins = np.digitize(uses, FREQUENCY_BINS)
        self.index = np.zeros(size * size, np.uint16)  # 0 stands for tokens that the table does not link
        self.index[distinct[kept]] = np.arange(1, len(kept) + 1)
        self.ratios = np.zeros((len(kept) + 1, FOLDS), np.float32)
        for fold, table in enumerate(counts):
            produced = np.bincount(source_ids, table)[source_ids[kept]]
            probabilities = np.where(table[kept] > cutoff, table[kept], 0) / (produced + 1)
            self.ratios[1:, fold] = probabilities * uses.sum() / uses[target_ids[kept]]

    def evidence(self, sources: Sentences, targets: Sentences, folds: np.ndarray) -> np.ndarray:
        """Count each pair's target tokens by how well explained and how common they are: (pairs, bins)."""
        links = Links(sources, targets)
        entries = self.index[links.sources * self.size + links.targets].astype(np.int32)
        ratios = self.ratios.ravel()[entries * FOLDS + folds[links.pairs].repeat(links.widths)]
        explained = np.digitize(np.add.reduceat(ratios, links.starts) / links.widths, RATIO_BINS)
        # Names and numbers are copied, and are too rare for the table.
        explained[np.logical_or.reduceat(links.sources == links.targets, links.starts)] = len(RATIO_BINS) + 1
        bins = (len(RATIO_BINS) + 2) * (len(FREQUENCY_BINS) + 1)
        cells = links.pairs * bins + explained * (len(FREQUENCY_BINS) + 1) + self.frequency_bins[links.tokens]
        return np.bincount(cells, minlength=len(sources) * bins).reshape(-1, bins)


class Parallelism:
    """Gives the log-odds that two texts translate each other. `noise` is the sample's share that do not."""

    def __init__(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        """Learn from pairs in random order, most of which are translations."""
        self.tokenizer = _learn_subwords([text[:MAX_CHARACTERS] for text in (*sources, *targets)])
        ours, theirs = self.encode(sources), self.encode(targets)
        count = int(np.searchsorted((_lengths(ours) * _lengths(theirs)).cumsum(), MAX_LINKS))
        ours, theirs = ours[:count], theirs[:count]
        size, folds = self.tokenizer.get_vocab_size(), _folds(ours)
        self.forward = TranslationTable(ours, theirs, folds, size)
        self.backward = TranslationTable(theirs, ours, folds, size)
        self.length_ratio = np.median(np.log(_lengths(theirs) / _lengths(ours)))

        # Each source is paired with the next target of its fold, which its table has not seen either.
        order = np.argsort(folds[:MAX_EXAMPLES], kind="stable")
        ours, theirs = [ours[row] for row in order], [theirs[row] for row in order]
        real, random = self._features(ours, theirs), self._features(ours, theirs[1:] + theirs[:1])
        self.weights = _regress(real, random)
        self.noise = _noise(real @ self.weights, random @ self.weights)

    def encode(self, texts: Sequence[str]) -> Sentences:
        encodings = self.tokenizer.encode_batch_fast([text[:MAX_CHARACTERS] for text in texts])
        return [np.array(encoding.ids[:MAX_TOKENS] or [0], np.int32) for encoding in encodings]

    def log_odds(self, sources: Sentences, targets: Sentences) -> np.ndarray:
        return self._features(sources, targets) @ self.weights if sources else np.empty(0)

    def _features(self, sources: Sentences, targets: Sentences, batch: int = 500) -> np.ndarray:
        if len(sources) > batch:  # the links of a batch are held at once
            parts = (slice(start, start + batch) for start in range(0, len(sources), batch))
            return np.concatenate([self._features(sources[part], targets[part]) for part in parts])
        folds, ours, theirs = _folds(sources), _lengths(sources), _lengths(targets)
        forward = self.forward.evidence(sources, targets, folds)
        backward = self.backward.evidence(targets, sources, folds)
        scale = np.sqrt(ours + theirs)
        mismatch = abs(np.log(theirs / ours) - self.length_ratio)
        counts = np.hstack([forward, backward]) / scale[:, None]
        return np.column_stack([counts, mismatch, mismatch * scale, scale, np.ones(len(scale))])


def _learn_subwords(texts: list[str]) -> Tokenizer:
    """Learn one small vocabulary for both sides, so that a copied name has the same tokens in each."""
    characters = "".join(texts)
    size = min(MAX_VOCABULARY, len(set(characters)) + 200 + len(characters) // CHARACTERS_PER_MERGE)
    tokenizer = Tokenizer(models.BPE(unk_token="?"))
    tokenizer.normalizer = normalizers.Lowercase()
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=["?"], limit_alphabet=MAX_VOCABULARY // 2, show_progress=False
    )
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def _regress(real: np.ndarray, random: np.ndarray, steps: int = 12) -> np.ndarray:
    """Fit a logistic regression by Newton's method, and come to ignore the real pairs that look random."""
    features = np.vstack([real, random])
    labels = np.repeat([1.0, 0.0], len(real))
    weights, trust = np.zeros(features.shape[1]), np.ones(len(features))
    for step in range(steps):
        predicted = _sigmoid(features @ weights)
        gradient = features.T @ (trust * (predicted - labels)) + RIDGE * weights
        hessian = (features.T * (trust * predicted * (1 - predicted))) @ features
        weights -= np.linalg.solve(hessian + RIDGE * np.eye(len(weights)), gradient)
        if step >= steps // 2:
            noise = _noise(real @ weights, random @ weights)
            trust[: len(real)] = _sigmoid(real @ weights + np.log((1 - noise) / noise))
    return weights


def _noise(real: np.ndarray, random: np.ndarray) -> float:
    """Estimate the share of real pairs that are random, from how many score like their lowest quarter."""
    return float(np.clip(4 * np.mean(real <= np.quantile(random, 0.25)), 0.001, 0.95))


def _sigmoid(logits: np.ndarray) -> np.ndarray:
    return 0.5 + 0.5 * np.tanh(logits / 2)


def _lengths(sentences: Sentences) -> np.ndarray:
    return np.array([len(sentence) for sentence in sentences])


def _starts(lengths: np.ndarray) -> np.ndarray:
    return lengths.cumsum() - lengths


def _folds(sources: Sentences) -> np.ndarray:
    """Return each source's fold. It follows the text, so that a pair's duplicates cannot vouch for it."""
    return (np.add.reduceat(np.concatenate(sources), _starts(_lengths(sources))) % FOLDS).astype(np.int32)


class Shift(NamedTuple):
    """The sources from `start` up to `stop` are translated by the targets `offset` rows further on."""

    start: int
    stop: int
    offset: int

    def __str__(self) -> str:
        lines = "1 line" if abs(self.offset) == 1 else f"{abs(self.offset)} lines"
        return (
            f"In pairs {self.start + 1:,} to {self.stop:,}, each source's translation is {lines} "
            f"{'below' if self.offset > 0 else 'above'} it."
        )


def offsets_by_length(sizes: np.ndarray) -> np.ndarray:
    """Guess each row's offset from the (pairs, 2) lengths alone, as Gale and Church align text.

    It lets the word alignment be learned even where one lost line has shifted nearly the whole corpus.
    """
    count = len(sizes) // BLOCK * BLOCK
    lengths = np.log1p(sizes)

    def standardised(column: np.ndarray) -> np.ndarray:
        blocks = column[:count].reshape(-1, BLOCK)
        return (blocks - blocks.mean(1, keepdims=True)) / (blocks.std(1, keepdims=True) + 1e-6)

    sources = standardised(lengths[:, 0])
    correlations = np.array(
        [(sources * standardised(np.roll(lengths[:, 1], -offset))).mean(1) for offset in OFFSETS]
    )
    correlations[0] += CLEAR_LEAD
    return np.pad(np.take(OFFSETS, correlations.argmax(0)).repeat(BLOCK), (0, len(sizes) - count))


def find_shifts(log_odds: np.ndarray) -> list[Shift]:
    """Return the shifted stretches, from the (pairs, OFFSETS) log-odds of each source and nearby target."""
    unshifted = np.maximum(log_odds[:, 0], 0)  # a pair may also be misaligned, which has log-odds of 0
    shifts = []
    for column, offset in enumerate(OFFSETS[1:], 1):
        gains = np.clip(log_odds[:, column] - unshifted, -MAX_GAIN, MAX_GAIN)
        shifts += [Shift(start, stop, offset) for start, stop in _stretches(gains.tolist())]
    # Where neighbouring lines are paraphrases, several offsets fit; the longest stretch is kept.
    taken, kept = np.zeros(len(log_odds), bool), []
    for shift in sorted(shifts, key=lambda shift: shift.start - shift.stop):
        if taken[shift.start : shift.stop].mean() < 0.5:
            taken[shift.start : shift.stop] = True
            kept.append(shift)
    return sorted(kept)


def _stretches(gains: list[float]) -> Iterator[tuple[int, int]]:
    """Yield the stretches whose gains repay entering and leaving them: a two-state model's Viterbi path."""
    start = stop = 0
    total = best = 0.0
    for row, gain in enumerate([*gains, -np.inf]):
        total += gain
        if total > best:
            best, stop = total, row + 1
        elif total <= max(0, best - 2 * SWITCH):
            if best > 2 * SWITCH:
                yield start, stop
            start, total, best = row + 1, 0.0, 0.0
