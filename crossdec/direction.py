# crossdec core: this file is copied into every saved model.
"""Telling a model which language to translate into: by a tag, which goes in by id, or by a task prefix.

It only reads the config's fields and calls the tokenizer, so it also runs without transformers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .errors import InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from .configuration import CrossDecConfig


@dataclass(frozen=True)
class Direction:
    """A source and a target language in the model's own codes. None leaves it to the saved defaults."""

    config: CrossDecConfig
    source_lang: str | None
    target_lang: str | None

    @classmethod
    def choose(cls, config: CrossDecConfig, source_lang: str | None, target_lang: str | None) -> Direction:
        """The first taught pair that has the given languages. A model that names none takes any."""
        pairs = taught_pairs(config, named=bool(source_lang or target_lang))
        wanted = (source_lang, target_lang)
        found = [pair for pair in pairs if all(a == b for a, b in zip(pair, wanted, strict=True) if a and b)]
        if len(found) > 1 and not config.language_pairs and not target_lang:  # task prefixes have no default
            targets = ", ".join(target for _, target in found)
            raise InputError(f"This model must be told the target language; choose one of {targets}.")
        if found:
            source_lang, target_lang = found[0][0] or source_lang, found[0][1] or target_lang
        elif pairs:
            taught = ", ".join(f"{source or 'any'}→{target or 'any'}" for source, target in pairs)
            raise InputError(
                f"This model translates {taught}, not {source_lang or 'any'}→{target_lang or 'any'}; "
                "train or convert one that does."
            )
        tags = {} if config.language_pairs else config.language_token_ids
        if tags and (target_lang or config.task == "translation") and target_lang not in tags:
            problem = f"has no language {target_lang}" if target_lang else "must be told the target language"
            raise InputError(f"This model {problem}; choose one of {', '.join(tags)}.")
        return cls(config, source_lang, target_lang)

    @property
    def prefix(self) -> str:
        """T5's task prefix, such as "translate English to French: ", or else nothing."""
        pair = (self.source_lang, self.target_lang)
        return next((text for *own, text in self.config.source_prefixes if tuple(own) == pair), "")

    @property
    def translates(self) -> bool:
        """Whether the task is translation. For T5 it is once languages are given, which choose a prefix."""
        return self.config.task == "translation" or bool(self.prefix)

    def tag(self, position: str) -> list[int]:
        """The target language's tag if this model wants it at that position, or else nothing."""
        token = self.config.language_token_ids.get(self.target_lang or "")
        return [token] if token is not None and position == self.config.language_tag_position else []

    def encode_sources(
        self, tokenizer: PreTrainedTokenizerBase, texts: list[str], max_length: int | None = None
    ) -> list[list[int]]:
        """The encoder's ids, with any prefix and tags. Cutting to `max_length` keeps the tags and <eos>."""
        tag = self.tag("first_source")
        if tag and (token := tokenizer.convert_ids_to_tokens(tag[0])).startswith("<2"):
            # MADLAD was trained on "<2fr> text", in which the piece for a space comes before the tag.
            tag = [*tokenizer([token], add_special_tokens=False)["input_ids"][0][:-1], *tag]
        cut = {"truncation": True, "max_length": max_length - len(tag)} if max_length else {}
        encoded = tokenizer([self.prefix + text for text in texts], verbose=False, **cut)["input_ids"]
        tags = self.config.language_token_ids
        if tags and self.source_lang and adds_tags(tokenizer):
            if self.source_lang not in tags:
                raise InputError(f"This model has no language {self.source_lang}; it has {', '.join(tags)}.")
            # Setting `src_lang` would change a shared tokenizer, and M2M100's refuses an added language.
            for ids in encoded:
                ids[0 if tokenizer.prefix_tokens else -1] = tags[self.source_lang]
        return [tag + ids for ids in encoded]

    def encode_targets(self, tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[list[int]]:
        """The labels: all that the decoder writes after `start_token_id`, down to `<eos>`."""
        if adds_tags(tokenizer):
            pieces = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
            encoded = [[*ids, tokenizer.eos_token_id] for ids in pieces]
        else:
            encoded = tokenizer(text_target=texts, verbose=False)["input_ids"]
        return [self.tag("first_target") + ids for ids in encoded]

    @property
    def start_token_id(self) -> int:
        """What the decoder reads first. For mBART-25 it depends on the target language."""
        return (self.tag("decoder_start") or [self.config.decoder_start_token_id])[0]

    def generate_options(self) -> dict[str, Any]:
        """The arguments of `generate()` that choose the target language."""
        tags = {
            "forced_bos_token_id": self.tag("first_target"),
            "decoder_start_token_id": self.tag("decoder_start"),
        }
        return {name: tag[0] for name, tag in tags.items() if tag}


def taught_pairs(config: CrossDecConfig, *, named: bool) -> list[list[Any]]:
    """The directions that a model is limited to, with None for any. Prefixes count only if `named`."""
    if config.language_pairs:
        return config.language_pairs
    if config.source_language or config.target_language:
        return [[config.source_language, config.target_language]]
    return [row[:2] for row in config.source_prefixes] if named and not config.language_token_ids else []


def adds_tags(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether the tokenizer puts a language's tag on every text, as those of mBART, M2M100 and NLLB do."""
    return hasattr(tokenizer, "src_lang")
