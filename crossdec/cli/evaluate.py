"""Translate a corpus and compare with its references: BLEU, chrF and exact matches."""

import argparse
import json
import logging
import re
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crossdec.cli import shared
from crossdec.errors import InputError
from crossdec.system.options import OverwriteOption, ReadingOptions, Whole, path, text
from crossdec.system.outputs import FolderKind, claim_folder
from crossdec.system.processes import Processes, join_processes
from crossdec.system.text_files import read_lines
from crossdec.translation.options import SearchOptions, TranslatorOptions

if TYPE_CHECKING:
    from crossdec.translation.translator import Translator

logger = logging.getLogger(__name__)

SCORES = FolderKind("scores", marks=("hypotheses.txt",))
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")  # a terminal would obey these


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help=shared.CORPUS_HELP)
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer (default: by language)")
    shared.add_flag(parser, "worst", 5, Whole(0), "list the translations with the lowest chrF")
    shared.add_flag(
        parser, "baseline", None, text, "a model or earlier --output to test against", metavar="MODEL"
    )
    shared.add_flag(parser, "output", None, path, "save the texts and the scores here", metavar="DIR")
    OverwriteOption.add_flags(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")
    ReadingOptions.add_flags(parser)
    shared.add_models(parser)
    TranslatorOptions.add_flags(parser)
    SearchOptions.add_flags(parser, skip=["n_best", "split"])


def run(args: argparse.Namespace) -> None:
    from crossdec.translation.metrics import TranslationMetrics, paired_bootstrap, worst_translations

    with ExitStack() as stack:
        with join_processes() as processes:
            output = None
            if args.output and processes.is_first:
                output = stack.enter_context(claim_folder(args.output, SCORES, overwrite=args.overwrite))
            translator = shared.open_translator(args, processes)
            language = translator.target_lang or args.target_lang
            metrics = TranslationMetrics(target_lang=language, tokenize=args.tokenize)
            corpus = shared.open_corpus(args, translator)[:]
            sources, references = _one_line_each(corpus["source"]), _one_line_each(corpus["target"])
            texts = {"sources": sources, "references": references}  # each is saved as NAME.txt
            if args.baseline is not None:
                texts["baseline"] = _baseline(args, translator, corpus["source"], processes)
            texts["hypotheses"] = _translate(args, translator, corpus["source"], processes, "model")
        if not processes.is_first:
            return

        hypotheses = texts["hypotheses"]
        scores = metrics.compute(predictions=hypotheses, references=references) | {"segments": len(sources)}
        if "baseline" in texts:
            scores["baseline"] = paired_bootstrap(hypotheses, texts["baseline"], references, metrics.bleu)
        worst = worst_translations(sources, hypotheses, references, args.worst)
        try:
            if output:
                with output.replacing() as folder:
                    (folder / "scores.json").write_bytes(f"{json.dumps(scores, indent=2)}\n".encode())
                    for name, lines in texts.items():
                        (folder / f"{name}.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
        finally:  # the scores are worth having even if they cannot be saved
            print(json.dumps(scores | {"worst": worst}) if args.json else _report(scores, worst))


def _translate(
    args: argparse.Namespace, translator: "Translator", sources: list[str], processes: Processes, whose: str
) -> list[str]:
    """Return the translations, each on one line. Their warnings are logged as a count of each kind."""
    from tqdm import tqdm

    from crossdec.translation.translator import windows

    search = SearchOptions.from_flags(args).keywords() | {"split": False, "align": False}
    found: list[Any] = []
    hide = None if processes.is_first else True
    with tqdm(total=len(sources), unit=" segments", disable=hide, leave=False) as bar:
        for window in processes.map(lambda part: list(translator.details(part, **search)), windows(sources)):
            found += window
            bar.update(len(window))
    if kinds := Counter(warning.kind for translation in found for warning in translation.warnings):
        counts = ", ".join(f"{kind} {count:,}" for kind, count in kinds.most_common())
        logger.info("The %s's translations have warnings (%s); crossdec translate lists them.", whose, counts)
    return _one_line_each([translation.text for translation in found])


def _baseline(
    args: argparse.Namespace, translator: "Translator", sources: list[str], processes: Processes
) -> list[str]:
    """Return the baseline's translations: an earlier run's saved ones, or new ones with the same flags."""
    from crossdec.translation.metrics import MAX_COMPARED

    if len(sources) > MAX_COMPARED:
        raise InputError(f"`baseline` compares at most {MAX_COMPARED:,} segments; use a part of the corpus.")
    folder = Path(args.baseline)
    if not (folder / "hypotheses.txt").is_file():
        source, target = shared.languages(args, translator)
        other = shared.open_translator(
            args, processes, model=args.baseline, source_lang=source, target_lang=target
        )
        return _translate(args, other, sources, processes, "baseline")
    saved_sources = list(read_lines(folder / "sources.txt", encoding="utf-8"))
    hypotheses = list(read_lines(folder / "hypotheses.txt", encoding="utf-8"))
    if saved_sources != _one_line_each(sources) or len(hypotheses) != len(sources):
        raise InputError(f"{folder} holds a run on another corpus; give `baseline` a run on this one.")
    return hypotheses


def _one_line_each(texts: list[str]) -> list[str]:
    """Remove the line breaks, so that sacreBLEU's command gives the same scores on the saved files."""
    return [" ".join(each.splitlines()) for each in texts]


def _report(scores: dict[str, Any], worst: list[dict[str, Any]]) -> str:
    from crossdec.translation.metrics import SIGNIFICANT

    lines = [
        f"BLEU   {scores['bleu']:6.2f}  {scores['signature']}",
        f"chrF   {scores['chrf']:6.2f}  {scores['chrf_signature']}",
        f"exact  {scores['exact']:6.2f}  percent of {scores['segments']:,} segments",
    ]
    if baseline := scores.get("baseline"):
        lines += ["", "Against the baseline, by paired bootstrap resampling:"]
        for name, key in (("BLEU", "bleu"), ("chrF", "chrf")):
            ours, theirs, p_value = scores[key], baseline[key], baseline[f"{key}_p_value"]
            verdict = "may be chance" if p_value >= SIGNIFICANT else "better" if ours > theirs else "worse"
            lines.append(f"  {name} {ours - theirs:+6.2f} from {theirs:.2f}, p = {p_value:.3f}: {verdict}")
    if worst:
        lines += ["", "The worst translations:"]
    for segment in worst:
        lines.append(f"  pair {segment['line']:,}, chrF {segment['chrf']:.1f}")
        for name in ("source", "hypothesis", "reference"):
            shown = CONTROL.sub(lambda match: ascii(match[0])[1:-1], segment[name])
            lines.append(f"    {name:<10}  {shown}")
    return "\n".join(lines)
