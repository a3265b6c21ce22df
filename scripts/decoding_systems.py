"""The systems that benchmark_decoding.py times. Each lives in a process of its own, so imports are local."""

import json
import math
import os
import resource
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from harness import timed

Ids = list[list[int]]


@dataclass(frozen=True)
class Work:
    texts: list[str]
    sources: Ids
    beams: int | None  # None leaves it to the model's saved settings
    limit: int | None  # the most tokens of a translation, the same for every system that is given ids
    batch: int | None = None  # None leaves it to the system
    references: list[str] | None = None
    options: dict[str, Any] = field(default_factory=dict)  # for generate()


class Generate:
    """`generate()` on batches sorted by length."""

    def __init__(self, folder: str, device: str, threads: int, **options: Any) -> None:
        import torch
        from transformers import AutoModelForSeq2SeqLM

        import crossdec  # noqa: F401

        torch.set_num_threads(threads)
        self.model = AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32).to(device)
        self.options = options

    def describe(self) -> str:
        return type(self.model).__name__

    def run(self, work: Work) -> Ids:
        import torch

        assert work.batch is not None
        order = sorted(range(len(work.sources)), key=lambda row: len(work.sources[row]))
        search = {"num_beams": work.beams} if work.beams else {}
        search |= {"max_new_tokens": work.limit, "max_length": None} if work.limit else {}
        options = {**search, **self.options, **work.options}
        eos, outputs = self.model.config.eos_token_id, {}
        for start in range(0, len(order), work.batch):
            rows = order[start : start + work.batch]
            sources = [torch.tensor(work.sources[row], device=self.model.device) for row in rows]
            ids = torch.nn.utils.rnn.pad_sequence(sources, batch_first=True, padding_value=-1)
            found = self.model.generate(ids.clamp(min=0), attention_mask=(ids >= 0).long(), **options)
            for row, tokens in zip(rows, found[:, 1:].tolist(), strict=True):
                outputs[row] = tokens[: [*tokens, eos].index(eos)]
        return [outputs[row] for row in range(len(order))]


class Engine:
    """One of crossdec's engines with its batching and workers: ids in and out, like plain CTranslate2."""

    def __init__(self, folder: str, device: str, threads: int, languages: list[str], **options: Any) -> None:
        from crossdec.engines.loaded_model import LoadedModel
        from crossdec.translation.translator import choose_direction

        self.model = LoadedModel(folder, device=device, threads=threads, **options)
        self.direction = choose_direction(self.model.config, *languages)

    def describe(self) -> str:
        return self.model.engine_name

    def run(self, work: Work) -> Ids:
        limits = [work.limit] * len(work.sources)
        found = self.model.search(work.sources, limits, self.direction, beams=work.beams or 1)
        return [best.ids for (best,) in found]


class Translate:
    """`crossdec.Translator`: text in and out, with its protections and checks."""

    def __init__(self, folder: str, device: str, threads: int, languages: list[str], **options: Any) -> None:
        import crossdec

        source, target = languages
        self.translator = crossdec.Translator(
            folder, source_lang=source, target_lang=target, device=device, threads=threads, **options
        )

    def describe(self) -> str:
        return "Translator"

    def run(self, work: Work) -> list[str]:
        return self.translator.translate(work.texts, beams=work.beams or 1)


class Peer:
    """Plain CTranslate2 in float32, without torch, with a worker for each core and its best batch size."""

    def __init__(
        self, folder: str, device: str, threads: int, *, batches: list[int], prefix: list[int]
    ) -> None:
        import ctranslate2

        # There is one file if the vocabulary is shared, and the source's sorts before the target's.
        vocabularies = [
            json.loads(file.read_bytes()) for file in sorted(Path(folder).glob("*_vocabulary.json"))
        ]
        self.tokens, self.ids = vocabularies[0], {token: id_ for id_, token in enumerate(vocabularies[-1])}
        self.prefix = [vocabularies[-1][token] for token in prefix]
        self.workers, self.batches, self.best = threads, batches, batches[0]
        self.translator = ctranslate2.Translator(folder, device, inter_threads=threads, intra_threads=1)

    def describe(self) -> str:
        return f"CTranslate2 with {self.best} tokens in a batch"

    def tune(self, work: Work) -> None:
        """Choose the fastest batch size on the timed sentences, which can only favour this side."""
        share = math.ceil(len(work.sources) / self.workers) * max(map(len, work.sources))
        sizes = sorted({min(tokens, share) for tokens in self.batches})
        self.best = min(sizes, key=lambda size: timed(self.search, work, size)[0]) if sizes[1:] else sizes[0]

    def run(self, work: Work) -> Ids:
        return self.search(work, self.best)

    def search(self, work: Work, tokens: int) -> Ids:
        results = self.translator.translate_batch(
            [[self.tokens[token] for token in ids] for ids in work.sources],
            [self.prefix] * len(work.sources) if self.prefix else None,
            beam_size=work.beams,
            max_batch_size=tokens,
            batch_type="tokens",
            max_decoding_length=work.limit,
        )
        return [[self.ids[token] for token in result.hypotheses[0]] for result in results]


system: Any = None  # this process's


def load(code: Path | None, kind: type, *args: Any, **options: Any) -> None:
    """Make this process's system. `code` is the checkout to import crossdec from, if not the usual one."""
    global system
    if code:
        sys.path.insert(0, str(code))
        import crossdec

        assert Path(crossdec.__file__).parents[1].samefile(code)
    system = kind(*args, **options)


def warm_up(work: Work) -> None:
    options = work.options | {"min_length": None, "min_new_tokens": None}
    sources = work.sources[: work.batch or 32]
    system.run(replace(work, texts=work.texts[:2], sources=sources, limit=3, options=options))
    if isinstance(system, Peer):
        system.tune(work)


def run(work: Work) -> dict[str, Any]:
    seconds, outputs = timed(system.run, work)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {"seconds": seconds, "outputs": outputs, "peak_mb": peak / 1e6, "description": system.describe()}


# Preparation, which has a process of its own too.


def save_base_model(folder: str) -> None:
    import torch

    import crossdec

    torch.manual_seed(0)
    # Marian's order of sinusoids, so that MarianMTModel can hold the very same weights.
    config = crossdec.CrossDecConfig(sinusoid_layout="halves")
    crossdec.CrossDecForConditionalGeneration(config).save_pretrained(folder)
    crossdec.train_tokenizer(["Random weights need no real tokenizer."], vocab_size=500).save_pretrained(
        folder
    )


def command(*arguments: str) -> bool:
    from crossdec.cli import main

    return not main(arguments)


def has_device(device: str) -> bool:
    import torch

    return device == "cpu" or torch.cuda.is_available()


def locate(name: str) -> tuple[str, bool]:
    """Return the model's folder or Hub name, and whether it is crossdec's."""
    from crossdec.storage import folder

    name = os.fspath(folder.resolve_starter(name))
    return name, folder.read_config(name)["model_type"] == "crossdec"


def encode(folder: str, languages: list[Any], texts: list[str]) -> tuple[Ids, dict[str, int], str]:
    """The sources with their task prefix or tag, the direction's arguments for generate(), and the prefix."""
    from transformers import AutoConfig, AutoTokenizer

    from crossdec.translation.translator import choose_direction

    direction = choose_direction(AutoConfig.from_pretrained(folder), *languages)
    sources = direction.encode_sources(AutoTokenizer.from_pretrained(folder), texts)
    return sources, direction.generate_options(), direction.prefix


def convert_to_int8(stock: str, folder: str) -> None:
    """Convert a model of transformers' own with CTranslate2's own converter."""
    from ctranslate2.converters import TransformersConverter
    from transformers import AutoTokenizer

    TransformersConverter(stock).convert(folder, quantization="int8", force=True)
    AutoTokenizer.from_pretrained(stock).backend_tokenizer.save(str(Path(folder, "tokenizer.json")))


def matmul_peak(device: str, threads: int) -> float:
    """The best rate of a large float32 matmul in any of torch's libraries, in operations a second."""
    import torch

    torch.set_num_threads(threads)
    size = 1536 if device == "cpu" else 8192
    x = torch.randn(size, size, device=device)
    kernels = [lambda: (x @ x)[0, 0].item()]
    if device == "cpu" and torch.backends.mkldnn.is_available():
        blocked = x.to_mkldnn()
        kernels.append(lambda: torch.nn.functional.linear(blocked, blocked))
    return 2 * size**3 / min(timed(kernel)[0] for kernel in kernels for _ in range(5))


def judge(folder: str, work: Work, outputs: list[Any]) -> tuple[list[str], int]:
    """The outputs as text, and the linear layers' arithmetic had every beam run to the output's length."""
    from transformers import AutoConfig, AutoTokenizer, GenerationConfig

    config, tokenizer = AutoConfig.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)
    if isinstance(outputs[0], str):
        texts, written = outputs, sum(map(len, tokenizer(text_target=outputs)["input_ids"]))
    else:
        texts = [text.strip() for text in tokenizer.batch_decode(outputs, skip_special_tokens=True)]
        written = sum(len(ids) + 1 for ids in outputs)

    def layer(side: str) -> tuple[int, int, int]:
        """The widths of the queries, of the keys, and of the feed-forward's matrices together."""
        heads = getattr(config, f"{side}_attention_heads")
        head_dim = config.head_dim or config.d_model // heads
        keys = head_dim * (getattr(config, f"{side}_key_value_heads") or heads)
        return heads * head_dim, keys, (2 + config.gated_ffn) * getattr(config, f"{side}_ffn_dim")

    queries, keys, ffn = layer("encoder")
    per_source = config.encoder_layers * (2 * queries + 2 * keys + ffn)
    queries, keys, ffn = layer("decoder")
    per_source += config.decoder_layers * 2 * keys
    per_target = config.decoder_layers * (4 * queries + 2 * keys + ffn) + config.target_vocab_size
    beams = work.beams or GenerationConfig.from_pretrained(folder).num_beams or 1
    read = sum(map(len, work.sources))
    return texts, 2 * config.d_model * (read * per_source + beams * written * per_target)
