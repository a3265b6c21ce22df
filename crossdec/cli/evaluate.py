"""Translate a corpus and compare with its references: BLEU, chrF and exact matches."""

import argparse
import json
import logging
import re
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossdec.cli import options, running
from crossdec.errors import InputError

if TYPE_CHECKING:
    from crossdec.system.processes import Processes
    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

DEFAULT_WORST = 5
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a terminal would obey these

Sides = dict[str, list[str]]  # each is saved as NAME.txt


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_corpus(parser)
    running.add_model(parser)
    running.add_search(parser)
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer (default: by language)")
    parser.add_argument(
        "--worst",
        type=options.at_least(0),
        default=DEFAULT_WORST,
        metavar="N",
        help=f"list the translations with the lowest chrF (default: {DEFAULT_WORST})",
    )
    parser.add_argument(
        "--baseline",
        type=options.model,
        metavar="MODEL",
        help="test the difference from this model, or from the folder of an earlier --output",
    )
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="save the sources, hypotheses, references and scores here"
    )
    options.add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")


def run(args: argparse.Namespace) -> None:
    from crossdec.system.outputs import Kind, claim_folder
    from crossdec.system.processes import join_processes
    from crossdec.translation.evaluation import paired_bootstrap, worst_translations
    from crossdec.translation.metrics import TranslationMetrics

    with ExitStack() as stack:
        with join_processes() as processes:
            output = None
            if args.output and processes.is_first:
                kind = Kind("scores", marks=("hypotheses.txt",))
                output = stack.enter_context(claim_folder(args.output, kind, overwrite=args.overwrite))
            translator = running.open_translator(args, processes)
            language = translator.target_lang or args.target_lang
            metrics = TranslationMetrics(target_lang=language, tokenize=args.tokenize)
            corpus = running.open_corpus(args, translator)[:]
            sides = {
                "sources": _one_line_each(corpus["source"]),
                "references": _one_line_each(corpus["target"]),
            }
            if args.baseline is not None:
                sides["baseline"] = _baseline(args, translator, corpus["source"], processes)
            sides["hypotheses"] = _translate(args, translator, corpus["source"], processes, "model")
        if not processes.is_first:
            return

        hypotheses, references = sides["hypotheses"], sides["references"]
        scores = metrics.compute(predictions=hypotheses, references=references)
        scores["segments"] = len(hypotheses)
        if "baseline" in sides:
            scores["baseline"] = paired_bootstrap(hypotheses, sides["baseline"], references, metrics.bleu)
        worst = worst_translations(sides["sources"], hypotheses, references, args.worst) if args.worst else []
        try:
            if output:
                with output.replacing() as folder:
                    _save(folder, sides, scores)
        finally:
            print(json.dumps(scores | {"worst": worst}) if args.json else _report(scores, worst))


def _translate(
    args: argparse.Namespace, translator: "Translator", sources: list[str], processes: "Processes", whose: str
) -> list[str]:
    from tqdm import tqdm

    from crossdec.translation.windows import windows

    hypotheses: list[str] = []
    kinds: Counter[str] = Counter()
    hide = None if processes.is_first else True
    with tqdm(total=len(sources), unit=" segments", disable=hide, leave=False) as bar:
        translate = partial(translator.details, **running.search_options(args), split=False, align=False)
        for found in processes.map(translate, windows(sources)):
            hypotheses += [translation.text for translation in found]
            kinds.update(warning.kind for translation in found for warning in translation.warnings)
            bar.update(len(found))
    if kinds:
        counts = ", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common())
        logger.info(
            "The %s's translations have warnings (%s); crossdec translate prints each.", whose, counts
        )
    return _one_line_each(hypotheses)


def _baseline(
    args: argparse.Namespace, translator: "Translator", sources: list[str], processes: "Processes"
) -> list[str]:
    """The baseline's translations: those that an earlier run saved, or else new ones with the same flags."""
    from crossdec.system.text_files import read_lines
    from crossdec.translation.evaluation import MAX_COMPARED

    if len(sources) > MAX_COMPARED:
        raise InputError(
            f"`baseline` compares at most {MAX_COMPARED:,} segments, and the corpus has {len(sources):,}; "
            "use a part of it."
        )
    folder = Path(args.baseline)
    if not (folder / "hypotheses.txt").is_file():
        baseline = running.open_translator(
            args,
            processes,
            model=args.baseline,
            source_lang=args.source_lang or translator.source_lang,
            target_lang=args.target_lang or translator.target_lang,
        )
        return _translate(args, baseline, sources, processes, "baseline")
    saved, hypotheses = (
        list(read_lines(folder / f"{name}.txt", encoding="utf-8")) for name in ("sources", "hypotheses")
    )
    if saved != _one_line_each(sources) or len(hypotheses) != len(saved):
        raise InputError(
            f"{folder} holds the translations of another corpus; give `baseline` a run on this one."
        )
    return hypotheses


def _one_line_each(texts: list[str]) -> list[str]:
    """So that sacreBLEU's own command gives the same scores on the saved files."""
    return [" ".join(text.splitlines()) for text in texts]


def _report(scores: dict[str, Any], worst: list[dict[str, Any]]) -> str:
    from crossdec.translation.evaluation import SIGNIFICANT

    lines = [
        f"BLEU   {scores['bleu']:6.2f}  {scores['signature']}",
        f"chrF   {scores['chrf']:6.2f}  {scores['chrf_signature']}",
        f"exact  {scores['exact']:6.2f}  percent of {scores['segments']:,} segments",
    ]
    if baseline := scores.get("baseline"):
        lines += ["", "Against the baseline, by paired bootstrap resampling:"]
        for name in ("BLEU", "chrF"):
            ours, theirs, p_value = (
                scores[name.lower()],
                baseline[name.lower()],
                baseline[f"{name.lower()}_p_value"],
            )
            verdict = "may be chance" if p_value >= SIGNIFICANT else "better" if ours > theirs else "worse"
            lines.append(f"  {name} {ours - theirs:+6.2f} from {theirs:.2f}, p = {p_value:.3f}: {verdict}")
    if worst:
        lines += ["", "The worst translations:"]
    for segment in worst:
        lines.append(f"  pair {segment['line']:,}, chrF {segment['chrf']:.1f}")
        for name in ("source", "hypothesis", "reference"):
            text = CONTROL.sub(lambda match: ascii(match[0])[1:-1], segment[name])
            lines.append(f"    {name:<10}  {text}")
    return "\n".join(lines)


def _save(folder: Path, sides: Sides, scores: dict[str, Any]) -> None:
    files = {f"{name}.txt": lines for name, lines in sides.items()}
    files["scores.json"] = [json.dumps(scores, indent=2)]
    for name, lines in files.items():
        (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
