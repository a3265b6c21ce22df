"""The time to the first step of `crossdec train`, with an empty cache and with a full one (Linux only).

    python scripts/benchmark_preparation.py $DATA/general-en-fr/europarl --source-lang en --target-lang fr

The arguments are those of the command, without --output. The time runs until the first step's checkpoint
appears. Memory is the peak resident size, which includes the memory-mapped Arrow files.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path


def first_step(arguments: list[str], output: Path, cache: Path) -> str:
    command = [sys.executable, "-m", "crossdec", "train", *arguments, "--save-steps", "1", "--output", output]
    started = time.monotonic()
    # A killed run leaves its temporary files, so they go beside the output.
    environment = os.environ | {"HF_ASSETS_CACHE": str(cache), "TMPDIR": str(output.parent)}
    with subprocess.Popen(command, env=environment) as process:
        while not any(output.glob("checkpoint-*")):
            if process.poll() is not None:
                sys.exit("The command ended before its first step.")
            time.sleep(0.1)
        seconds = time.monotonic() - started
        status = Path(f"/proc/{process.pid}/status").read_text()
        process.kill()
    kilobytes = int(status.partition("VmHWM:")[2].split()[0])
    return f"first step after {seconds:.0f} s, peak {kilobytes * 1024 / 1e9:.2f} GB"


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1] in ("-h", "--help"):
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for run in ("first", "second"):
            print(f"{run} run: {first_step(sys.argv[1:], folder / run, folder / 'cache')}", flush=True)


if __name__ == "__main__":
    main()
