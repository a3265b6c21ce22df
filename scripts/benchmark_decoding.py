"""Time crossdec's decoding against transformers' search and CTranslate2, and the command's start.

Each system stays loaded in its own process, and they take turns on the same sentences and cores.
Writes decoding.json and decoding.md into the output folder, again after each row.
"""

import argparse
import json
import multiprocessing
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from statistics import median
from typing import Any

import decoding_systems as systems
import sacrebleu
from decoding_systems import Engine, Generate, Peer, Translate, Work

GROUPS = ("generate", "base", "engines", "fastest", "start", "bart")
SEARCHES = {4: "beam4", 1: "greedy"}


@dataclass(frozen=True)
class System:
    kind: type
    folder: str
    options: dict[str, Any]


@dataclass(frozen=True)
class Group:
    model: str  # the crossdec folder whose weights all its systems run
    systems: dict[str, System]
    pairs: list[tuple[str, str]]  # ours, and the system that it is set against
    rows: dict[str, Work]


def new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


class Plan:
    """Each method named in GROUPS prepares its models, and returns its systems and rows."""

    def __init__(self, args: argparse.Namespace, scratch: str, call: Callable[..., Any]) -> None:
        self.args, self.scratch, self.call = args, scratch, call
        self.languages = [args.source_lang, args.target_lang]
        self.flags = ["--source-lang", args.source_lang, "--target-lang", args.target_lang]
        self.name, self.is_ours, self.has_shortlist = call(systems.locate, args.model)
        self.model = self.name
        if args.shortlist_corpus or not self.is_ours:
            listed = ["--shortlist", args.shortlist_corpus] if args.shortlist_corpus else []
            self.model = self.write("convert", self.name, *self.flags, *listed) or sys.exit(1)
            self.has_shortlist = bool(listed)
        self.texts, self.references = call(systems.read_pairs, args.corpus, self.languages)
        self.sources, self.first_tokens = call(systems.encode, self.model, self.languages, self.texts)
        self.sentences = min(args.sentences or len(self.texts), len(self.texts))

    def write(self, command: str, model: str, *flags: str) -> str | None:
        folder = tempfile.mkdtemp(dir=self.scratch)
        return folder if self.call(systems.command, command, model, folder, *flags) else None

    def work(self, count: int, beams: int, batch: int | None = None) -> Work:
        """`count` sentences, spread evenly over the corpus."""
        texts, sources, references = (
            spread(each, count) for each in (self.texts, self.sources, self.references)
        )
        return Work(texts, sources, beams, batch, references, self.first_tokens)

    def searches(self, model: str, stock: str | None, rows: dict[str, Work]) -> Group:
        """Against transformers' own class with the same weights, or else its search on our class."""
        other = "transformers' class" if stock else "fast_search=False"
        found = {
            "generate()": System(Generate, model, {}),
            other: System(Generate, stock or model, {} if stock else {"fast_search": False}),
        }
        return Group(model, found, [("generate()", other)], rows)

    def generate(self) -> Group:
        stock = self.write("export", self.model, "--format", "transformers") if self.is_ours else self.name
        counts = {1: min(32, self.sentences // 12), 32: min(320, max(32, self.sentences // 64 * 32))}
        rows = {
            f"generate-{SEARCHES[beams]}-batch{batch}": self.work(
                min(self.sentences, counts[batch]), beams, batch
            )
            for beams, batch in ((4, 1), (4, 32), (1, 32))
        }
        return self.searches(self.model, stock, rows)

    def base(self) -> Group:
        """Random weights never end a sentence, so all have one length, and none leaves its batch early."""
        model = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.save_base_model, model)
        work = self.work(min(32, self.sentences), 4, 32)
        sources = [[3 + token % 30000 for token in ids] for ids in work.sources]
        work = replace(
            work, sources=sources, references=None, options={"min_new_tokens": 20, "max_new_tokens": 20}
        )
        stock = self.write("export", model, "--format", "transformers")
        return self.searches(model, stock, {"base-beam4-batch32": work})

    def engines(self) -> Group:
        """CTranslate2 cannot prune beams, so the first comparison has no pruning on either side."""
        found = {
            "torch engine, no pruning": self.ours(Engine, beam_threshold=None),
            "torch engine": self.ours(Engine),
            "CTranslate2 float32": self.peer("float32"),
        }
        pairs = [(name, "CTranslate2 float32") for name in found if name.startswith("torch")]
        rows = {f"engines-{name}": self.work(self.sentences, beams) for beams, name in SEARCHES.items()}
        return Group(self.model, found, pairs, rows)

    def fastest(self) -> Group:
        options = {"engine": "ctranslate2", "int8": True, "shortlist": self.has_shortlist}
        name = "int8, shortlist" if self.has_shortlist else "int8"
        found = {
            f"engine, {name}": self.ours(Engine, **options),
            f"Translator, {name}": self.ours(Translate, **options),
        }
        pairs = [(name, "CTranslate2 int8") for name in found]
        found["CTranslate2 int8"] = self.peer("int8")
        return Group(self.model, found, pairs, {"fastest-beam4": self.work(self.sentences, 4)})

    def bart(self) -> Group:
        model = self.write("convert", self.args.bart) or sys.exit(1)
        article = [" ".join(self.texts[: min(24, self.sentences)])]
        sources, _ = self.call(systems.encode, model, [None, None], article)
        return self.searches(model, self.args.bart, {"bart": Work(article, sources, None, 1)})

    def start(self) -> dict[str, list[float]]:
        """Seconds to the first translation. The first run with CTranslate2 converts the model."""
        command = ["translate", "I am good.", "--model", self.name, *self.flags, "--engine"]
        times = {"ctranslate2, first use": [systems.first_output(*command, "ctranslate2")]}
        for engine in ["ctranslate2", "torch"] * self.args.rounds:
            times.setdefault(engine, []).append(systems.first_output(*command, engine))
        return times

    def ours(self, kind: type, **options: Any) -> System:
        return System(kind, self.model, {"languages": self.languages, **options})

    def peer(self, compute_type: str) -> System:
        prefix = list(self.first_tokens.values())
        return System(
            Peer, self.exported, {"compute_type": compute_type, "trial": self.trial, "prefix": prefix}
        )

    @cached_property
    def exported(self) -> str:
        return self.write("export", self.model, "--format", "ctranslate2") or sys.exit(1)

    @cached_property
    def trial(self) -> list[list[int]]:
        texts, _ = self.call(systems.read_pairs, self.args.valid or self.args.corpus, self.languages)
        return self.call(
            systems.encode, self.model, self.languages, spread(texts, min(200, self.sentences // 2))
        )[0]


def spread(items: list[Any], count: int) -> list[Any]:
    count = min(max(1, count), len(items))
    return [items[index * len(items) // count] for index in range(count)]


def measure(args: argparse.Namespace, group: Group, call: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        processes = {name: stack.enter_context(new_process()) for name in group.systems}
        loading = [
            processes[name].submit(
                systems.load, each.kind, each.folder, args.device, args.threads, **each.options
            )
            for name, each in group.systems.items()
        ]
        for future in loading:
            future.result()
        for row, work in group.rows.items():
            if not row.startswith(tuple(args.rows)):
                continue
            names, few = list(group.systems), work.batch or 16
            brief = work.options | {"min_length": 0, "min_new_tokens": 0, "max_new_tokens": 8}
            warm_up = replace(work, texts=work.texts[:few], sources=work.sources[:few], options=brief)
            for name in names:
                processes[name].submit(systems.run, warm_up).result()
            runs: dict[str, list[dict[str, Any]]] = {name: [] for name in names}
            for turn in range(args.rounds):
                for name in names[:: -1 if turn % 2 else 1]:
                    runs[name].append(processes[name].submit(systems.run, work).result())
            yield {
                "row": row,
                "texts": len(work.texts),
                "systems": {name: summarise(group, work, runs[name], call) for name in names},
                "comparisons": [compare(*pair, runs) for pair in group.pairs],
            }


def summarise(
    group: Group, work: Work, runs: list[dict[str, Any]], call: Callable[..., Any]
) -> dict[str, Any]:
    last = runs[-1]
    last["texts"], operations = call(systems.judge, group.model, work, last["outputs"])
    return {
        "description": last["description"],
        "seconds": [run["seconds"] for run in runs],
        "peak_mb": last["peak_mb"],
        "bleu": work.references and sacrebleu.corpus_bleu(last["texts"], [work.references]).score,
        "operations": operations,
    }


def compare(ours: str, other: str, runs: dict[str, Any]) -> dict[str, Any]:
    kind = "texts" if isinstance(runs[ours][-1]["outputs"][0], str) else "outputs"
    return {
        "ours": ours,
        "against": other,
        "ratios": [b["seconds"] / a["seconds"] for a, b in zip(runs[ours], runs[other], strict=True)],
        "identical": sum(a == b for a, b in zip(runs[ours][-1][kind], runs[other][-1][kind], strict=True)),
    }


def table(results: dict[str, Any]) -> str:
    lines = [
        "| row | ours | against | speed ratio | same output | seconds | BLEU | peak MB | of matmul peak |",
        "|" + " --- |" * 9,
    ]
    for row in results["rows"]:
        for each in row["comparisons"]:
            both, ratios = [row["systems"][each[side]] for side in ("ours", "against")], each["ratios"]
            shares = [one["operations"] / median(one["seconds"]) / results["matmul_peak"] for one in both]
            cells = [
                row["row"],
                each["ours"],
                both[1]["description"] if each["against"] == "transformers' class" else each["against"],
                f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                f"{each['identical']} of {row['texts']}",
                " / ".join(f"{median(one['seconds']):.2f}" for one in both),
                " / ".join(f"{one['bleu']:.2f}" for one in both if one["bleu"] is not None),
                " / ".join(f"{one['peak_mb']:.0f}" for one in both),
                " / ".join(f"{share:.0%}" for share in shares),
            ]
            lines.append(f"| {' | '.join(cells)} |")
    note = (
        f"Pairs of figures are ours / theirs. Ratios are the median and range of {results['rounds']} rounds, "
        f"on {results['device']} with {results['threads']} threads. Peak memory is the process's so far, "
        "which for plain CTranslate2 includes trying its settings. Only `Translator` also tokenizes. "
        f"The matmul peak is {results['matmul_peak'] / 1e9:.0f} GFLOPS in float32. The work set against it "
        "is that of the linear layers with the whole vocabulary and every beam run to the output's length, "
        "so pruning, a shortlist and int8 raise the share, and can take it past 100%."
    )
    lines = [*lines, "", note, ""] if results["rows"] else []
    if starts := results.get("start"):
        lines += [
            "| engine | seconds to the first translation | of the torch engine's |",
            "| --- | --- | --- |",
        ]
        for name, times in starts.items():
            lines.append(f"| {name} | {median(times):.2f} | {median(times) / median(starts['torch']):.2f} |")
    return "\n".join([*lines, ""])


def parse_arguments() -> argparse.Namespace:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="starter", help="a folder, a Hub name or a starter")
    parser.add_argument(
        "--corpus", required=True, help="the pairs to translate, as `crossdec evaluate` takes"
    )
    parser.add_argument("--valid", help="the pairs on which plain CTranslate2 tries its batch sizes")
    parser.add_argument("--shortlist-corpus", help="learn the model's shortlist from these pairs")
    parser.add_argument("--source-lang", default="en")
    parser.add_argument("--target-lang", default="fr")
    parser.add_argument("--output", type=Path, required=True, help="folder for the results")
    parser.add_argument("--bart", default="facebook/bart-large-cnn")
    parser.add_argument(
        "--rows", nargs="+", default=GROUPS[:-1], help="beginnings of row names (default: all but bart)"
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sentences", type=int, help="use at most this many (default: all)")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=cores)
    args = parser.parse_args()
    if unknown := [name for name in args.rows if name.split("-")[0] not in GROUPS]:
        parser.error(f"no row is named {unknown[0]}; names begin with {', '.join(GROUPS)}")
    if min(args.rounds, args.threads, 1 if args.sentences is None else args.sentences) < 1:
        parser.error("--rounds, --sentences and --threads must be at least 1")
    return args


def main() -> None:
    args = parse_arguments()
    os.environ.update(OMP_NUM_THREADS=str(args.threads), HF_HUB_DISABLE_PROGRESS_BARS="1")
    with tempfile.TemporaryDirectory() as scratch, new_process() as helper:
        # The converted copies go into the scratch folder, and the Hub's cache stays where it is.
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
        os.environ["XDG_CACHE_HOME"] = scratch

        def call(function: Callable[..., Any], *arguments: Any) -> Any:
            return helper.submit(function, *arguments).result()

        def save() -> None:
            (args.output / "decoding.json").write_text(json.dumps(results, indent=1) + "\n", "utf-8")
            (args.output / "decoding.md").write_text(table(results), "utf-8")

        if not call(systems.has_device, args.device):
            print("Skipped: there is no CUDA device.")
            return
        plan = Plan(args, scratch, call)
        results = {
            name: getattr(args, name) for name in ("model", "device", "threads", "rounds", "sentences")
        }
        results |= {"machine": platform.platform(), "rows": [], "matmul_peak": 0}
        results["versions"] = {
            name: version(name) for name in ("crossdec", "torch", "transformers", "ctranslate2")
        }
        args.output.mkdir(parents=True, exist_ok=True)
        for group in (group for group in GROUPS if any(name.startswith(group) for name in args.rows)):
            if group == "start":
                results["start"] = plan.start()
                save()
                continue
            for result in measure(args, getattr(plan, group)(), call):
                results["rows"].append(result)
                peak = call(systems.matmul_peak, args.device, args.threads)
                results["matmul_peak"] = max(results["matmul_peak"], peak)
                save()
        print(table(results))


if __name__ == "__main__":
    main()
