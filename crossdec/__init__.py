"""The encoder-decoder Transformer as a Hugging Face model. Importing it registers the Auto classes.

The names in `__all__` are the public interface; the modules that hold them are private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from crossdec.configuration import CrossDecConfig
from crossdec.engines import cpu_tuning  # noqa: F401
from crossdec.errors import CrossDecError
from crossdec.modeling import CrossDecForCausalLM, CrossDecForConditionalGeneration, CrossDecModel
from crossdec.storage.folder import STARTER_MODEL
from crossdec.storage.loading import convert  # importing it registers the Auto classes

if TYPE_CHECKING:
    from crossdec.data.corpus import load_corpus
    from crossdec.data.tokenizer import train_tokenizer
    from crossdec.explain.tracing import trace
    from crossdec.training.arguments import CrossDecTrainingArguments
    from crossdec.training.recipe.run import train
    from crossdec.training.trainer import CrossDecTrainer
    from crossdec.translation.metrics import TranslationMetrics
    from crossdec.translation.translator import Translator

__all__ = [
    "STARTER_MODEL",
    "CrossDecConfig",
    "CrossDecError",
    "CrossDecForCausalLM",
    "CrossDecForConditionalGeneration",
    "CrossDecModel",
    "CrossDecTrainer",
    "CrossDecTrainingArguments",
    "TranslationMetrics",
    "Translator",
    "convert",
    "load_corpus",
    "trace",
    "train",
    "train_tokenizer",
]

# These bring in the training and data libraries, so they load on first use.
_LAZY = {
    "CrossDecTrainer": "training.trainer",
    "CrossDecTrainingArguments": "training.arguments",
    "TranslationMetrics": "translation.metrics",
    "Translator": "translation.translator",
    "load_corpus": "data.corpus",
    "trace": "explain.tracing",
    "train": "training.recipe.run",
    "train_tokenizer": "data.tokenizer",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module 'crossdec' has no attribute {name!r}")
    return getattr(importlib.import_module(f"crossdec.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
