"""Check crossdec on a GPU in under ten minutes, with no network, and print the tables for the docs.

    python scripts/check_gpu.py $DATA

It runs the GPU tests, and then sets training and decoding against stock transformers. Without the folder of
public corpora it takes the demo's pairs, which are too few to fill a GPU. `--device cpu` is a rehearsal that
takes a minute, and whose figures mean nothing. Run nothing else meanwhile.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import harness
import torch
from benchmark_training import Task, stock

from crossdec.system.devices import has_bfloat16
from crossdec.training.recipe.fitting import BATCH_WORKERS

DEMO = harness.CHECKOUT / "crossdec" / "demo"
EN_FR = ["--source-lang", "en", "--target-lang", "fr"]
# For each device: the minutes and the flags of each run of `crossdec train`, and the decoding benchmark's.
RUNS = {
    "cuda": {"defaults": (1.0, []), "base": (0.8, ["--preset", "base", "--batch-tokens", "16384"])},
    "cpu": {"rehearsal": (0.02, ["--preset", "fast", "--batch-tokens", "256"])},
}
DECODING = {
    "cuda": ["--rounds", "2", "--rows", "generate=128", "generate-beam4-batch1=8", "script"],
    "cpu": ["--rounds", "1", "--rows", "script=2"],
}


def compare_training(task: Task, device: str, minutes: float, flags: list[str]) -> dict[str, Any]:
    """Train crossdec, then a stock Marian of its shape for the same time in steps, on batches as large."""
    with tempfile.TemporaryDirectory() as scratch:
        model, common = Path(scratch, "model"), [*task.languages, "--device", device]
        corpora = [*task.train, "--valid", task.valid]
        harness.run_crossdec("train", *corpora, *common, *flags, "--minutes", minutes, "--output", model)
        scores = json.loads(
            harness.run_crossdec("evaluate", task.test, *common, "--model", model, "--json").output
        )
        results = json.loads((model / "train_results.json").read_text("utf-8"))
        shape = json.loads((model / "settings.json").read_text("utf-8"))["plan"]["shape"]
        per_step = results["target_tokens"] // results["steps"]
        settings = ["--device", device, "--score", "--batch-labels", str(per_step)]
        if device == "cuda":
            settings += ["--bfloat16"] if has_bfloat16(torch.device(device)) else []
            settings += ["--workers", str(min(harness.CORES - 1, BATCH_WORKERS))]
        (theirs,) = stock(task, model, results["train_runtime"] / 60, settings)
    speed = round(results["target_tokens"] / results["train_runtime"])
    return {
        "model": "{encoder_layers}+{decoder_layers} layers, width {d_model}".format(**shape),
        "target tokens a step": per_step,
        "seconds in steps": round(results["train_runtime"]),
        "target tokens a second": f"{speed:,} / {theirs['tokens_per_second']:,}",
        "speed ratio": speed / theirs["tokens_per_second"],
        "test BLEU": f"{scores['bleu']:.1f} / {theirs['test_bleu']:.1f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, nargs="?", help="holds multi30k/raw and news-en-fr")
    parser.add_argument("--device", default="cuda", choices=list(RUNS))
    args = parser.parse_args()
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch finds no CUDA device; `--device cpu` rehearses without one")
    if args.data:
        folder, sentences = args.data / "multi30k" / "raw", args.data / "news-en-fr" / "test"
        task = Task([folder / "train"], folder / "valid", folder / "test2016", EN_FR, [])
    else:
        sentences = DEMO / "valid.tsv"
        task = Task([DEMO / "train.tsv"], sentences, sentences, EN_FR, [])

    def python(*arguments: Any) -> None:
        if status := subprocess.call([sys.executable, *arguments], cwd=harness.CHECKOUT):
            sys.exit(status)

    if args.device == "cuda":
        python("-m", "pytest", "-q", "-m", "gpu", "tests/test_gpu.py", "tests/core")
    runs = RUNS[args.device].items()
    harness.print_table([{"run": name} | compare_training(task, args.device, *run) for name, run in runs])
    decoding = ["--corpus", sentences.resolve(), "--device", args.device, *DECODING[args.device]]
    python("scripts/benchmark_decoding.py", *decoding)
    if args.device == "cuda":
        print(f"The GPU is one {torch.cuda.get_device_name()}.")


if __name__ == "__main__":
    main()
