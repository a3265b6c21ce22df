"""Show that ten times the input takes about ten times the time and little more memory.

    python scripts/benchmark_scaling.py MODEL $DATA/tatoeba-en-fr/train.tsv

The table holds source TAB target. Each run is a process of its own. Its time is counted after a first,
tiny run, so that it leaves out the imports; its memory is the whole process's peak.
"""

import argparse
import contextlib
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def measure(command: list[str], warm_up: str, path: str) -> None:
    from crossdec.cli import main

    with tempfile.TemporaryFile("w+", encoding="utf-8") as output:
        for name in (warm_up, path):
            output.seek(0)
            start = time.perf_counter()
            with contextlib.redirect_stdout(output):
                if main([*command, name]):
                    sys.exit(1)
            seconds = time.perf_counter() - start
        output.seek(0)
        lines = sum(1 for _ in output)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(json.dumps({"lines": lines, "seconds": seconds, "megabytes": peak}))


def compare(command: list[str], lines: list[str], count: int, suffix: str, folder: Path) -> None:
    files = {size: folder / f"{size}{suffix}" for size in (10, count, 10 * count)}
    for size, file in files.items():
        drawn = random.Random(size).choices(lines, k=size)  # the same mix of lengths at each size
        file.write_text("".join(f"{line}\n" for line in drawn), encoding="utf-8")
    runs = []
    for size in (count, 10 * count):
        job = json.dumps([command, str(files[10]), str(files[size])])
        done = subprocess.run([sys.executable, __file__, "--measure", job], capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        run = json.loads(done.stdout)
        if run["lines"] != size:
            sys.exit(f"{command[0]} wrote {run['lines']:,} lines for {size:,}.")
        print(
            f"{command[0]:10} {size:9,} lines {run['seconds']:8.2f} s {run['megabytes']:8.0f} MB", flush=True
        )
        runs.append(run)
    times, memory = (runs[1][key] / runs[0][key] for key in ("seconds", "megabytes"))
    print(f"{command[0]:10} {'ratio':>15} {times:8.2f} × {memory:8.2f} ×", flush=True)


def main() -> None:
    if sys.argv[1:2] == ["--measure"]:
        measure(*json.loads(sys.argv[2]))
        return
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("table", type=Path)
    parser.add_argument("--pairs", type=int, default=50_000, help="pairs in the smaller corpus to read")
    parser.add_argument("--lines", type=int, default=2048, help="lines in the smaller text to translate")
    parser.add_argument("--engine", default="torch")
    args = parser.parse_args()
    rows = args.table.read_text(encoding="utf-8").rstrip("\n").split("\n")
    translate = ["translate", "--model", args.model, "--engine", args.engine, "--input"]
    with tempfile.TemporaryDirectory() as folder:
        compare(["corpus"], rows, args.pairs, ".tsv", Path(folder))
        compare(translate, [row.split("\t")[0] for row in rows], args.lines, ".txt", Path(folder))


if __name__ == "__main__":
    main()
