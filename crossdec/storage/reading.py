"""Reading weights and a tokenizer through transformers: whole, quietly, and one thread at a time."""

import os
import re
import threading
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers import PreTrainedModel, PreTrainedTokenizerBase
from transformers.utils import logging

from crossdec.errors import CrossDecError, InputError, MissingError
from crossdec.pretrained import hub_kernels_wanted
from crossdec.storage import folder, registry  # noqa: F401
from crossdec.storage.folder import Name

# Old checkpoints hold these. They are bookkeeping, or tables that the model computes.
NOT_WEIGHTS = re.compile(r"\.(version|_float_tensor|embed_positions\.weights)$")
# transformers runs these kinds of quantised layer with kernels from the Hub.
HUB_QUANTISATIONS = ("eetq", "fbgemm_fp8", "fp8", "gguf", "metal", "mxfp4", "mxfp8", "nvfp4")

_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit the lock, or the patches, of another thread
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back transformers' progress bars and advice; what matters in them is raised instead.

    One thread enters at a time. While transformers builds a model it patches its own classes and torch's
    functions, and two threads would restore each other's patches for good.
    """
    with _lock, warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        verbosity = logging.get_verbosity()
        logging.set_verbosity(logging.CRITICAL)
        # Unlike `disable_progress_bar`, a hook leaves the bars of the Hub's downloads alone.
        hook = logging.set_tqdm_hook(lambda _, args, kwargs: logging.EmptyTqdm(*args, **kwargs))
        try:
            yield
        finally:
            logging.set_verbosity(verbosity)
            logging.set_tqdm_hook(hook)


def some(names: Iterable[str]) -> str:
    first = sorted(names)
    return ", ".join(first[:3]) + (f" and {len(first) - 3} more" if len(first) > 3 else "")


def read_model(
    model_class: Any, name: Name, dtype: torch.dtype, copies: Mapping[str, str] | None = None
) -> PreTrainedModel:
    """transformers fills missing weights with random numbers and drops unknown ones; this refuses both.

    `copies` names weights that a checkpoint may leave out, each with the one that it then equals.
    """
    fields = folder.read_config(name)
    if not hub_kernels_wanted():
        keep_to_local_code(fields, name)
    try:
        with quiet():
            config = model_class.config_class.from_dict(fields)
    except CrossDecError:  # the config's own checks name the field and the remedy
        raise
    except Exception as error:
        raise InputError(
            f"The {folder.CONFIG} of {name} is not valid ({folder.first_line(error)}); correct it."
        ) from error
    local = folder.weights_folder(name)
    folder.read_json(local, folder.GENERATION_CONFIG)  # transformers would ignore a damaged one
    with folder.reading(name, "weights"), quiet():
        model, report = model_class.from_pretrained(
            os.fspath(local),
            config=config,
            dtype=dtype,
            weights_only=True,
            trust_remote_code=False,
            use_kernels=hub_kernels_wanted(),
            ignore_mismatched_sizes=True,
            output_loading_info=True,
        )
    model.name_or_path = model.config.name_or_path = os.fspath(folder.resolve(name))

    missing, weights = set(report["missing_keys"]), model.state_dict()
    for key, source in (copies or {}).items():
        if key in missing and source in weights and source not in missing:
            weights[key].copy_(weights[source])
            missing.remove(key)
    faults = {
        "lacks the weights": missing,
        "has the wrong shape for": [key for key, *_ in report["mismatched_keys"]],
        "has no place for": [key for key in report["unexpected_keys"] if not NOT_WEIGHTS.search(key)],
    }
    for fault, keys in faults.items():
        if keys:
            raise InputError(
                f"{name} {fault} {some(keys)}; it must be a whole {model_class.__name__} "
                f"whose weights match its {folder.CONFIG}."
            )
    return model


def keep_to_local_code(fields: dict[str, Any], name: Name) -> None:
    """Drop a config's choice of attention if it could fetch a kernel, and refuse weights that need one."""
    if re.search("/|flash", str(fields.get("attn_implementation"))):
        del fields["attn_implementation"]
    quantisation = fields.get("quantization_config")
    if isinstance(quantisation, dict) and (method := quantisation.get("quant_method")) in HUB_QUANTISATIONS:
        raise InputError(
            f"{name} is quantised with {method}, which runs code from the Hub; "
            "set USE_HUB_KERNELS=YES to allow it."
        )


def read_tokenizer(name: Name) -> PreTrainedTokenizerBase:
    if not folder.has_tokenizer(name):  # transformers would make up an empty one
        folder.find_file(name, folder.CONFIG)  # an unknown Hub name has a message of its own
        raise MissingError(f"{name} has no tokenizer; save the model's tokenizer into that folder.")
    place = os.fspath(folder.resolve(name))
    with folder.reading(name, "tokenizer"), quiet():
        tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
        if is_rebuilt_wrongly(tokenizer) and folder.find_file(name, folder.TOKENIZER):
            tokenizer = transformers.TokenizersBackend.from_pretrained(
                place, model_input_names=tokenizer.model_input_names, **tokenizer.special_tokens_map
            )
    # M2M100's tokenizer numbers its tags after the vocabulary, and may not know them to be special.
    if tags := [
        t for t in getattr(tokenizer, "lang_token_to_id", ()) if t not in tokenizer.get_added_vocab()
    ]:
        tokenizer.add_special_tokens({"extra_special_tokens": tags}, replace_extra_special_tokens=False)
    return tokenizer


def is_rebuilt_wrongly(tokenizer: PreTrainedTokenizerBase) -> bool:
    """`T5Tokenizer` takes 2 for `<unk>` and never spells a character in bytes, whatever its file says.

    In MADLAD's vocabulary 2 ends the text, and UMT5's has the bytes.
    """
    if type(tokenizer).__name__ != "T5Tokenizer":
        return False
    return tokenizer.unk_token_id != 2 or tokenizer.backend_tokenizer.token_to_id("<0x80>") is not None
