"""Translate a file's lines with transformers or CTranslate2 alone, as a careful user's own script would.

benchmark_decoding.py times this against `crossdec translate`. It imports no more than it needs.
"""

import argparse
from pathlib import Path

BEAMS = 4


def with_transformers(args: argparse.Namespace, texts: list[str]) -> list[str]:
    """Run `generate()` on batches that are sorted by length."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    torch.set_num_threads(args.threads)
    tokenizer = AutoTokenizer.from_pretrained(args.model)
    model = AutoModelForSeq2SeqLM.from_pretrained(args.model, dtype=torch.float32).to(args.device)
    sources, found = tokenizer(texts)["input_ids"], {}
    order = sorted(range(len(texts)), key=lambda row: len(sources[row]))
    for start in range(0, len(order), args.batch):
        rows = order[start : start + args.batch]
        batch = tokenizer.pad({"input_ids": [sources[row] for row in rows]}, return_tensors="pt")
        limit = {"max_new_tokens": 2 * len(sources[rows[-1]]) + 10, "max_length": None}
        ids = model.generate(**batch.to(args.device), num_beams=BEAMS, **limit)
        found |= zip(rows, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
    return [found[row] for row in range(len(texts))]


def with_ctranslate2(args: argparse.Namespace, texts: list[str]) -> list[str]:
    """Run an int8 model with a worker for each core. CTranslate2 sorts the sentences itself."""
    import ctranslate2
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(Path(args.model, "tokenizer.json")))
    sources = [each.tokens for each in tokenizer.encode_batch(texts)]
    translator = ctranslate2.Translator(
        args.model, args.device, compute_type="int8", inter_threads=args.threads, intra_threads=1
    )
    results = translator.translate_batch(
        sources,
        beam_size=BEAMS,
        max_batch_size=args.batch,
        batch_type="tokens",
        max_decoding_length=2 * max(map(len, sources)) + 10,
    )
    rows = ([tokenizer.token_to_id(token) for token in each.hypotheses[0]] for each in results)
    return [tokenizer.decode([index for index in ids if index is not None]) for ids in rows]


def main() -> None:
    libraries = {"transformers": with_transformers, "ctranslate2": with_ctranslate2}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=libraries)
    parser.add_argument("model", help="a folder in the library's own format")
    parser.add_argument("input", type=Path)
    parser.add_argument("--prefix", default="", help="T5's task prefix")
    parser.add_argument("--batch", type=int, required=True, help="sentences, or tokens for CTranslate2")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()
    texts = [args.prefix + line for line in args.input.read_text("utf-8").removesuffix("\n").split("\n")]
    print(*(" ".join(text.split()) for text in libraries[args.library](args, texts)), sep="\n")


if __name__ == "__main__":
    main()
