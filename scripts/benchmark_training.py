"""Measure BLEU for the minutes spent, beside a stock Marian of the same size under `Seq2SeqTrainer`.

    python scripts/benchmark_training.py $DATA runs --minutes 15 --seed 0
    python scripts/benchmark_training.py $DATA runs --minutes 15 --stock runs/multi30k-15-seed0
    python scripts/benchmark_training.py $DATA runs --minutes 60 --corpus general
    python scripts/benchmark_training.py $DATA runs --minutes 60 --corpus general --stock \\
        runs/general-60-seed0

Each call is one row. It replaces that row in runs/training.json, and draws the plot beside it again.
Run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import harness

STOCK_MINUTES = 0.75  # of each run that measures the baseline's speed
TITLES = {"multi30k": "Multi30k English→German", "general": "General text, English→French news"}


@dataclass(frozen=True)
class Task:
    train: list[Path]
    valid: Path
    test: Path
    languages: list[str]  # as flags
    scoring: list[str]


def choose_task(name: str, data: Path) -> Task:
    if name == "multi30k":
        folder, languages = data / "multi30k" / "tok", ["--source-lang", "en", "--target-lang", "de"]
        scoring = ["--beams", "5", "--tokenize", "none"]
        return Task([folder / "train"], folder / "valid", folder / "test2016", languages, scoring)
    general = sorted(
        file.with_suffix("").with_suffix("") for file in (data / "general-en-fr").glob("*.en.gz")
    )
    train, news = [*general, data / "tatoeba-en-fr" / "train.tsv"], data / "news-en-fr"
    return Task(train, news / "valid", news / "test", ["--source-lang", "en", "--target-lang", "fr"], [])


def stock(task: Task, like: Path, minutes: float, *runs: list[str]) -> list[dict[str, Any]]:
    """Train the baseline once for each list of flags, and return its figures."""
    with tempfile.TemporaryDirectory() as folder:
        for split, corpora in {"train": task.train, "valid": [task.valid], "test": [task.test]}.items():
            pairs = harness.run_crossdec("corpus", *corpora, *task.languages).output
            Path(folder, f"{split}.jsonl").write_text(pairs, "utf-8")
        script = Path(__file__).with_name("stock_training.py")
        command = [sys.executable, script, folder, like, "--minutes", str(minutes), *task.scoring]
        return [json.loads(subprocess.check_output([*command, *flags]).splitlines()[-1]) for flags in runs]


def ours(task: Task, model: Path, args: argparse.Namespace) -> dict[str, Any]:
    corpora = [*task.train, "--valid", task.valid, *task.languages]
    flags = [
        "--minutes",
        args.minutes,
        "--seed",
        args.seed,
        *(["--dtype", "float32"] if args.float32 else []),
    ]
    training = harness.run_crossdec("train", *corpora, *flags, "--output", model)
    scoring = harness.run_crossdec("evaluate", task.test, "--model", model, *task.scoring, "--json")
    test = json.loads(scoring.output)
    formats = {"float32": []} | ({} if args.float32 else {"bfloat16": ["--bfloat16"]})
    formats = formats if args.corpus == "multi30k" else {}
    speeds = stock(task, model, STOCK_MINUTES, *formats.values()) if formats else []
    results = json.loads((model / "train_results.json").read_text("utf-8"))
    log = [json.loads(line) for line in (model / "log.jsonl").read_text("utf-8").splitlines()]
    return {
        "wall_seconds": round(training.seconds),
        "target_tokens": results["target_tokens"],
        "tokens_per_second": round(results["target_tokens"] / results["train_runtime"]),
        "stock_tokens_per_second": {
            name: figures["tokens_per_second"] for name, figures in zip(formats, speeds, strict=True)
        },
        "test_bleu": round(test["bleu"], 2),
        "signature": test["signature"],
        "validation": [
            [round(entry["seconds"] / 60, 2), round(entry["eval_bleu"], 2)]
            for entry in log
            if "eval_bleu" in entry
        ],
        "plan": json.loads((model / "settings.json").read_text("utf-8"))["plan"],
    }


def draw(rows: list[dict[str, Any]], picture: Path) -> None:
    """Plot validation BLEU against time, for each budget that both systems were given."""
    from matplotlib.figure import Figure

    first_seeds = {(row["corpus"], row["cpu"], row["minutes"], row["system"]): row for row in rows[::-1]}
    budgets = sorted(
        key[:3] for key in first_seeds if key[3] == "stock" and (*key[:3], "crossdec") in first_seeds
    )
    if not budgets:
        return
    figure = Figure(figsize=(2 + 4 * len(budgets), 3.8), layout="constrained")
    figure.supylabel("validation BLEU, greedy", fontsize="medium")
    for (corpus, cpu, minutes), axes in zip(
        budgets, figure.subplots(1, len(budgets), squeeze=False)[0], strict=True
    ):
        for system, style in {"crossdec": {}, "stock": {"color": "gray", "linestyle": "--"}}.items():
            row = first_seeds[corpus, cpu, minutes, system]
            label = f"{system}: {row['test_bleu']:.1f} on the test set"
            axes.plot(*zip(*row["validation"], strict=True), marker="o", label=label, **style)
        axes.set(title=TITLES[corpus], xlabel=f"minutes on two cores: {cpu}", xlim=(0, None), ylim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(picture, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="the folder of the public corpora")
    parser.add_argument("runs", type=Path, help="a folder for the models")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--corpus", choices=TITLES, default="multi30k")
    parser.add_argument("--bfloat16", action="store_true", help="for the baseline, where that is faster")
    parser.add_argument("--float32", action="store_true", help="as on a CPU without bfloat16")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--stock", type=Path, metavar="MODEL", help="train the baseline, in this model's shape"
    )
    args = parser.parse_args()
    results = args.runs / "training.json"
    task = choose_task(args.corpus, args.data)
    if args.bfloat16 and not args.stock:
        parser.error("--bfloat16 goes with --stock; crossdec chooses its own number format")

    system = "stock" if args.stock else "crossdec in float32" if args.float32 else "crossdec"
    key = {"corpus": args.corpus, "system": system, "minutes": args.minutes, "seed": args.seed}
    if args.stock:
        flags = ["--score", "--seed", str(args.seed), *["--bfloat16"] * args.bfloat16]
        row = key | stock(task, args.stock, args.minutes, flags)[0] | {"bfloat16": args.bfloat16}
    else:
        model = (
            args.runs / f"{args.corpus}-{args.minutes:g}-seed{args.seed}{'-float32' if args.float32 else ''}"
        )
        row = key | ours(task, model, args)
    row["cpu"] = harness.cpu_name()
    row["versions"] = {name: version(name) for name in ("torch", "transformers")}
    shown = (
        "system",
        "minutes",
        "target_tokens",
        "tokens_per_second",
        "stock_tokens_per_second",
        "test_bleu",
    )
    harness.print_table([{name.replace("_", " "): row[name] for name in shown if name in row}])
    harness.print_machine()

    earlier = json.loads(results.read_text("utf-8")) if results.exists() else []
    rows = [row, *(each for each in earlier if any(each[name] != key[name] for name in key))]
    rows.sort(key=lambda each: [each[name] for name in key])
    results.parent.mkdir(parents=True, exist_ok=True)
    results.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n", "utf-8")
    draw(rows, results.with_suffix(".png"))


if __name__ == "__main__":
    main()
