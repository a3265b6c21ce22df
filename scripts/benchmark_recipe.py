"""Measure what each default and each tool of `crossdec train` gains, at equal steps on validation data.

    python scripts/benchmark_recipe.py $DATA runs captions/all captions/no-subwords interface/all

A row is CORPUS/VARIANT. It leaves its model in OUT/ROW and its scores in OUT/ROW.json, and is not run again
while they are there. A run validates on every fifth validation pair, and is scored on the other four.
"""

import json
import logging
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import harness
from sacrebleu import corpus_bleu, corpus_chrf
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

import crossdec
from crossdec.data.augmentation import REWRITES, Context

Pairs = list[tuple[str, str]]
PROBED = 250  # pairs for each kind of noise, at most
FEWEST_PROBED = 30


@dataclass(frozen=True)
class Corpus:
    """The first `pairs` of a training set. Its other targets are the text for back-translation."""

    folder: str
    languages: tuple[str, str]
    pairs: int
    more_valid: int = 0  # pairs from the end of the training set, where the validation set is small


CORPORA = {
    "captions": Corpus("multi30k/raw", ("en", "de"), 2500),
    "interface": Corpus("gimp-en-fr", ("en", "fr"), 4000, more_valid=900),
    "medical": Corpus("tico19", ("en", "fr"), 2358),
    "guarani": Corpus("guarani-es-gn", ("es", "gn"), 26032),
}

# About 33 passes over captions or interface, so that every default for many epochs is in use.
SMALL = {"preset": "fast", "max_steps": 1200, "batch_tokens": 1024, "augment": "on,subwords=0.25"}
SHORT = {"max_steps": 500, "batch_tokens": 1024}
TUNED = {"base": "starter", "max_steps": 200, "retain": 0}


def without(*kinds: str) -> dict[str, Any]:
    return SMALL | {"augment": ",".join([str(SMALL["augment"]), *(f"{kind}=0" for kind in kinds)])}


VARIANTS: dict[str, dict[str, Any]] = {
    "all": SMALL,
    "seed-1": SMALL | {"seed": 1},
    "no-reverse": SMALL | {"reverse_first": 0},
    "no-consistency": SMALL | {"consistency_after": "off"},
    "no-subwords": without("subwords"),
    "no-copying": without("names", "unknown", "numbers"),
    "no-form": without("typos", "stop", "typography", "title", "capitals"),
    "short": SHORT,
    "short-starter": SHORT | {"base": "starter"},
    "short-old-vocabulary": SHORT | {"base": "starter", "new_vocabulary": False},
    **{f"rate-{rate}": TUNED | {"learning_rate": rate} for rate in (0.0025, 0.0008, 0.00025)},
}


def write_pairs(file: Path, pairs: Pairs, languages: tuple[str, str]) -> Path:
    lines = (json.dumps({"translation": dict(zip(languages, pair, strict=True))}) + "\n" for pair in pairs)
    file.write_text("".join(lines), encoding="utf-8")
    return file


def score(models: list[Path], pairs: Pairs) -> dict[str, float]:
    """Return the scores of `Translator` with its defaults."""
    sources, references = zip(*pairs, strict=True)
    found = [one.text for one in crossdec.Translator([*models], threads=1).details(sources, align=False)]
    return {"BLEU": corpus_bleu(found, [references]).score, "chrF": corpus_chrf(found, [references]).score}


def score_on_noise(folder: Path, pairs: Pairs) -> dict[str, float]:
    """Return the chrF of a bare greedy search on the pairs that each kind of augmentation changes."""
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    scores = {}
    for kind, rewrite in REWRITES.items():
        context = Context(pairs, Random(0))
        noisy = [new for pair in pairs if (new := rewrite(*pair, context)) != pair][:PROBED]
        if len(noisy) >= FEWEST_PROBED:
            sources, references = zip(*noisy, strict=True)
            batch = tokenizer(list(sources), padding=True, return_tensors="pt")
            ids = model.generate(**batch, max_new_tokens=2 * batch["input_ids"].shape[1])
            found = tokenizer.batch_decode(ids, skip_special_tokens=True)
            scores[kind] = corpus_chrf(found, [references]).score
    return scores


def run(data: Path, out: Path, row: str) -> dict[str, float]:
    name, variant = row.split("/")
    corpus, options, folder = CORPORA[name], dict(VARIANTS[variant]), out / row
    folder.parent.mkdir(parents=True, exist_ok=True)
    languages = corpus.languages
    train, valid = (
        harness.read_pairs(data / corpus.folder / part, *languages) for part in ("train", "valid")
    )
    kept = len(train) - corpus.more_valid
    train, valid = train[:kept], valid + train[kept:]
    scored = [pair for number, pair in enumerate(valid) if number % 5]
    crossdec.train(
        write_pairs(out / name / "train.jsonl", train[: corpus.pairs], languages),
        valid=write_pairs(out / name / "valid.jsonl", valid[::5], languages),
        output=folder,
        **{"source_lang": languages[0], "target_lang": languages[1], "metric": "chrf"},
        **{"threads": 1, "shortlist": False, "resume": True},
        **options,
    )
    return score([folder], scored) | ({} if "base" in options else score_on_noise(folder, scored))


def main() -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("rows", nargs="+")
    args = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("crossdec").setLevel(logging.INFO)
    table = []
    for row in args.rows:
        if not (file := args.out / f"{row}.json").exists():
            file.write_text(json.dumps(run(args.data, args.out, row)))
        table.append({"row": row} | json.loads(file.read_text()))
    columns = dict.fromkeys((column for line in table for column in line), "")
    harness.print_table([columns | line for line in table])


if __name__ == "__main__":
    main()
