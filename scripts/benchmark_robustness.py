"""What Title Case, capitals, a missing full stop and curly typography cost a model in BLEU.

    python scripts/benchmark_robustness.py $DATA/news-en-fr/valid --engine ctranslate2

Translations and references are scored in lower case, with straight quotes and no final punctuation.
"""

import argparse
import re
import string
from collections.abc import Callable

from sacrebleu import corpus_bleu

from crossdec import Translator, load_corpus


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
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", help="English and French")
    parser.add_argument("--model", default="starter")
    parser.add_argument("--engine", default="torch")
    parser.add_argument("--every", type=int, default=1, help="take one pair in this many")
    args = parser.parse_args()
    pairs = list(load_corpus(args.corpus, source_lang="en", target_lang="fr")["translation"])[:: args.every]
    references = [as_scored(pair["fr"]) for pair in pairs]
    translator = Translator(args.model, engine=args.engine, source_lang="en", target_lang="fr")
    for name, change in FORMS.items():
        found = translator.details([change(pair["en"]) for pair in pairs], align=False)
        bleu = corpus_bleu([as_scored(one.text) for one in found], [references])
        print(f"{name:22}{bleu.score:5.1f}", flush=True)


if __name__ == "__main__":
    main()
