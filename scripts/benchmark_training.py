"""BLEU for the minutes spent, on Multi30k en→de, beside the stock transformers route.

    python scripts/benchmark_training.py $DATA runs --minutes 15 --seed 0
    python scripts/benchmark_training.py $DATA runs --minutes 15 --stock runs/en-de-15-seed0

Each call is one row. It replaces that row in the results file, and draws the plot beside it again.
Run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch

HERE = Path(__file__).parent
CROSSDEC = Path(sys.executable).with_name("crossdec")
STOCK_MINUTES = 0.4  # of each run that measures the baseline's speed


def output(*arguments: Any) -> str:
    command = list(map(str, arguments))
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def stock(data: Path, like: Path, minutes: float, *flags: str) -> dict[str, Any]:
    printed = output(sys.executable, HERE / "stock_training.py", data, like, "--minutes", minutes, *flags)
    return json.loads(printed.splitlines()[-1])


def ours(data: Path, model: Path, minutes: float, seed: int) -> dict[str, Any]:
    corpora = [data / "train", "--valid", data / "valid", "--source-lang", "en", "--target-lang", "de"]
    started = time.monotonic()
    output(CROSSDEC, "train", *corpora, "--minutes", minutes, "--seed", seed, "--output", model)
    seconds = time.monotonic() - started

    scoring = ["--model", model, "--beams", 5, "--tokenize", "none", "--json"]
    test = json.loads(output(CROSSDEC, "evaluate", data / "test2016", *scoring))
    results = json.loads((model / "train_results.json").read_text("utf-8"))
    log = [json.loads(line) for line in (model / "log.jsonl").read_text("utf-8").splitlines()]
    return {
        "wall_seconds": round(seconds),
        "target_tokens": results["target_tokens"],
        "tokens_per_second": round(results["target_tokens"] / results["train_runtime"]),
        "stock_tokens_per_second": {
            name: stock(data, model, STOCK_MINUTES, *flags)["tokens_per_second"]
            for name, flags in {"float32": [], "bfloat16": ["--bfloat16"]}.items()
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
    from matplotlib.figure import Figure

    cpus = sorted({row["cpu"] for row in rows})
    figure = Figure(figsize=(3 + 3.5 * len(cpus), 3.8), layout="constrained")
    figure.suptitle("Multi30k English→German, from nothing")
    figure.supylabel("validation BLEU, greedy", fontsize="medium")
    for cpu, axes in zip(cpus, figure.subplots(1, len(cpus), sharey=True, squeeze=False)[0], strict=True):
        first_seeds = {(row["system"], row["minutes"]): row for row in rows[::-1] if row["cpu"] == cpu}
        for (system, minutes), row in sorted(first_seeds.items()):
            label = f"{system}, {minutes:g} minutes: {row['test_bleu']:.1f} on the test set"
            style = {"color": "gray", "linestyle": "--"} if system == "stock" else {}
            axes.plot(*zip(*row["validation"], strict=True), marker="o", label=label, **style)
        axes.set(xlabel=f"minutes on two cores: {cpu}", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(loc="lower right")
    figure.savefig(picture, dpi=120)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds multi30k/tok")
    parser.add_argument("runs", type=Path, help="a folder for the models")
    parser.add_argument("--minutes", type=float, required=True)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--stock", type=Path, metavar="MODEL", help="train the baseline, in this model's shape"
    )
    parser.add_argument("--results", type=Path, default=HERE.parent / "docs" / "results" / "training.json")
    args = parser.parse_args()
    data = args.data / "multi30k" / "tok"

    key = {"system": "stock" if args.stock else "crossdec", "minutes": args.minutes, "seed": args.seed}
    if args.stock:
        row = key | stock(data, args.stock, args.minutes, "--score")
    else:
        model = args.runs / f"en-de-{args.minutes:g}-seed{args.seed}"
        row = key | ours(data, model, args.minutes, args.seed)
    row["cpu"] = torch.cpu.get_capabilities()["cpu_name"]
    row["versions"] = {name: version(name) for name in ("torch", "transformers")}
    print(json.dumps(row))

    earlier = json.loads(args.results.read_text("utf-8")) if args.results.exists() else []
    rows = [row, *(each for each in earlier if any(each[name] != key[name] for name in key))]
    rows.sort(key=lambda each: [each[name] for name in key])
    args.results.parent.mkdir(parents=True, exist_ok=True)
    args.results.write_text("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]\n", "utf-8")
    draw(rows, args.results.with_suffix(".png"))


if __name__ == "__main__":
    main()
