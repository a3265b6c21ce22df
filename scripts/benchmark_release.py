"""Train for a fixed number of steps with this checkout and with an earlier one, and compare the two.

    python scripts/benchmark_release.py ../release $DATA/multi30k/raw --steps 300

The checkouts take turns, and each round has its own seed. Each model is scored on the validation set by this
checkout's `crossdec evaluate`. benchmark_decoding.py compares decoding, with `--baseline`.
"""

import json
import tempfile
from pathlib import Path
from statistics import mean

import harness


def main() -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("baseline", type=harness.checkout, help="a checkout of an earlier crossdec")
    parser.add_argument("folder", type=Path, help="holds train.LANG and valid.LANG")
    parser.add_argument("--steps", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    args, others = parser.parse_known_args()
    checkouts = {"ours": harness.CHECKOUT, "baseline": args.baseline}
    valid = args.folder / "valid"
    flags = [args.folder / "train", "--valid", valid, *harness.language_flags(args), *others]

    def train(name: str, seed: int) -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            model = Path(folder, "model")
            budget = ["--max-steps", args.steps, "--seed", seed, "--output", model]
            harness.run_crossdec("train", *flags, *budget, code=checkouts[name])
            results = json.loads((model / "train_results.json").read_text("utf-8"))
            scores = json.loads(harness.run_crossdec("evaluate", valid, "--model", model, "--json").output)
        return {
            "target tokens": results["target_tokens"],
            "tokens a second": round(results["target_tokens"] / results["train_runtime"]),
            "BLEU": scores["bleu"],
            "chrF": scores["chrf"],
        }

    runs = harness.take_turns(list(checkouts), args.rounds, train)
    harness.print_table(
        [{"code": name, "seed": seed, **run} for name in runs for seed, run in enumerate(runs[name])]
    )
    seconds = ([1 / run["tokens a second"] for run in each] for each in runs.values())
    means = " / ".join(f"{mean(run['chrF'] for run in each):.2f}" for each in runs.values())
    harness.print_table([{"speed ratio": harness.speed_ratio(*seconds), "mean chrF": means}])
    harness.print_machine()


if __name__ == "__main__":
    main()
