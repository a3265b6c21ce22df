"""Measure the time and memory of reading, preparing and translating an input, and one ten times as large.

    python scripts/benchmark_scaling.py $DATA/tatoeba-en-fr/train.tsv --engine ctranslate2

Each pair of the inputs joins two random ones of the corpus, so hardly any is repeated. The seconds include
the command's start. Memory is the peak without memory-mapped files.
"""

import random
import tempfile
from pathlib import Path

import harness


def main() -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--pairs", type=int, default=50_000, help="in the smaller corpus")
    parser.add_argument("--lines", type=int, default=500, help="in the smaller text to translate")
    harness.add_model(parser)
    args = parser.parse_args()
    pairs = harness.read_pairs(args.corpus, args.source_lang, args.target_lang)
    languages = harness.language_flags(args)

    def write_corpus(prefix: Path, size: int) -> None:
        draw = random.Random(size)
        drawn = [draw.sample(pairs, 2) for _ in range(size)]
        for side, language in enumerate((args.source_lang, args.target_lang)):
            lines = (f"{first[side]} {second[side]}\n" for first, second in drawn)
            Path(f"{prefix}.{language}").write_text("".join(lines), "utf-8")

    def measure(name: str, prefix: Path) -> harness.Run:
        if name == "corpus":
            return harness.run_crossdec("corpus", prefix, *languages)
        if name == "train":
            return harness.first_step(prefix, *languages, "--no-cache")
        source = f"{prefix}.{args.source_lang}"
        return harness.run_crossdec("translate", *harness.model_flags(args), "--input", source)

    harness.run_crossdec("translate", *harness.model_flags(args), "An engine may convert the model once.")
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, smaller in {"corpus": args.pairs, "train": args.pairs, "translate": args.lines}.items():
            for size in (smaller, 10 * smaller):
                write_corpus(Path(folder, name), size)
                run = measure(name, Path(folder, name))
                if name != "train" and run.output.count("\n") != size:
                    raise SystemExit(f"{name} did not write {size:,} lines.")
                rows.append(
                    {"command": name, "lines": size, "seconds": run.seconds, "MB": round(run.private_mb)}
                )
    harness.print_table(rows)
    harness.print_machine()


if __name__ == "__main__":
    main()
