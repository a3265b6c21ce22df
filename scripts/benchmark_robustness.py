"""Measure what Title Case, capitals, a missing full stop and curly typography cost a model in BLEU.

    python scripts/benchmark_robustness.py $DATA/news-en-fr/valid --engine ctranslate2

Translations and references are scored in lower case, with straight quotes and no final punctuation.
"""

import re
import string
from collections.abc import Callable

import harness
from sacrebleu import corpus_bleu


def without_stop(text: str) -> str:
    return re.sub(r"[\s.!?]+$", "", text)


def curly(text: str) -> str:
    return re.sub(r'"([^"]*)"', r"“\1”", text).replace("'", "’").replace(" - ", " – ")


def as_scored(text: str) -> str:
    return without_stop(re.sub(r"«\s*|\s*»|[“”]", '"', text).replace("’", "'").lower())


FORMS: dict[str, Callable[[str], str]] = {
    "as written": str,
    "Title Case": string.capwords,
    "CAPITALS": str.upper,
    "no final punctuation": without_stop,
    "curly typography": curly,
}


def main() -> None:
    parser = harness.new_parser(__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--limit", type=int, metavar="N", help="take N pairs, spread over the corpus")
    harness.add_model(parser)
    args = parser.parse_args()
    pairs = harness.spread(harness.read_pairs(args.corpus, args.source_lang, args.target_lang), args.limit)
    references = [as_scored(target) for _, target in pairs]
    translator = harness.open_translator(args)

    def bleu(change: Callable[[str], str]) -> float:
        found = translator.details([change(source) for source, _ in pairs], align=False)
        return corpus_bleu([as_scored(one.text) for one in found], [references]).score

    harness.print_table([{name: bleu(change) for name, change in FORMS.items()}])


if __name__ == "__main__":
    main()
