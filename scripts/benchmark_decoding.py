"""Time crossdec's decoding against transformers' search and CTranslate2.

Each system stays loaded in its own process, and they take turns on the same sentences and cores.
Writes decoding.json and decoding.md into the output folder, again after each row.
"""

import argparse
import json
import multiprocessing
import os
import platform
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import decoding_systems as systems
import sacrebleu
from decoding_systems import Generate, Peer, Translate, Work

GROUPS = ("tiny", "base", "engines", "bart")


@dataclass(frozen=True)
class System:
    kind: type
    folder: str
    options: dict[str, Any]
    model: str  # the crossdec folder whose weights it runs


@dataclass(frozen=True)
class Row:
    name: str
    work: Work
    pairs: list[tuple[str, str]]  # ours, and the system that it is set against


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Plan:
    """Each method named in GROUPS prepares its models, and returns its systems and rows."""

    def __init__(self, args: argparse.Namespace, scratch: str, call: Callable[..., Any]) -> None:
        self.args, self.scratch, self.call = args, scratch, call
        self.sources, self.references = self.lines(args.split, "en"), self.lines(args.split, args.target_lang)

    def lines(self, split: str, language: str) -> list[str]:
        return (self.args.data / "multi30k" / "raw" / f"{split}.{language}").read_text("utf-8").splitlines()

    def work(self, count: int, beams: int, batch: int | None, **options: Any) -> Work:
        count = max(1, round(count * self.args.scale))
        return Work(self.sources[:count], beams, batch, self.references[:count], options)

    def export(self, model: str, form: str) -> str:
        folder = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.command, "export", model, folder, "--format", form)
        return folder

    def searches(self, model: str, **options: Any) -> tuple[dict[str, System], list[tuple[str, str]]]:
        found = {
            "generate()": System(Generate, model, options, model),
            "fast_search=False": System(Generate, model, {**options, "fast_search": False}, model),
            "transformers' class": System(Generate, self.export(model, "transformers"), options, model),
        }
        return found, [("generate()", "fast_search=False"), ("generate()", "transformers' class")]

    def tiny(self) -> tuple[dict[str, System], list[Row]]:
        found, pairs = self.searches(self.args.model, max_length=128)
        return found, [
            Row(f"tiny-beam{beams}-batch{batch}", self.work(count, beams, batch), pairs)
            for batch, count in ((1, 32), (32, 320))
            for beams in (1, 4)
        ]

    def base(self) -> tuple[dict[str, System], list[Row]]:
        """Random weights never end a sentence, so all have one length, and none leaves its batch early."""
        model = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.save_base_model, self.args.model, model)
        found, pairs = self.searches(model, as_ids=True)
        lengths = {"min_new_tokens": 20, "max_new_tokens": 20, "max_length": None}
        return found, [
            Row(f"base-beam{beams}-batch{batch}", replace(work, references=None), pairs)
            for batch, count in ((1, 2), (32, 32))
            for beams in (1, 4)
            for work in [self.work(count, beams, batch, **lengths)]
        ]

    def engines(self) -> tuple[dict[str, System], list[Row]]:
        model, int8 = self.args.model, {"engine": "ctranslate2", "int8": True}
        exported, trial = (
            self.export(model, "ctranslate2"),
            self.lines("valid", "en")[: round(500 * self.args.scale) + 1],
        )
        listed = {"shortlist": True}
        found = {
            "torch engine": System(Translate, model, {}, model),
            "torch engine, shortlist": System(Translate, model, listed, model),
            "int8 engine": System(Translate, model, int8, model),
            "int8 engine, shortlist": System(Translate, model, int8 | listed, model),
            "CTranslate2 fp32": System(Peer, exported, {"compute_type": "float32", "trial": trial}, model),
            "CTranslate2 int8": System(Peer, exported, {"compute_type": "int8", "trial": trial}, model),
        }
        pairs = [
            ("torch engine", "CTranslate2 fp32"),
            ("torch engine, shortlist", "CTranslate2 fp32"),
            ("int8 engine", "torch engine"),
            ("int8 engine, shortlist", "CTranslate2 int8"),
        ]
        if fast := self.args.fast_model:
            found["fast preset, torch engine, shortlist"] = System(Translate, fast, listed, fast)
            found["fast preset, int8 engine, shortlist"] = System(Translate, fast, int8 | listed, fast)
            pairs += [(name, "CTranslate2 int8") for name in found if name.startswith("fast")]
        return found, [Row(f"engines-beam{beams}", self.work(1000, beams, None), pairs) for beams in (4, 1)]

    def bart(self) -> tuple[dict[str, System], list[Row]]:
        model = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.command, "convert", self.args.bart, model)
        news = (self.args.data / "ntrex" / "news.en").read_text("utf-8").splitlines()
        article = " ".join(news[: max(1, round(32 * self.args.scale))])
        found = {
            "generate()": System(Generate, model, {}, model),
            "the original": System(Generate, self.args.bart, {}, model),
        }
        return found, [Row("bart", Work([article], None, 1), [("generate()", "the original")])]


def measure(
    args: argparse.Namespace, found: dict[str, System], rows: list[Row], call: Callable[..., Any]
) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in found}
        loading = [
            processes[name].submit(
                systems.load, each.kind, each.folder, args.device, args.threads, **each.options
            )
            for name, each in found.items()
        ]
        for future in loading:
            future.result()
        for row in rows:
            work, names = row.work, list(found)
            brief = {"min_length": 0, "max_length": 8} if row.name == "bart" else work.options
            warm_up = replace(work, texts=work.texts[: work.batch or 200], options=brief)
            for name in names:
                processes[name].submit(systems.run, warm_up).result()
            runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
            for turn in range(args.rounds):
                for name in names[:: -1 if turn % 2 else 1]:
                    runs[name].append(processes[name].submit(systems.run, work).result())
            summaries = {name: summarise(found[name], work, runs[name], call) for name in names}
            yield {
                "row": row.name,
                "texts": len(work.texts),
                "systems": summaries,
                "comparisons": [compare(*pair, found, runs) for pair in row.pairs],
            }


def summarise(
    system: System, work: Work, runs: list[dict[str, Any]], call: Callable[..., Any]
) -> dict[str, Any]:
    last = runs[-1]
    return {
        "description": last["description"],
        "seconds": [run["seconds"] for run in runs],
        "peak_mb": last["peak_mb"],
        "bleu": work.references and sacrebleu.corpus_bleu(last["outputs"], [work.references]).score,
        "operations": call(systems.operations, system.model, work, last["outputs"]),
    }


def compare(ours: str, other: str, found: dict[str, System], runs: dict[str, Any]) -> dict[str, Any]:
    outputs = zip(runs[ours][-1]["outputs"], runs[other][-1]["outputs"], strict=True)
    return {
        "ours": ours,
        "against": other,
        "ratios": [b["seconds"] / a["seconds"] for a, b in zip(runs[ours], runs[other], strict=True)],
        "identical": sum(a == b for a, b in outputs),
        "same_model": found[ours].model == found[other].model,
    }


def table(results: dict[str, Any]) -> str:
    lines = [
        "| row | ours | against | speed ratio | same model | same output "
        "| seconds | BLEU | peak MB | of limit |",
        "|" + " --- |" * 10,
    ]
    for row in results["rows"]:
        for each in row["comparisons"]:
            both, ratios = [row["systems"][each[side]] for side in ("ours", "against")], each["ratios"]
            shares = [one["operations"] / median(one["seconds"]) / results["limit"] for one in both]
            cells = [
                row["row"],
                each["ours"],
                both[1]["description"] if each["against"] == "transformers' class" else each["against"],
                f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                "yes" if each["same_model"] else "no",
                f"{each['identical']} of {row['texts']}",
                " / ".join(f"{median(one['seconds']):.2f}" for one in both),
                " / ".join(f"{one['bleu']:.1f}" for one in both if one["bleu"] is not None),
                " / ".join(f"{one['peak_mb']:.0f}" for one in both),
                " / ".join(f"{share:.0%}" for share in shares),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    note = (
        f"Pairs of figures are ours / theirs. Ratios are the median and range of {results['rounds']} rounds, "
        f"on {results['device']} with {results['threads']} threads. Peak memory is the process's so far, "
        "which for plain CTranslate2 includes trying its settings. "
        f"The limit is {results['limit'] / 1e9:.0f} GFLOPS of float32 products, and the work set against it "
        "is that of the linear layers with every beam run to the output's length, pruned or not."
    )
    return "\n".join([*lines, "", note, ""])


def parse_arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--data", type=Path, required=True, help="holds multi30k/raw and ntrex")
    parser.add_argument("--model", required=True, help="a model trained on Multi30k, from English")
    parser.add_argument("--fast-model", help="the same, trained as long with the fast preset")
    parser.add_argument("--output", type=Path, required=True, help="folder for the results")
    parser.add_argument("--target-lang", default="fr", choices=["fr", "de"])
    parser.add_argument("--split", default="test2016", choices=["test2016", "valid"])
    parser.add_argument("--bart", default="facebook/bart-large-cnn")
    parser.add_argument("--rows", nargs="+", default=GROUPS, help="beginnings of row names: base tiny-beam4")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of sentences")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=cores)
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name.split("-")[0] not in GROUPS]:
        parser.error(f"no row is named {unknown[0]}; names begin with {', '.join(GROUPS)}")
    return args


def main() -> None:
    args = parse_arguments()
    os.environ.update(OMP_NUM_THREADS=str(args.threads), HF_HUB_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as scratch, new_process() as helper:

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            return helper.submit(function, *arguments).result()

        if not call(systems.has_device, args.device):
            print("Skipped: there is no CUDA device.")
            return
        plan = Plan(args, scratch, call)
        results = {name: getattr(args, name) for name in ("device", "threads", "rounds", "split", "scale")}
        results["machine"], results["rows"], results["limit"] = platform.platform(), [], 0
        results["versions"] = {
            name: version(name) for name in ("crossdec", "torch", "transformers", "ctranslate2")
        }
        args.output.mkdir(parents=True, exist_ok=True)
        for group in (group for group in GROUPS if any(name.startswith(group) for name in args.rows)):
            found, rows = getattr(plan, group)()
            for result in measure(
                args, found, [r for r in rows if r.name.startswith(tuple(args.rows))], call
            ):
                results["rows"].append(result)
                results["limit"] = max(
                    results["limit"], call(systems.matrix_limit, args.device, args.threads)
                )
                (args.output / "decoding.json").write_text(json.dumps(results, indent=1) + "\n", "utf-8")
                (args.output / "decoding.md").write_text(table(results), "utf-8")
        print(table(results))


if __name__ == "__main__":
    main()
