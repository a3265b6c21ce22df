"""The memory that `crossdec train` needs to prepare a large corpus and start training on it (Linux only).

    python scripts/benchmark_memory.py $DATA/tatoeba-en-fr/train.tsv

Each pair of the large corpus joins two random ones of the table, so hardly any is repeated. Memory is the
peak of what is not file-backed: the system can drop the pages of the Arrow files whenever it needs them.
"""

import argparse
import random
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def private_megabytes(process: int) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s+(\d+)", status))) * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", type=Path, help="English TAB French")
    parser.add_argument("--pairs", type=int, default=1_600_000)
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    pairs = [line.split("\t") for line in args.table.read_text("utf-8").rstrip("\n").split("\n")]
    draw = random.Random(0)

    with tempfile.TemporaryDirectory() as folder:
        corpus = Path(folder, "large.tsv")
        with corpus.open("w", encoding="utf-8") as file:
            for _ in range(args.pairs):
                first, second = draw.sample(pairs, 2)
                print(f"{first[0]} {second[0]}\t{first[1]} {second[1]}", file=file)
        command = [sys.executable, "-m", "crossdec", "train", corpus, "--output", Path(folder, "model")]
        command += [
            "--no-cache",
            "--source-lang",
            "en",
            "--target-lang",
            "fr",
            "--max-steps",
            str(args.steps),
        ]
        started, peak = time.monotonic(), 0.0
        with subprocess.Popen(command) as process:
            while process.poll() is None:
                peak = max(peak, private_megabytes(process.pid))
                time.sleep(0.02)
        if process.returncode:
            sys.exit(process.returncode)
        size, seconds = corpus.stat().st_size / 1e6, time.monotonic() - started
    print(f"{args.pairs:,} pairs ({size:.0f} MB), {args.steps} steps: {seconds:.0f} s, peak {peak:.0f} MB")


if __name__ == "__main__":
    main()
