# crossdec core: this file is copied into every saved model.
"""Telling a model which language to translate into. Tags go in by id, never through the text."""

from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerBase

from .configuration import CrossDecConfig
from .errors import InputError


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
            raise InputError(
                f"This model translates {taught}, not {source_lang or 'any'}→{target_lang or 'any'}; "
                "train or convert one that does."
            )
        needs_tag = config.language_token_ids and (target_lang or config.task == "translation")
        if needs_tag and target_lang not in config.language_token_ids:
            problem = f"has no language {target_lang}" if target_lang else "must be told the target language"
            raise InputError(f"This model {problem}; choose one of {', '.join(config.language_token_ids)}.")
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
        encoded = tokenizer(texts, verbose=False)["input_ids"]
        tags = self.config.language_token_ids
        if tags and self.source_lang and adds_tags(tokenizer):
            if self.source_lang not in tags:
                raise InputError(
                    f"This model has no language {self.source_lang}; choose one of {', '.join(tags)}."
                )
            # Setting `src_lang` would change a shared tokenizer, and M2M100's refuses an added language.
            for ids in encoded:
                ids[0 if tokenizer.prefix_tokens else -1] = tags[self.source_lang]
        return [self.tag("first_source") + ids for ids in encoded]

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
        tags = {
            "forced_bos_token_id": self.tag("first_target"),
            "decoder_start_token_id": self.tag("decoder_start"),
        }
        return {name: tag[0] for name, tag in tags.items() if tag}


def adds_tags(tokenizer: PreTrainedTokenizerBase) -> bool:
    """The tokenizers of mBART, M2M100 and NLLB put their default language's tag on every text."""
    return hasattr(tokenizer, "src_lang")
