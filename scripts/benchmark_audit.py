"""Spoil a tenth of Multi30k's pairs, and measure how many of them the audit finds.

    python scripts/benchmark_audit.py $DATA/multi30k/raw

The audit's settings were chosen with `--seed 0`, so the default here is another seed. A false alarm is any
flag on a pair that this script left alone, though Multi30k has some faults of its own.
"""

import random
import re
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

import datasets
import harness

from crossdec.data.audit import Reason, audit
from crossdec.data.cleaning import Pairs

Pair = tuple[str, str]

KINDS = [reason for reason in Reason if reason not in (Reason.NONE, Reason.EMPTY)]
MIX_UPS = [("utf-8", "cp1252"), ("utf-8", "latin-1"), ("mac-roman", "cp1252"), ("cp1252", "utf-8")]
PLACEHOLDERS = ["%s", "%d", "{name}", "{0}", "%(count)s", "{{user}}"]
STRETCH = (10, 100)  # the fewest and the most pairs in a shifted stretch


def spoil(
    pairs: list[Pair], foreign: list[str], valid: list[Pair], share: float, rng: random.Random
) -> tuple[list[Pair], dict[int, Reason]]:
    """Return the corpus with `share` of it spoiled, equally in each way, and each spoiled row's way."""

    def insert(text: str, word: object) -> str:
        words = text.split(" ")
        words.insert(rng.randrange(len(words)), str(word))
        return " ".join(words)

    def misread(text: str) -> str:
        saved, read = rng.choice(MIX_UPS)
        return text.encode(saved, "replace").decode(read, "replace")

    def disagree(source: str, target: str, choices: list[str]) -> Pair:
        ours, theirs = rng.sample(choices, 2)
        return insert(source, ours), insert(target, theirs)

    def other_number(source: str, target: str) -> Pair:
        if re.search(r"\d", source) and re.search(r"\d", target):
            return source, re.sub(r"\d+", lambda number: str(int(number[0]) + rng.randint(1, 9)), target)
        return disagree(source, target, [str(number) for number in range(2, 200)])

    ways: dict[Reason, Callable[[int, str, str], Pair]] = {
        Reason.OVERLAP: lambda row, source, target: rng.choice(valid),
        Reason.ENCODING: lambda row, source, target: (source, misread(target)),
        Reason.UNTRANSLATED: lambda row, source, target: (source, source),
        Reason.SWAPPED: lambda row, source, target: (target, source),
        Reason.LANGUAGE: lambda row, source, target: (source, foreign[row]),
        Reason.MISALIGNED: lambda row, source, target: (source, rng.choice(pairs)[1]),
        Reason.PLACEHOLDERS: lambda row, source, target: disagree(source, target, [*PLACEHOLDERS, ""]),
        Reason.NUMBERS: lambda row, source, target: other_number(source, target),
    }
    spoiled, truth, each = list(pairs), {}, round(share * len(pairs) / len(KINDS))
    while len(truth) < each:
        length, offset = min(rng.randint(*STRETCH), each - len(truth)), rng.choice([-1, 1])
        start = rng.randrange(1, len(pairs) - length - 1)
        if truth.keys().isdisjoint(range(start - 1, start + length + 1)):
            for row in range(start, start + length):
                spoiled[row], truth[row] = (pairs[row][0], pairs[row + offset][1]), Reason.SHIFTED
    for kind, way in ways.items():
        goal = len(truth) + each
        while len(truth) < goal:
            row = rng.randrange(len(pairs))
            # A wrong encoding leaves ASCII text as it was, and such a pair is not spoiled.
            if row not in truth and (pair := way(row, *pairs[row])) != pairs[row]:
                spoiled[row], truth[row] = pair, kind
    return spoiled, truth


def measure(pairs: list[Pair]) -> Pairs:
    dataset = datasets.Dataset.from_dict({"translation": [{"source": s, "target": t} for s, t in pairs]})
    return Pairs.measure("corpus", dataset, ("source", "target"))


def main() -> None:
    parser = harness.new_parser(__doc__, target_lang="de")
    parser.add_argument("folder", type=Path, help="holds train.LANG and valid.LANG")
    parser.add_argument("--foreign-lang", default="fr", help="the wrong language")
    parser.add_argument("--share", type=float, default=0.1, help="of the pairs to spoil")
    parser.add_argument("--pairs", type=int, help="use only the first so many")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()

    def read(split: str, language: str) -> list[Pair]:
        return harness.read_pairs(args.folder / split, args.source_lang, language)[: args.pairs]

    pairs, valid = read("train", args.target_lang), read("valid", args.target_lang)
    foreign = [target for _, target in read("train", args.foreign_lang)]
    spoiled, truth = spoil(pairs, foreign, valid, args.share, random.Random(args.seed))

    start = time.process_time()
    reasons = audit(measure(spoiled), validation=[measure(valid)]).reasons.tolist()
    cpu_seconds = time.process_time() - start

    def summary(name: str, kinds: list[Reason]) -> dict[str, object]:
        rows = [row for row, kind in truth.items() if kind in kinds]
        return {
            "spoiled by": name,
            "pairs": len(rows),
            "found": f"{sum(reasons[row] != Reason.NONE for row in rows) / len(rows):.1%}",
            "with that reason": f"{sum(reasons[row] == truth[row] for row in rows) / len(rows):.1%}",
        }

    harness.print_table([*(summary(kind.label, [kind]) for kind in KINDS), summary("any", KINDS)])
    alarms = Counter(
        Reason(reason).label for row, reason in enumerate(reasons) if reason and row not in truth
    )
    share = f"{alarms.total() / (len(pairs) - len(truth)):.2%}"
    harness.print_table([{"false alarms": share, "reasons": dict(alarms), "CPU seconds": cpu_seconds}])
    harness.print_machine()


if __name__ == "__main__":
    main()
