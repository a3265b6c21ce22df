"""Time crossdec's decoding against transformers, CTranslate2 and an earlier crossdec, and its start.

The systems take turns on the same sentences and cores. The rows start, script and fastest time whole
commands. For the others, each system stays loaded in a process of its own.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any

import decoding_systems as systems
import harness
import sacrebleu
from decoding_systems import Engine, Generate, Peer, Translate, Work

ROWS = {  # the sentences that each takes by default, or None for all
    "generate-beam4-batch1": 32,
    "generate-beam4-batch32": 320,
    "generate-greedy-batch32": 320,
    "base-beam4-batch32": 32,
    "script-beam4": None,
    "engines-beam4": None,
    "engines-greedy": None,
    "fastest-beam4": None,
    "translator-beam4": None,
    "start": None,
    "bart": 24,
}
SEARCHES = {4: "beam4", 1: "greedy"}
BASELINE = "baseline"  # the system that runs the code of --baseline
STOCK = "transformers' class"
BATCH = 32
SCRIPT_BATCHES = {"cpu": 32, "cuda": 512}  # sentences
LIBRARIES = ["torch", "datasets", "transformers.modeling_utils", "transformers.pipelines"]
PLAIN_SCRIPT = Path(__file__).with_name("plain_translation.py")

Table = list[dict[str, Any]]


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
    """Start a worker process. A fork server imports the libraries once for all that use them."""
    multiprocessing.set_forkserver_preload(LIBRARIES)
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver" if with_torch else "spawn"))


def run_command(command: list[str]) -> tuple[float, list[str]]:
    """Return the seconds that a whole command takes, and the lines that it prints."""
    environment = os.environ | {"PYTHONPATH": str(harness.CHECKOUT), "PYTHONUTF8": "1"}
    seconds, done = harness.timed(partial(subprocess.run, command, capture_output=True, env=environment))
    if done.returncode:
        sys.exit(done.stderr.decode())
    return seconds, done.stdout.decode().removesuffix("\n").split("\n")


class Plan:
    """Prepares the models and the work of each row, in the method that the row's first word names."""

    def __init__(self, args: argparse.Namespace, scratch: str, call: Callable[..., Any]) -> None:
        self.args, self.scratch, self.call = args, scratch, call
        self.languages = [args.source_lang, args.target_lang]
        self.flags = harness.language_flags(args)
        self.name, self.is_ours = call(systems.locate, args.model)
        self.model = self.name
        if not self.is_ours:
            self.model = self.write("convert", self.name, *self.flags) or sys.exit(1)
        self.texts, self.references = zip(
            *call(harness.read_pairs, args.corpus, *self.languages), strict=True
        )
        self.sources, self.first_tokens, self.prefix = call(
            systems.encode, self.model, self.languages, list(self.texts)
        )

    def write(self, command: str, model: str, *flags: str) -> str | None:
        folder = tempfile.mkdtemp(dir=self.scratch)
        return folder if self.call(systems.command, command, model, folder, *flags) else None

    def work(self, row: str, beams: int, batch: int | None = None) -> Work | None:
        if row not in self.args.rows:
            return None
        # Whole batches of the sorted corpus: a few sentences of all lengths would pad more than a real run.
        order = sorted(range(len(self.sources)), key=lambda index: len(self.sources[index]))
        chosen = harness.spread(order, self.args.rows[row], batch or BATCH)
        texts, sources, references = (
            [each[index] for index in chosen] for each in (self.texts, self.sources, self.references)
        )
        limit = 2 * max(map(len, sources))
        return Work(texts, sources, beams, limit, batch, references, self.first_tokens)

    def searches(self, model: str, stock: str | None, rows: dict[str, Work | None]) -> Group:
        """Set `generate()` against transformers' own class, or else against its search on our class."""
        other = STOCK if stock else "fast_search=False"
        found = {
            "generate()": System(Generate, model, {}),
            other: System(Generate, stock or model, {} if stock else {"fast_search": False}),
        }
        if self.args.baseline:
            found[BASELINE] = found["generate()"]
        return Group(model, found, [("generate()", name) for name in list(found)[1:]], rows)

    def generate(self) -> Group:
        shapes = {f"generate-{SEARCHES[b]}-batch{size}": (b, size) for b, size in ((4, 1), (4, 32), (1, 32))}
        rows = {row: self.work(row, *each) for row, each in shapes.items()}
        return self.searches(self.model, self.stock, rows)

    def base(self) -> Group:
        """Take the paper's base model. Its random weights end no sentence, so none leaves its batch."""
        model = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.save_base_model, model)
        work = self.work("base-beam4-batch32", 4, 32)
        assert work is not None
        sources = [[3 + token % 30000 for token in ids] for ids in work.sources]
        work = replace(work, sources=sources, limit=20, references=None, options={"min_new_tokens": 20})
        stock = self.write("export", model, "--format", "transformers")
        return self.searches(model, stock, {"base-beam4-batch32": work})

    def engines(self) -> Group:
        """Set the torch engine against CTranslate2, which cannot prune beams, so neither side does."""
        found = {
            "torch engine, no pruning": self.ours(Engine, engine="torch", beam_threshold=None),
            "CTranslate2 float32": self.peer(),
        }
        rows = {f"engines-{name}": self.work(f"engines-{name}", beams) for beams, name in SEARCHES.items()}
        return Group(self.model, found, [("torch engine, no pruning", "CTranslate2 float32")], rows)

    def translator(self) -> Group:
        """Set `Translator` against the baseline's, so that protecting spans and checking count too."""
        found = dict.fromkeys(["Translator", BASELINE], self.ours(Translate))
        rows = {"translator-beam4": self.work("translator-beam4", 4)}
        return Group(self.model, found, [("Translator", BASELINE)], rows)

    def bart(self) -> Group:
        model = self.write("convert", self.args.bart) or sys.exit(1)
        article = [" ".join(self.texts[: self.args.rows["bart"]])]
        sources, *_ = self.call(systems.encode, model, [None, None], article)
        return self.searches(model, self.args.bart, {"bart": Work(article, sources, None, None, 1)})

    def start(self) -> Table:
        """Time the command on one sentence, by default and in torch. The first use converts the model."""
        named = [] if self.args.model == "starter" else ["--model", self.name, *self.flags]
        command = harness.command("translate", "I am good.", *named)
        os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=self.scratch)  # another row may have converted it
        first, _ = run_command(command)
        found = {"no flags": command, "--engine torch": [*command, "--engine", "torch"]}
        return [self.commands("start", found) | {"seconds on first use": first}]

    def script(self) -> Table:
        """Set the command with its defaults against a plain transformers script with sorted batches."""
        batches = [SCRIPT_BATCHES[self.args.device]]
        return self.against_script("script-beam4", [], "transformers", self.stock or sys.exit(1), batches)

    def fastest(self) -> Table:
        """Set the command at its fastest against a plain CTranslate2 script on that library's own int8."""
        flags = self.args.fastest.split()
        model = tempfile.mkdtemp(dir=self.scratch)
        self.call(systems.convert_to_int8, self.stock or sys.exit(1), model)
        return self.against_script("fastest-beam4", flags, "ctranslate2", model, self.args.peer_batches)

    def against_script(
        self, row: str, flags: list[str], library: str, model: str, batches: list[int]
    ) -> Table:
        """Time `crossdec translate`, checks included, and the plain script at each batch size."""
        work, file = self.work(row, 4), Path(self.scratch, f"{row}.txt")
        assert work is not None
        if self.first_tokens:
            sys.exit("The plain scripts take no language tags; give a model without them.")
        file.write_text("".join(f"{text}\n" for text in work.texts), "utf-8")
        hardware = ["--device", self.args.device, "--threads", str(self.args.threads)]
        ours = harness.command("translate", "--model", self.name, *self.flags, *hardware, *flags)
        run_command([*ours, "A first use may convert the model."])
        found = {" ".join(["crossdec translate", *flags]): [*ours, "--input", str(file)]}
        plain = [
            sys.executable,
            str(PLAIN_SCRIPT),
            library,
            model,
            str(file),
            "--prefix",
            self.prefix,
            *hardware,
        ]
        found |= {f"plain {library}, batches of {size}": [*plain, "--batch", str(size)] for size in batches}
        return [self.commands(row, found, work.references)]

    def commands(
        self, row: str, found: dict[str, list[str]], references: list[str] | None = None
    ) -> dict[str, Any]:
        """Return the table's row for the first command against the fastest of the others."""
        runs = harness.take_turns(list(found), self.args.rounds, lambda name, _: run_command(found[name]))
        seconds = {name: [taken for taken, _ in each] for name, each in runs.items()}
        ours, *others = found
        pair = ours, min(others, key=lambda name: median(seconds[name]))
        texts = [runs[name][-1][1] for name in pair]
        scores = [sacrebleu.corpus_bleu(each, [references]).score for each in texts if references]
        return {
            "row": row,
            "ours": ours,
            "against": pair[1],
            "speed ratio": harness.speed_ratio(*map(seconds.__getitem__, pair)),
            "same output": f"{sum(a == b for a, b in zip(*texts, strict=True))} of {len(texts[0])}",
            "seconds": " / ".join(f"{median(seconds[name]):.2f}" for name in pair),
            "BLEU": " / ".join(f"{score:.2f}" for score in scores),
        }

    def ours(self, kind: type, **options: Any) -> System:
        return System(kind, self.model, {"languages": self.languages, **options})

    def peer(self) -> System:
        options = {"batches": self.args.peer_batches, "prefix": list(self.first_tokens.values())}
        return System(Peer, self.exported, options)

    @cached_property
    def stock(self) -> str | None:
        """The model in a class of transformers' own, if one can hold it."""
        return self.write("export", self.model, "--format", "transformers") if self.is_ours else self.name

    @cached_property
    def exported(self) -> str:
        return self.write("export", self.model, "--format", "ctranslate2") or sys.exit(1)


def measure(
    args: argparse.Namespace, group: Group, call: Callable[..., Any], peak: float
) -> Iterator[dict[str, Any]]:
    """Load the group's systems, and yield the table's row for each piece of work and each pair of them."""
    with ExitStack() as stack:
        processes, loading = {}, []
        for name, each in group.systems.items():
            processes[name] = stack.enter_context(new_process(with_torch=each.kind is not Peer))
            code = args.baseline if name == BASELINE else None
            arguments = code, each.kind, each.folder, args.device, args.threads
            loading.append(processes[name].submit(systems.load, *arguments, **each.options))
        for future in loading:
            future.result()

        def run(work: Work, name: str, _: int) -> dict[str, Any]:
            return processes[name].submit(systems.run, work).result()

        for row, work in group.rows.items():
            if work is None:
                continue
            for process in processes.values():
                process.submit(systems.warm_up, work).result()
            runs = harness.take_turns(list(processes), args.rounds, partial(run, work))
            for last in (each[-1] for each in runs.values()):
                last["texts"], last["operations"] = call(systems.judge, group.model, work, last["outputs"])
            for ours, other in group.pairs:
                yield compare(row, work, {name: runs[name] for name in (ours, other)}, peak)


def compare(row: str, work: Work, runs: dict[str, list[dict[str, Any]]], peak: float) -> dict[str, Any]:
    """Return the table's row for two systems, ours first. Pairs of figures are ours / theirs."""
    ours, other = runs
    seconds = [[run["seconds"] for run in each] for each in runs.values()]
    last = [each[-1] for each in runs.values()]
    kind = "texts" if isinstance(last[0]["outputs"][0], str) else "outputs"
    identical = sum(a == b for a, b in zip(last[0][kind], last[1][kind], strict=True))
    scores = [sacrebleu.corpus_bleu(run["texts"], [work.references]) for run in last if work.references]
    shares = [run["operations"] / median(each) / peak for run, each in zip(last, seconds, strict=True)]
    return {
        "row": row,
        "ours": ours,
        "against": last[1]["description"] if other == STOCK else other,
        "speed ratio": harness.speed_ratio(*seconds),
        "same output": f"{identical} of {len(work.texts)}",
        "seconds": " / ".join(f"{median(each):.2f}" for each in seconds),
        "BLEU": " / ".join(f"{bleu.score:.2f}" for bleu in scores),
        "peak MB": " / ".join(f"{run['peak_mb']:.0f}" for run in last),
        "of matmul peak": " / ".join(f"{share:.0%}" for share in shares),
    }


def parse_arguments() -> argparse.Namespace:
    parser = harness.new_parser(__doc__)
    parser.add_argument("--model", default="starter", help="a folder, a Hub name or a starter")
    parser.add_argument(
        "--corpus", required=True, help="the pairs to translate, as `crossdec evaluate` takes"
    )
    parser.add_argument("--baseline", type=harness.checkout, help="a checkout of an earlier crossdec")
    parser.add_argument(
        "--peer-batches",
        nargs="+",
        type=int,
        default=[256, 512, 1024],
        metavar="TOKENS",
        help="plain CTranslate2 gets the fastest of these batch sizes",
    )
    parser.add_argument("--fastest", default="--int8", metavar="FLAGS", help="our flags in the fastest row")
    parser.add_argument("--bart", default="facebook/bart-large-cnn")
    parser.add_argument(
        "--rows",
        nargs="+",
        metavar="NAME[=SENTENCES]",
        help=f"beginnings of these names: {', '.join(ROWS)} (default: all but bart)",
    )
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--threads", type=int, default=harness.CORES)
    args = parser.parse_args()
    if min(args.rounds, args.threads, *args.peer_batches) < 1:
        parser.error("--rounds, --threads and --peer-batches must be at least 1")
    usual = [row for row in ROWS if row != "bart" and (args.baseline or row != "translator-beam4")]
    rows = {}
    for start, _, count in (each.partition("=") for each in args.rows or usual):
        named = [row for row in ROWS if row.startswith(start)]
        if not named or (count and not (count.isdecimal() and int(count))):
            parser.error(f"--rows takes NAME or NAME=SENTENCES, where NAME begins one of {', '.join(ROWS)}")
        rows |= {row: int(count) if count else ROWS[row] for row in named}
    args.rows = rows
    if "translator-beam4" in rows and not args.baseline:
        parser.error("the translator row needs --baseline")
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

        if not call(systems.has_device, args.device):
            print("Skipped: there is no CUDA device.")
            return
        plan = Plan(args, scratch, call)
        peak = call(systems.matmul_peak, args.device, args.threads)
        for name in dict.fromkeys(row.split("-")[0] for row in args.rows):
            group = getattr(plan, name)()
            harness.print_table(list(measure(args, group, call, peak)) if isinstance(group, Group) else group)
        print(f"The matmul peak on {args.device} is {peak / 1e9:.0f} GFLOPS in float32.")
        call(harness.print_machine)


if __name__ == "__main__":
    main()
