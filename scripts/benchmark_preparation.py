"""Time `crossdec train` until its first step, with an empty cache and with a full one.

    python scripts/benchmark_preparation.py $DATA/general-en-fr/europarl --minutes 60

The other arguments go to the command.
"""

import tempfile

import harness


def main() -> None:
    args, others = harness.new_parser(__doc__).parse_known_args()
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for state in ("empty", "full"):
            run = harness.first_step(*others, *harness.language_flags(args), HF_ASSETS_CACHE=cache)
            memory = {"peak MB": round(run.resident_mb), "without mapped files": round(run.private_mb)}
            rows.append({"cache": state, "seconds to the first step": run.seconds, **memory})
    harness.print_table(rows)
    harness.print_machine()


if __name__ == "__main__":
    main()
