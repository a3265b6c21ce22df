"""Measure a translation memory: its gain, what it costs, and how well the risk finds bad results.

    python scripts/benchmark_memory.py $DATA quality speed --model google-t5/t5-small

quality  gimp-en-fr/test and news-en-fr/valid through `crossdec evaluate`, with GIMP's memory and without
risk     the bad results of gimp-en-fr/test that lie in the riskiest third
speed    600 strings with a prepared memory and without, in one process and as whole commands
size     software-en-fr as the memory, and a tenth of it
fit      RISK_WEIGHTS for translation/checks.py, from the starter's and t5-small's validation results
"""

import argparse
import json
import os
import random
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

import harness
import torch
from huggingface_hub.constants import HF_HOME
from sacrebleu import sentence_chrf

from crossdec import Translator
from crossdec.translation.checks import RISK_WEIGHTS, risk_features

Pairs = list[tuple[str, str]]

BAD = 40  # chrF
FITTED = ["spyder", "firefox", "django", "godot", "wagtail", "jupyterlab"]
HELD_OUT = 200  # strings of each


def read(args: argparse.Namespace, name: str) -> Pairs:
    return harness.read_pairs(args.data / name, "en", "fr")


def with_pairs(translator: Translator, pairs: Pairs) -> Translator:
    return translator.with_memory([source for source, _ in pairs], [target for _, target in pairs])


def judged(translator: Translator, pairs: Pairs) -> list[tuple[Any, bool]]:
    """Return each translation, and whether it is bad."""
    found = zip(translator.details([source for source, _ in pairs], align=False), pairs, strict=True)
    return [(one, sentence_chrf(one.text, [reference]).score < BAD) for one, (_, reference) in found]


def quality(args: argparse.Namespace) -> list[dict[str, Any]]:
    rows = []
    for corpus in args.corpora:
        for flags in [], ["--memory", args.data / "gimp-en-fr/train"]:
            run = harness.run_crossdec(
                "evaluate", args.data / corpus, "--json", *flags, *harness.model_flags(args)
            )
            scores = json.loads(run.output)
            rows.append(
                {"corpus": corpus, "memory": str(bool(flags))}
                | {name: scores[name] for name in ("bleu", "chrf", "exact")}
            )
    return rows


def risks(args: argparse.Namespace) -> list[dict[str, Any]]:
    translator = with_pairs(harness.open_translator(args), read(args, "gimp-en-fr/train"))
    found = sorted(judged(translator, read(args, "gimp-en-fr/test")), key=lambda both: -both[0].risk)
    bad = [is_bad for _, is_bad in found]
    expected, caught = sum(one.risk for one, _ in found), sum(bad[: len(bad) // 3])
    return [
        {"bad": sum(bad), "sum of the risks": expected, "in the riskiest third, %": 100 * caught / sum(bad)}
    ]


def seconds_for(translator: Translator, texts: list[str]) -> float:
    """Time texts whose examples may have been prepared, but which must be looked up anew."""
    translator._memory._near.cache_clear()
    return harness.timed(lambda: translator.details(texts, align=False))[0]


def speed(args: argparse.Namespace) -> list[dict[str, Any]]:
    texts, alone = [source for source, _ in read(args, "gimp-en-fr/test")], harness.open_translator(args)
    translators = {"without": alone, "with": with_pairs(alone, read(args, "gimp-en-fr/train"))}
    first = seconds_for(translators["with"], texts)
    inside = harness.take_turns(list(translators), 3, lambda name, _: seconds_for(translators[name], texts))

    def command(name: str, _: int) -> float:
        flags = ["--memory", args.data / "gimp-en-fr/train"] if name == "with" else []
        flags += ["--input", args.data / "gimp-en-fr/test.en", *harness.model_flags(args)]
        return harness.run_crossdec("translate", *flags).seconds

    timings = {
        "first use": {"without": inside["without"], "with": [first] * 3},
        "prepared": inside,
        "whole command, with cached keys": harness.take_turns(list(translators), 2, command),
    }
    return [
        {"600 strings": name}
        | {f"{side}, s": median(seconds) for side, seconds in own.items()}
        | {"ratio": harness.speed_ratio(own["without"], own["with"])}
        for name, own in timings.items()
    ]


def size(args: argparse.Namespace) -> list[dict[str, Any]]:
    names = sorted(f"software-en-fr/{file.name[:-6]}" for file in args.data.glob("software-en-fr/*.en.gz"))
    texts = [source for source, _ in read(args, "gimp-en-fr/valid")]
    flags = [*(flag for name in names for flag in ("--memory", args.data / name)), *harness.model_flags(args)]
    rows = []
    for count in 1, 40, len(texts):
        with tempfile.TemporaryDirectory() as empty:
            run = harness.run_crossdec("translate", *flags, "--", *texts[1 : count + 1], XDG_CACHE_HOME=empty)
        rows.append({"strings, with an empty cache": count, "s": run.seconds, "peak MB": run.resident_mb})
    harness.print_table(rows)

    pairs, alone, rows = (
        [pair for name in names for pair in read(args, name)],
        harness.open_translator(args),
        [],
    )
    with_pairs(alone, pairs[:1]).translate([f"{pairs[0][0]} now"])  # the model is probed once
    for chosen in random.Random(0).sample(pairs, len(pairs) // 10), pairs:
        remembering, translator = harness.timed(with_pairs, alone, chosen)
        indexing = seconds_for(translator, texts[1:2])
        first, prepared = (1000 * seconds_for(translator, texts) / len(texts) for _ in range(2))
        rows.append(
            {
                "pairs": len(chosen),
                "preparation, s": remembering + indexing,
                "ms a string, first use": first,
                "prepared": prepared,
            }
        )
    return rows


def fit(args: argparse.Namespace) -> list[dict[str, Any]]:
    sets = [(read(args, "gimp-en-fr/train"), read(args, "gimp-en-fr/valid"))]
    for name in FITTED:
        pairs = read(args, f"software-en-fr/{name}")
        random.Random(0).shuffle(pairs)
        sets.append((pairs[HELD_OUT:], pairs[:HELD_OUT]))
    sets += [([], sets[0][1]), ([], sets[-1][1]), ([], harness.spread(read(args, "news-en-fr/valid"), 60))]
    features, labels = [], []
    for model in "starter", "google-t5/t5-small":
        alone = Translator(model, source_lang="en", target_lang="fr", threads=args.threads)
        for remembered, pairs in sets:
            translator = with_pairs(alone, remembered)
            for (source, _), (one, is_bad) in zip(pairs, judged(translator, pairs), strict=True):
                if one.score:
                    found = risk_features(source, one) | translator._memory.evidence(source, one)
                    features.append([found.get(name, 0.0) for name in RISK_WEIGHTS])
                    labels.append(float(is_bad))
    x, y, weights = torch.tensor(features), torch.tensor(labels), torch.zeros(len(RISK_WEIGHTS))
    for _ in range(20):  # Newton's method
        p = torch.sigmoid(x @ weights)
        weights += torch.linalg.solve(x.T * (p * (1 - p)) @ x, x.T @ (y - p))
    return [dict(zip(RISK_WEIGHTS, weights.tolist(), strict=True))]


def main() -> None:
    parts = {"quality": quality, "risk": risks, "speed": speed, "size": size, "fit": fit}
    parser = harness.new_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="+", choices=list(parts))
    parser.add_argument("--corpora", nargs="+", default=["gimp-en-fr/test", "news-en-fr/valid"])
    harness.add_model(parser)
    args = parser.parse_args()
    os.environ["HF_HOME"] = HF_HOME  # each part starts with an empty cache, which must not move the models
    for part in args.parts:
        with tempfile.TemporaryDirectory() as os.environ["XDG_CACHE_HOME"]:
            harness.print_table(parts[part](args))
    harness.print_machine()


if __name__ == "__main__":
    main()
