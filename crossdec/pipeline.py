# crossdec core: this file is copied into every saved model.
"""`pipeline("translation")`: whole segments, through the tokenizer and `generate()` alone."""

from typing import Any

from transformers import Pipeline

from .direction import Direction
from .errors import InputTypeError


class TranslationPipeline(Pipeline):
    """Returns `[{"translation_text": ...}]`.

    Takes `src_lang`, `tgt_lang`, `truncation` and the options of `generate()`.
    """

    _load_tokenizer = True
    _load_processor = False
    _load_image_processor = False
    _load_feature_extractor = False

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        results = super().__call__(inputs, *args, **kwargs)
        if isinstance(inputs, list) and all(len(result) == 1 for result in results):
            return [result[0] for result in results]
        return results

    def _sanitize_parameters(self, **kwargs: Any) -> tuple[Any, Any, Any]:
        encoding = {name: kwargs[name] for name in ("src_lang", "tgt_lang", "truncation") if name in kwargs}
        kwargs.pop("truncation", None)
        return encoding, kwargs, {}

    def preprocess(
        self, text: str, src_lang: str | None = None, tgt_lang: str | None = None, truncation: Any = False
    ) -> Any:
        if not isinstance(text, str):
            raise InputTypeError(f"The pipeline takes a string or a list of them, not {type(text).__name__}.")
        direction = Direction.choose(self.model.config, src_lang, tgt_lang)
        cuts = truncation not in (None, False, "do_not_truncate")
        ids = direction.encode_sources(self.tokenizer, [text], self.longest() if cuts else None)
        return self.tokenizer.pad({"input_ids": ids}, return_tensors="pt")

    def _forward(
        self, inputs: Any, src_lang: str | None = None, tgt_lang: str | None = None, **options: Any
    ) -> Any:
        direction = Direction.choose(self.model.config, src_lang, tgt_lang)
        saved = self.model.generation_config
        is_limited = saved.max_length or saved.max_new_tokens
        if not is_limited and "max_new_tokens" not in options and "generation_config" not in options:
            options.setdefault("max_length", self.longest())  # T5 sets none, and would be cut at 20 tokens
        ids = self.model.generate(**inputs, **{**direction.generate_options(), **options})
        return {"ids": ids.unflatten(0, (len(inputs["input_ids"]), -1))}  # (batch, hypotheses, tgt_len)

    def longest(self) -> int:
        return min(self.tokenizer.model_max_length, self.model.config.max_position_embeddings)

    def postprocess(self, outputs: Any) -> list[dict[str, str]]:
        as_written = {"clean_up_tokenization_spaces": False}  # T5's drops the French space before ! and ?
        texts = self.tokenizer.batch_decode(outputs["ids"][0], skip_special_tokens=True, **as_written)
        return [{"translation_text": text} for text in texts]
