"""What the guards on numbers, spans and form catch, and what they cost in BLEU and speed.

    python scripts/benchmark_guards.py $DATA/news-en-fr/valid --engine ctranslate2
    python scripts/benchmark_guards.py $DATA/news-en-fr/valid --model google-t5/t5-small --limit 300

The same loaded model translates each segment twice: bare, from the tokenizer straight to the search, and
through `Translator`. Numbers are compared by the values that Babel's strict parser reads, in each language.
"""

import argparse
import json
import re
import time
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

from babel.numbers import NumberFormatError, parse_decimal
from sacrebleu import corpus_bleu

from crossdec import Translator
from crossdec.system.text_files import read_lines
from crossdec.translation.attempts import GROWTH, SLACK

NUMERAL = re.compile(r"(?<!\d)\d{1,3}(?:\s\d{3}(?!\d))+(?:[.,]\d+)*|\d+(?:[.,]\d+)*")
ROUNDS = 4  # the two take turns, so that a change in the machine's load falls on both


def numbers(text: str, *languages: str) -> Counter[Decimal]:
    """Each number's value in the first of the languages that can read it, or else its runs of digits."""
    found: Counter[Decimal] = Counter()
    for numeral in NUMERAL.findall(text):
        values = []
        for language in languages:
            with suppress(NumberFormatError):
                spelled = re.sub(r"\s", "\u202f", numeral)
                values.append(parse_decimal(spelled, language, strict=True))
        found.update(values[:1] or map(Decimal, re.findall(r"\d+", numeral)))
    return found


def bare(translator: Translator, texts: list[str], beams: int) -> list[str]:
    searcher = translator._texts.searcher
    sources = searcher.codec.sources(texts)
    limits = [min(searcher.longest, GROWTH * len(source) + SLACK) for source in sources]
    found = searcher.model.search(sources, limits, searcher.direction, beams=beams)
    return [searcher.codec.text(best.ids) for (best,) in found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", help="the common prefix of two aligned files")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--source-lang", default="en")
    parser.add_argument("--target-lang", default="fr")
    parser.add_argument("--engine", default="torch")
    parser.add_argument("--int8", action="store_true")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument(
        "--limit", type=int, metavar="N", help="take N segments, spread evenly over the corpus"
    )
    parser.add_argument("--output", type=Path, metavar="FILE", help="save every segment, as JSON Lines")
    args = parser.parse_args()

    sides = (read_lines(Path(f"{args.corpus}.{lang}")) for lang in (args.source_lang, args.target_lang))
    pairs = list(zip(*sides, strict=True))
    count = min(args.limit or len(pairs), len(pairs))
    sources, references = map(list, zip(*(pairs[n * len(pairs) // count] for n in range(count)), strict=True))
    names = ("source_lang", "target_lang", "engine", "int8", "threads")
    translator = Translator(args.model, **{name: getattr(args, name) for name in names})
    translator.details(["Pay <b>1,500</b> to Zoë 東京."])  # what is loaded only once is not timed

    plain, guarded, seconds = [], [], [0.0, 0.0]
    size = -(-count // ROUNDS)
    for at in range(0, count, size):
        texts, start = sources[at : at + size], time.perf_counter()
        plain += bare(translator, texts, args.beams)
        middle = time.perf_counter()
        guarded += translator.details(texts, beams=args.beams, split=False, align=False)
        seconds = [seconds[0] + middle - start, seconds[1] + time.perf_counter() - middle]

    kinds = [{warning.kind for warning in one.warnings} for one in guarded]
    print(f"{args.model}, {args.engine}{' int8' * args.int8}, {args.beams} beams, {count:,} segments")
    print(
        "| | BLEU | segments a second | numbers changed | without a warning |", "| --- " * 5 + "|", sep="\n"
    )
    systems = [("bare", plain, [set()] * count), ("guarded", [one.text for one in guarded], kinds)]
    for (name, texts, warned), taken in zip(systems, seconds, strict=True):
        changed = [
            row
            for row in range(count)
            if numbers(sources[row], args.source_lang)
            != numbers(texts[row], args.target_lang, args.source_lang)
        ]
        silent = [row for row in changed if "number" not in warned[row]]
        bleu = corpus_bleu(texts, [references]).score
        print(f"| {name} | {bleu:.2f} | {count / taken:.1f} | {len(changed)} | {len(silent)} |")
    shares = Counter(kind for own in kinds for kind in own).most_common()
    print("Segments with a warning:", ", ".join(f"{kind} {n / count:.2%}" for kind, n in shares) or "none")
    for row in silent:
        print(f"No warning: {sources[row]!r} → {guarded[row].text!r}")
    if args.output:
        rows = zip(sources, references, plain, guarded, strict=True)
        records = (
            {
                "source": a,
                "reference": b,
                "bare": c,
                "guarded": d.text,
                "warnings": list(map(vars, d.warnings)),
            }
            for a, b, c, d in rows
        )
        args.output.write_text(
            "".join(json.dumps(one, ensure_ascii=False) + "\n" for one in records), "utf-8"
        )


if __name__ == "__main__":
    main()
