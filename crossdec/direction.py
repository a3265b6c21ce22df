# crossdec core: this file is copied into every saved model.
"""Telling a model which language to translate into. Tags go in by id, never through the text."""

from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerBase

from .configuration import CrossDecConfig


@dataclass(frozen=True)
class Direction:
    """A source and a target language in the model's own codes. None leaves it to the saved defaults."""

    config: CrossDecConfig
    source_lang: str | None
    target_lang: str | None

    @classmethod
    def choose(cls, config: CrossDecConfig, source_lang: str | None, target_lang: str | None) -> "Direction":
        """The first taught pair that has the given languages. A model that names none takes any."""
        for source, target in config.language_pairs:
            if source_lang in (None, source) and target_lang in (None, target):
                return cls(config, source, target)
        if config.language_pairs:
            taught = ", ".join(f"{source}→{target}" for source, target in config.language_pairs)
            raise ValueError(
                f"This model translates {taught}, not {source_lang or 'any'}→{target_lang or 'any'}; "
                "train or convert one that does."
            )
        if config.language_token_ids and target_lang not in (None, *config.language_token_ids):
            raise ValueError(
                f"This model has no language {target_lang}, only {', '.join(config.language_token_ids)}."
            )
        return cls(config, source_lang, target_lang)

    def tag(self, position: str) -> list[int]:
        """The target language's tag if this model wants it at that position, or else nothing."""
        ids = self.config.language_token_ids
        return (
            [ids[self.target_lang]]
            if self.target_lang in ids and position == self.config.language_tag_position
            else []
        )

    def encode_sources(self, tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[list[int]]:
        self._set_language(tokenizer, "src_lang", self.source_lang)
        return [self.tag("first_source") + ids for ids in tokenizer(texts, verbose=False)["input_ids"]]

    def encode_targets(self, tokenizer: PreTrainedTokenizerBase, texts: list[str]) -> list[list[int]]:
        self._set_language(tokenizer, "tgt_lang", self.target_lang)
        tag = self.tag("first_target")
        encoded = tokenizer(text_target=texts, verbose=False)["input_ids"]
        return [ids if ids[: len(tag)] == tag else tag + ids for ids in encoded]  # some tokenizers add it

    def generate_options(self) -> dict[str, Any]:
        tags = {
            "forced_bos_token_id": self.tag("first_target"),
            "decoder_start_token_id": self.tag("decoder_start"),
        }
        return {name: tag[0] for name, tag in tags.items() if tag}

    def _set_language(self, tokenizer: PreTrainedTokenizerBase, side: str, code: str | None) -> None:
        """The tokenizers of mBART, M2M100 and NLLB add tags of their own."""
        if code is None or not hasattr(tokenizer, "src_lang") or getattr(tokenizer, side, None) == code:
            return
        if code not in self.config.language_token_ids:
            raise ValueError(
                f"This model has no language {code}, only {', '.join(self.config.language_token_ids)}."
            )
        setattr(tokenizer, side, code)
