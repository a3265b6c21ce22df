"""Translate a corpus and compare with its references: BLEU, chrF and exact matches."""

import argparse
import json
from pathlib import Path

from crossdec.cli import options, running


def add_arguments(parser: argparse.ArgumentParser) -> None:
    running.add_corpus(parser)
    running.add_model(parser)
    running.add_search(parser)
    parser.add_argument("--tokenize", metavar="NAME", help="sacreBLEU's tokenizer (default: by language)")
    parser.add_argument(
        "--output", type=Path, metavar="DIR", help="save the sources, hypotheses, references and scores here"
    )
    options.add_overwrite(parser)
    parser.add_argument("--json", action="store_true", help="print the scores as one JSON object")


def run(args: argparse.Namespace) -> None:
    from crossdec.system.atomic import check_free

    if args.output:
        check_free(args.output, overwrite=args.overwrite, marks=("hypotheses.txt",))

    from tqdm import tqdm

    from crossdec.system.processes import join_processes
    from crossdec.translation.metrics import TranslationMetrics
    from crossdec.translation.translator import DEFAULT_BEAMS
    from crossdec.translation.windows import windows

    with join_processes() as processes:
        translator = running.open_translator(args, processes)
        metrics = TranslationMetrics(target_lang=translator.target_lang, tokenize=args.tokenize)
        corpus = running.open_corpus(args, translator)[:]
        hypotheses: list[str] = []
        hide = None if processes.is_first else True
        with tqdm(total=len(corpus["source"]), unit=" segments", disable=hide, leave=False) as bar:
            for found in processes.map(
                lambda window: translator.translate(window, beams=args.beams or DEFAULT_BEAMS, split=False),
                windows(corpus["source"]),
            ):
                hypotheses += found
                bar.update(len(found))
    if not processes.is_first:
        return

    sides = {"sources": corpus["source"], "hypotheses": hypotheses, "references": corpus["target"]}
    # One line a segment, so that sacreBLEU's own command gives the same scores on the saved files.
    sides = {name: [" ".join(text.splitlines()) for text in texts] for name, texts in sides.items()}
    scores = metrics.compute(predictions=sides["hypotheses"], references=sides["references"])
    scores["segments"] = len(hypotheses)
    if args.json:
        print(json.dumps(scores))
    else:
        print(f"BLEU   {scores['bleu']:6.2f}  {scores['signature']}")
        print(f"chrF   {scores['chrf']:6.2f}  {scores['chrf_signature']}")
        print(f"exact  {scores['exact']:6.2f}  percent of {len(hypotheses):,} segments")
    if args.output:
        _save(args.output, sides, scores)


def _save(output: Path, sides: dict[str, list[str]], scores: dict[str, object]) -> None:
    from crossdec.system.atomic import new_folder

    files = {f"{name}.txt": lines for name, lines in sides.items()}
    files["scores.json"] = [json.dumps(scores, indent=2)]
    with new_folder(output) as folder:
        for name, lines in files.items():
            (folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8", newline="\n")
