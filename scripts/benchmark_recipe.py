"""Measure what each default and each tool of `crossdec train` gains, at equal steps on validation data.

    python scripts/benchmark_recipe.py $DATA runs captions/all captions/no-form interface/all

A row is CORPUS/VARIANT, or CORPUS/VARIANT+VARIANT for an ensemble. It leaves its model in OUT/ROW and its
scores in OUT/ROW.json, and is not run again while they are there. A run validates on every fifth validation
pair, and is scored on the other four.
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
MONOLINGUAL = 5000  # lines to back-translate, at most


@dataclass(frozen=True)
class Corpus:
    """The first `pairs` of a training set, with up to 1,200 validation pairs."""

    train: str
    valid: str
    languages: tuple[str, str]
    pairs: int
    more_valid: int = 0  # pairs from the end of the training set, where the validation set is small

    def read(self, data: Path) -> tuple[Pairs, Pairs, Pairs]:
        """Return the training pairs, the validation pairs, and the pairs that are left over."""
        parts = [data / self.train]
        if parts[0].is_dir():  # its corpora become one
            parts = sorted({file.with_name(file.name.partition(".")[0]) for file in parts[0].glob("*.gz")})
        train = [pair for part in parts for pair in harness.read_pairs(part, *self.languages)]
        valid = harness.read_pairs(data / self.valid, *self.languages)
        kept = len(train) - self.more_valid
        return train[: self.pairs], harness.spread(valid + train[kept:], 1200), train[self.pairs : kept]


CAPTIONS = Corpus("multi30k/raw/train", "multi30k/raw/valid", ("en", "de"), 2500)
INTERFACE = Corpus("gimp-en-fr/train", "gimp-en-fr/valid", ("en", "fr"), 4000, more_valid=900)
MEDICAL = Corpus("tico19/train", "tico19/valid", ("en", "fr"), 2358)
GUARANI = Corpus("guarani-es-gn/train", "guarani-es-gn/valid", ("es", "gn"), 26_032)
TATOEBA = Corpus("tatoeba-en-fr/train.tsv", "tatoeba-en-fr/valid.tsv", ("en", "fr"), 162_164)
PARLIAMENT = Corpus("general-en-fr/europarl", "news-en-fr/valid", ("en", "fr"), 100_000)
SOFTWARE = Corpus("software-en-fr", "gimp-en-fr/train", ("en", "fr"), 108_743)  # none of it is GIMP's
CORPORA = {
    "software": [SOFTWARE],
    "captions": [CAPTIONS],
    "interface": [INTERFACE],
    "medical": [MEDICAL],
    "guarani": [GUARANI],
    "tatoeba": [TATOEBA],
    "tatoeba+interface": [TATOEBA, INTERFACE],
    "parliament+medical": [PARLIAMENT, MEDICAL],
}

COMMON = {"threads": 1, "shortlist": False, "tune_decoding": False}
# Over 20 passes over captions or interface, so that the defaults for many epochs are in use.
SMALL = {"preset": "fast", "max_steps": 1200, "batch_tokens": 1024, "augment": "on"}
LONG = SMALL | {"max_steps": 3000}  # 80 to 110 passes
SHORT = {"max_steps": 500, "batch_tokens": 1024}
MIXED = {"preset": "fast", "vocab_size": 3000, "max_steps": 600, "batch_tokens": 1024}
TUNED = {"base": "starter", "max_steps": 200, "retain": 0}


def without(*kinds: str) -> dict[str, Any]:
    return SMALL | {"augment": ",".join([str(SMALL["augment"]), *(f"{kind}=0" for kind in kinds)])}


VARIANTS: dict[str, dict[str, Any]] = {
    "all": SMALL,
    "seed-1": SMALL | {"seed": 1},
    "no-copying": without("names", "unknown"),
    "no-form": without("typography", "title", "capitals"),
    "no-placeholders": without("placeholders"),
    "long": LONG,
    "long-no-reverse": LONG | {"reverse_first": 0},
    "back-translated": SMALL | {"monolingual": True},
    "distilled": SMALL | {"teacher": "google-t5/t5-small"},
    "mixed": MIXED,
    "by-size": MIXED | {"temperature": 1},
    "no-select": MIXED | {"select": False},
    "short": SHORT,
    "longer": SHORT | {"max_steps": 1250},  # about the arithmetic of the starter's 500 steps
    "short-starter": SHORT | {"base": "starter"},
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


def train(data: Path, out: Path, name: str, variant: str) -> tuple[Path, list[Pairs]]:
    """Train a row's model, unless it is there. Return its folder, and the pairs to score for each corpus."""
    options, folder, scored = dict(VARIANTS[variant]), out / name, []
    folder.mkdir(parents=True, exist_ok=True)
    files: dict[str, list[Path]] = {"train": [], "valid": []}
    for number, corpus in enumerate(CORPORA[name]):
        pairs, valid, others = corpus.read(data)
        for part, rows in {"train": pairs, "valid": valid[::5]}.items():
            files[part].append(write_pairs(folder / f"{part}-{number}.jsonl", rows, corpus.languages))
        scored.append([pair for row, pair in enumerate(valid) if row % 5])
    if options.get("monolingual"):
        options["monolingual"] = folder / "monolingual.txt"
        options["monolingual"].write_text("".join(f"{text}\n" for _, text in others[:MONOLINGUAL]), "utf-8")
    if not (folder / variant / "train_results.json").exists():
        options |= dict(zip(("source_lang", "target_lang"), corpus.languages, strict=True))
        options |= {"output": folder / variant, "valid": files["valid"], "overwrite": True}
        crossdec.train(files["train"], **COMMON | options)
    return folder / variant, scored


def run(data: Path, out: Path, row: str) -> dict[str, float]:
    name, variants = row.split("/")
    models, (scored, *_) = zip(*(train(data, out, name, each) for each in variants.split("+")), strict=True)
    scores = {}
    for number, pairs in enumerate(scored, start=1):
        ending = f" on corpus {number}" if len(scored) > 1 else ""
        scores |= {metric + ending: value for metric, value in score(list(models), pairs).items()}
    is_ablation = variants in VARIANTS and "augment" in VARIANTS[variants]
    return scores | (score_on_noise(models[0], scored[0]) if is_ablation else {})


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
