"""The systems that benchmark_decoding.py times. Each lives in a process of its own, so imports are local."""

import os
import resource
import sys
import time
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Work:
    texts: list[str]
    beams: int | None  # None leaves it to the model's saved settings
    batch: int | None = None  # None leaves it to the system
    references: list[str] | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for generate()


class Generate:
    """`generate()` on batches sorted by length. A random model's output is compared as ids."""

    def __init__(
        self, folder: str, device: str, threads: int, *, as_ids: bool = False, **options: Any
    ) -> None:
        import torch
        from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

        import crossdec  # noqa: F401

        torch.set_num_threads(threads)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).to(device)
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.as_ids, self.options = as_ids, options

    def describe(self) -> str:
        return type(self.model).__name__

    def run(self, work: Work) -> list[str]:
        assert work.batch is not None
        ids = self.tokenizer(work.texts, truncation=True, max_length=1024)["input_ids"]
        order = sorted(range(len(ids)), key=lambda row: len(ids[row]))
        outputs: dict[int, str] = {}
        options = {**self.options, **work.options, **({"num_beams": work.beams} if work.beams else {})}
        for start in range(0, len(order), work.batch):
            rows = order[start : start + work.batch]
            batch = self.tokenizer.pad({"input_ids": [ids[row] for row in rows]}, return_tensors="pt")
            found = self.model.generate(**batch.to(self.model.device), **options).tolist()
            if self.as_ids:
                texts = [" ".join(map(str, each[1:])) for each in found]
            else:
                texts = self.tokenizer.batch_decode(found, skip_special_tokens=True)
            outputs.update(zip(rows, texts, strict=True))
        return [outputs[row].strip() for row in range(len(ids))]


class Translate:
    """`crossdec.Translator` with its defaults, text protection and all."""

    def __init__(self, folder: str, device: str, threads: int, **options: Any) -> None:
        import crossdec

        self.translator = crossdec.Translator(folder, device=device, threads=threads, **options)

    def describe(self) -> str:
        return "Translator"

    def run(self, work: Work) -> list[str]:
        return self.translator.translate(work.texts, beams=work.beams or 1)


class Peer:
    """Plain CTranslate2, without torch, with the workers and batch size that run `trial` fastest."""

    def __init__(
        self, folder: str, device: str, threads: int, *, compute_type: str, trial: list[str]
    ) -> None:
        import ctranslate2
        from tokenizers import Tokenizer

        self.tokenizer: Any = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
        self.trial = trial
        self.best: dict[int | None, tuple[int, int]] = {}
        self.translators = {
            workers: ctranslate2.Translator(
                folder,
                device,
                compute_type=compute_type,
                inter_threads=workers,
                intra_threads=threads // workers,
            )
            for workers in {1, threads}
        }

    def describe(self) -> str:
        return f"CTranslate2; (workers, tokens in a batch) by beams: {self.best}"

    def run(self, work: Work) -> list[str]:
        if work.beams not in self.best:
            settings = product(self.translators, (128, 256, 512, 1024, 2048))
            self.best[work.beams] = min(
                settings, key=lambda each: timed(self.translate, self.trial, work.beams, *each)[0]
            )
        return self.translate(work.texts, work.beams, *self.best[work.beams])

    def translate(self, texts: list[str], beams: int | None, workers: int, tokens: int) -> list[str]:
        sources = [encoding.tokens for encoding in self.tokenizer.encode_batch(texts)]
        results = self.translators[workers].translate_batch(
            sources, beam_size=beams, max_batch_size=tokens, batch_type="tokens", max_decoding_length=128
        )
        ids = [[self.tokenizer.token_to_id(token) for token in result.hypotheses[0]] for result in results]
        return [text.strip() for text in self.tokenizer.decode_batch(ids)]


def timed(function: Any, *args: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = function(*args)
    return time.perf_counter() - start, result


system: Any = None  # this process's


def load(kind: type, *args: Any, **options: Any) -> None:
    global system
    system = kind(*args, **options)


def run(work: Work) -> dict[str, Any]:
    seconds, outputs = timed(system.run, work)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "outputs": outputs, "peak_mb": peak / 1e6, "description": system.describe()}


# Preparation, which has a process of its own too.


def save_base_model(tokenizer_folder: str, folder: str) -> None:
    import torch
    from transformers import AutoTokenizer

    import crossdec

    torch.manual_seed(0)
    # Marian's order of sinusoids, so that MarianMTModel can hold the very same weights.
    config = crossdec.CrossDecConfig(sinusoid_layout="halves")
    crossdec.CrossDecForConditionalGeneration(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained(tokenizer_folder).save_pretrained(folder)


def command(*arguments: str) -> None:
    from crossdec.cli import main

    if main(arguments):
        raise RuntimeError(f"crossdec {' '.join(arguments)} failed.")


def has_device(device: str) -> bool:
    import torch

    return device == "cpu" or torch.cuda.is_available()


def matrix_limit(device: str, threads: int) -> float:
    """The best rate of a large float32 product, in operations a second."""
    import torch

    torch.set_num_threads(threads)
    size = 1536 if device == "cpu" else 8192
    x = torch.randn(size, size, device=device)
    return 2 * size**3 / min(timed(lambda: (x @ x)[0, 0].item())[0] for _ in range(10))


def operations(folder: str | os.PathLike[str], work: Work, outputs: list[str]) -> int:
    """The linear layers' arithmetic, had every beam run to the length of the output and no further."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    import crossdec  # noqa: F401

    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    beams = work.beams or GenerationConfig.from_pretrained(folder).num_beams
    read = sum(map(len, tokenizer(work.texts, truncation=True, max_length=1024)["input_ids"]))
    written = work.options.get("min_new_tokens", 0) * len(outputs) or sum(
        map(len, tokenizer(outputs)["input_ids"])
    )
    d = config.d_model
    per_source = config.encoder_layers * (4 * d + 2 * config.encoder_ffn_dim) + config.decoder_layers * 2 * d
    per_target = config.decoder_layers * (6 * d + 2 * config.decoder_ffn_dim) + config.vocab_size
    return 2 * d * (read * per_source + beams * written * per_target)
