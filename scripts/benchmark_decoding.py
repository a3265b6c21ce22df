"""Time crossdec's decoding against transformers, CTranslate2 and an earlier crossdec, and its start.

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

ROWS = {  # the sentences that each takes by default, or None for all, and the speed ratio that we aim for
    "generate-beam4-batch1": (32, 3.5),
    "generate-beam4-batch32": (320, 3),
    "generate-greedy-batch32": (320, 2),
    "base-beam4-batch32": (32, 2),
    "engines-beam4": (None, 1),
    "engines-greedy": (None, 1),
    "fastest-beam4": (None, 1.5),
    "translator-beam4": (None, 1),
    "start": (None, None),
    "bart": (24, None),
}
SEARCHES = {4: "beam4", 1: "greedy"}
BASELINE = "baseline"  # the system that runs the code of --baseline
BATCH = 32
LIBRARIES = ["torch", "datasets", "transformers.modeling_utils", "transformers.pipelines"]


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
    rows: dict[str, Work | None]  # None if the row was not asked for


def new_process(with_torch: bool = True) -> ProcessPoolExecutor:
    """A fork server imports the libraries once for all the processes that use them."""
    multiprocessing.set_forkserver_preload(LIBRARIES)
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver" if with_torch else "spawn"))


class Plan:
    """The first word of a row's name is the method that prepares its models and returns its systems."""

    def __init__(self, args: argparse.Namespace, scratch: str, call: Callable[..., Any]) -> None:
        self.args, self.scratch, self.call = args, scratch, call
        self.languages = [args.source_lang, args.target_lang]
        self.flags = ["--source-lang", args.source_lang, "--target-lang", args.target_lang]
        self.name, self.is_ours, self.has_shortlist = call(systems.locate, args.model)
        self.model = self.name
        if not self.is_ours:
            self.model = self.write("convert", self.name, *self.flags) or sys.exit(1)
        self.texts, self.references = call(systems.read_pairs, args.corpus, self.languages)
        self.sources, self.first_tokens = call(systems.encode, self.model, self.languages, self.texts)

    def write(self, command: str, model: str, *flags: str) -> str | None:
        folder = tempfile.mkdtemp(dir=self.scratch)
        return folder if self.call(systems.command, command, model, folder, *flags) else None

    def work(self, row: str, beams: int, batch: int | None = None) -> Work | None:
        if row not in self.args.rows:
            return None
        chosen = sample(list(map(len, self.sources)), self.args.rows[row], batch or BATCH)
        texts, sources, references = (
            [each[index] for index in chosen] for each in (self.texts, self.sources, self.references)
        )
        limit = 2 * max(map(len, sources))
        return Work(texts, sources, beams, limit, batch, references, self.first_tokens)

    def searches(self, model: str, stock: str | None, rows: dict[str, Work | None]) -> Group:
        """Against transformers' own class with the same weights, or else its search on our class."""
        other = "transformers' class" if stock else "fast_search=False"
        found = {
            "generate()": System(Generate, model, {}),
            other: System(Generate, stock or model, {} if stock else {"fast_search": False}),
        }
        if self.args.baseline:
            found[BASELINE] = found["generate()"]
        return Group(model, found, [("generate()", name) for name in list(found)[1:]], rows)

    def generate(self) -> Group:
        stock = self.write("export", self.model, "--format", "transformers") if self.is_ours else self.name
        shapes = {f"generate-{SEARCHES[b]}-batch{size}": (b, size) for b, size in ((4, 1), (4, 32), (1, 32))}
        return self.searches(self.model, stock, {row: self.work(row, *each) for row, each in shapes.items()})

    def base(self) -> Group:
        """Random weights never end a sentence, so all have one length, and none leaves its batch early."""
        model = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.save_base_model, model)
        work = self.work("base-beam4-batch32", 4, 32)
        assert work is not None
        sources = [[3 + token % 30000 for token in ids] for ids in work.sources]
        work = replace(work, sources=sources, limit=20, references=None, options={"min_new_tokens": 20})
        stock = self.write("export", model, "--format", "transformers")
        return self.searches(model, stock, {"base-beam4-batch32": work})

    def engines(self) -> Group:
        """CTranslate2 cannot prune beams, so neither side does."""
        found = {
            "torch engine, no pruning": self.ours(Engine, beam_threshold=None),
            "CTranslate2 float32": self.peer("float32"),
        }
        rows = {f"engines-{name}": self.work(f"engines-{name}", beams) for beams, name in SEARCHES.items()}
        return Group(self.model, found, [("torch engine, no pruning", "CTranslate2 float32")], rows)

    def fastest(self) -> Group:
        """Which of the two engines is the faster depends on the CPU's int8 instructions."""
        listed, suffix = {"shortlist": self.has_shortlist}, ", shortlist" * self.has_shortlist
        found = {
            f"int8 engine{suffix}": self.ours(Engine, engine="ctranslate2", int8=True, **listed),
            f"torch engine, pruning{suffix}": self.ours(Engine, **listed),
        }
        pairs = [(name, "CTranslate2 int8") for name in found]
        found["CTranslate2 int8"] = self.peer("int8")
        return Group(self.model, found, pairs, {"fastest-beam4": self.work("fastest-beam4", 4)})

    def translator(self) -> Group:
        """Text in and out with the defaults, so protecting spans and checking the result count too."""
        found = dict.fromkeys(["Translator", BASELINE], self.ours(Translate))
        rows = {"translator-beam4": self.work("translator-beam4", 4)}
        return Group(self.model, found, [("Translator", BASELINE)], rows)

    def bart(self) -> Group:
        model = self.write("convert", self.args.bart) or sys.exit(1)
        article = [" ".join(self.texts[: self.args.rows["bart"]])]
        sources, _ = self.call(systems.encode, model, [None, None], article)
        return self.searches(model, self.args.bart, {"bart": Work(article, sources, None, None, 1)})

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
        options = {"batches": self.args.peer_batches, "prefix": list(self.first_tokens.values())}
        return System(Peer, self.exported, {"compute_type": compute_type, **options})

    @cached_property
    def exported(self) -> str:
        return self.write("export", self.model, "--format", "ctranslate2") or sys.exit(1)


def sample(lengths: list[int], count: int | None, batch: int) -> list[int]:
    """About `count` sentences: some of the batches of the whole corpus sorted by length, evenly spread.

    A few sentences of all lengths would pad far more than a real run does.
    """
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    if count is None or count >= len(order):
        return order
    batch = min(batch, count)
    pieces = count // batch
    starts = [(2 * piece + 1) * len(order) // (2 * pieces) - batch // 2 for piece in range(pieces)]
    return [index for start in starts for index in order[start : start + batch]]


def measure(args: argparse.Namespace, group: Group, call: Callable[..., Any]) -> Iterator[dict[str, Any]]:
    with ExitStack() as stack:
        processes, loading = {}, []
        for name, each in group.systems.items():
            processes[name] = stack.enter_context(new_process(with_torch=each.kind is not Peer))
            code = args.baseline if name == BASELINE else None
            arguments = code, each.kind, each.folder, args.device, args.threads
            loading.append(processes[name].submit(systems.load, *arguments, **each.options))
        for future in loading:
            future.result()
        for row, work in group.rows.items():
            if work is None:
                continue
            names = list(group.systems)
            for name in names:
                processes[name].submit(systems.warm_up, work).result()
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
        "| row | ours | against | speed ratio | target | same output | seconds | BLEU | peak MB "
        "| of matmul peak |",
        "|" + " --- |" * 10,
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
                str(1 if each["against"] == BASELINE else ROWS[row["row"]][1] or ""),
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
        "which for plain CTranslate2 includes trying its batch sizes. Only `Translator` also tokenizes. "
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
    parser.add_argument("--baseline", help="a checkout of an earlier crossdec that can load the model")
    parser.add_argument(
        "--peer-batches",
        nargs="+",
        type=int,
        default=[256, 512, 1024],
        metavar="TOKENS",
        help="plain CTranslate2 gets the fastest of these batch sizes",
    )
    parser.add_argument("--source-lang", default="en")
    parser.add_argument("--target-lang", default="fr")
    parser.add_argument("--output", type=Path, required=True, help="folder for the results")
    parser.add_argument("--bart", default="facebook/bart-large-cnn")
    parser.add_argument(
        "--rows",
        nargs="+",
        metavar="NAME[=SENTENCES]",
        help=f"beginnings of these names: {', '.join(ROWS)} (default: all but bart)",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=cores)
    args = parser.parse_args()
    if min(args.rounds, args.threads, *args.peer_batches) < 1:
        parser.error("--rounds, --threads and --peer-batches must be at least 1")
    usual = [row for row in ROWS if row != "bart" and (args.baseline or row != "translator-beam4")]
    rows = {}
    for start, _, count in (each.partition("=") for each in args.rows or usual):
        named = [row for row in ROWS if row.startswith(start)]
        if not named or (count and not (count.isdecimal() and int(count))):
            parser.error(f"--rows takes NAME or NAME=SENTENCES, where NAME begins one of {', '.join(ROWS)}")
        rows |= {row: int(count) if count else ROWS[row][0] for row in named}
    args.rows = rows
    if "translator-beam4" in rows and not args.baseline:
        parser.error("the translator row needs --baseline")
    if args.baseline and not Path(args.baseline, "crossdec", "__init__.py").is_file():
        parser.error(f"--baseline {args.baseline} holds no crossdec package")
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
        results = {name: getattr(args, name) for name in ("model", "baseline", "device", "threads", "rounds")}
        results |= {"machine": platform.platform(), "rows": [], "matmul_peak": 0}
        results["versions"] = {
            name: version(name) for name in ("crossdec", "torch", "transformers", "ctranslate2")
        }
        args.output.mkdir(parents=True, exist_ok=True)
        for group in dict.fromkeys(row.split("-")[0] for row in args.rows):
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
