"""Measure what the checks on translations catch, and what they cost in BLEU and speed.

    python scripts/benchmark_guards.py $DATA/news-en-fr/valid --engine ctranslate2
    python scripts/benchmark_guards.py $DATA/news-en-fr/valid --model google-t5/t5-small --limit 300

The same loaded model translates each segment twice: bare, from the tokenizer straight to the search, and
through `Translator`. Numbers are compared by the values that Babel's strict parser reads, in each language.
"""

import json
import re
from collections import Counter
from contextlib import suppress
from decimal import Decimal
from pathlib import Path

import harness
from babel.numbers import NumberFormatError, parse_decimal
from sacrebleu import corpus_bleu

from crossdec import Translator

NUMERAL = re.compile(r"(?<!\d)\d{1,3}(?:\s\d{3}(?!\d))+(?:[.,]\d+)*|\d+(?:[.,]\d+)*")
ROUNDS = 6  # each takes another part of the corpus


def numbers(text: str, *languages: str) -> Counter[Decimal]:
    """Count each number's value in the first language that can read it, or else its runs of digits."""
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
    limits = list(map(searcher.limit, sources))
    found = searcher.model.search(sources, limits, searcher.direction, beams=beams)
    return [searcher.codec.text(best.ids) for (best,) in found]


def main() -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--limit", type=int, metavar="N", help="take N pairs, spread over the corpus")
    parser.add_argument("--output", type=Path, metavar="FILE", help="save every segment, as JSON Lines")
    harness.add_model(parser)
    args = parser.parse_args()
    pairs = harness.spread(harness.read_pairs(args.corpus, args.source_lang, args.target_lang), args.limit)
    sources, references = map(list, zip(*pairs, strict=True))
    translator = harness.open_translator(args)
    systems = {
        "the bare search": lambda texts: [(text, []) for text in bare(translator, texts, args.beams)],
        "`Translator`": lambda texts: [
            (one.text, [warning.kind for warning in one.warnings])
            for one in translator.details(texts, beams=args.beams, split=False, align=False)
        ],
    }
    size = -(-len(sources) // ROUNDS)
    runs = harness.take_turns(
        list(systems), ROUNDS, lambda name, turn: harness.timed(systems[name], sources[turn * size :][:size])
    )
    results = {name: [one for _, part in runs[name] for one in part] for name in runs}

    def summary(name: str) -> dict[str, object]:
        changed = [
            kinds
            for source, (text, kinds) in zip(sources, results[name], strict=True)
            if numbers(source, args.source_lang) != numbers(text, args.target_lang, args.source_lang)
        ]
        return {
            "": name,
            "BLEU": corpus_bleu([text for text, _ in results[name]], [references]).score,
            "sentences a second": len(sources) / sum(seconds for seconds, _ in runs[name]),
            "with a changed number": len(changed),
            "of those, without a warning": sum("number" not in kinds for kinds in changed),
            "with a warning": f"{sum(bool(kinds) for _, kinds in results[name]) / len(sources):.1%}",
            "kinds": dict(Counter(kind for _, kinds in results[name] for kind in set(kinds))),
        }

    harness.print_table([summary(name) for name in systems])
    harness.print_machine()
    if args.output:
        with args.output.open("w", encoding="utf-8") as file:
            for pair, (plain, _), (text, kinds) in zip(pairs, *results.values(), strict=True):
                record = {"pair": pair, "bare": plain, "checked": text, "warnings": kinds}
                print(json.dumps(record, ensure_ascii=False), file=file)


if __name__ == "__main__":
    main()
