"""Reading and writing a model with its tokenizer. Importing this module registers the Auto classes."""

import logging
import os
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.configuration import CrossDecConfig
from crossdec.data.tokenizer import limit_length
from crossdec.errors import FileError, InputError, InputTypeError, MissingError
from crossdec.modeling import CrossDecForCausalLM, CrossDecForConditionalGeneration, CrossDecModel
from crossdec.pretrained import hub_kernels_wanted
from crossdec.storage import folder
from crossdec.storage.adapters import Adapter, follow_moved_starters
from crossdec.storage.conversion import Pair, check_family, from_stock, some_names
from crossdec.storage.families import DECODER_TABLE, ENCODER_TABLE, SHARED_TABLE
from crossdec.storage.folder import Name, quiet
from crossdec.storage.shortlist import Shortlist, write_shortlist
from crossdec.system.devices import choose_device, choose_dtype

logger = logging.getLogger(__name__)

# Old checkpoints hold these. They are bookkeeping, or tables that the model computes.
NOT_WEIGHTS = re.compile(r"\.(version|_float_tensor|embed_positions\.weights)$")
# transformers runs these kinds of quantised layer with kernels from the Hub.
HUB_QUANTISATIONS = ("eetq", "fbgemm_fp8", "fp8", "gguf", "metal", "mxfp4", "mxfp8", "nvfp4")

# A folder's own copy of these classes may be registered already.
transformers.AutoConfig.register(CrossDecConfig.model_type, CrossDecConfig, exist_ok=True)
transformers.AutoModel.register(CrossDecConfig, CrossDecModel, exist_ok=True)
transformers.AutoModelForSeq2SeqLM.register(CrossDecConfig, CrossDecForConditionalGeneration, exist_ok=True)
transformers.AutoModelForCausalLM.register(CrossDecConfig, CrossDecForCausalLM, exist_ok=True)
follow_moved_starters(transformers.AutoModelForSeq2SeqLM, is_model=True)
follow_moved_starters(CrossDecForConditionalGeneration, is_model=True)
follow_moved_starters(transformers.AutoTokenizer, is_model=False)


def load_model(
    name: Name | None, *, device: str | torch.device | None = None, dtype: str | torch.dtype | None = None
) -> tuple[CrossDecForConditionalGeneration, PreTrainedTokenizerBase]:
    """Return a model and its tokenizer. No code in its folder is run.

    Another family's model is converted, and an adapter is merged into its base.
    """
    name, device, dtype = folder.resolve_starter(name), choose_device(device), choose_dtype(dtype)
    base = folder.adapter_base(name)
    config = folder.read_config(base or name)
    if base:
        tokenizer = read_tokenizer(name)
        model = _read_adapted(Adapter(name), base, tokenizer).to(dtype)
    elif config["model_type"] == CrossDecConfig.model_type:
        model = _read_model(CrossDecForConditionalGeneration, name, dtype)
        tokenizer = read_tokenizer(name)
    else:
        check_family(config)  # before the tokenizer is fetched
        tokenizer = read_tokenizer(name)
        model = _read_converted(name, tokenizer, dtype).to(dtype)
    if dtype == torch.float16 and model.config.original_model_type:
        logger.warning("T5's activations can overflow float16 and garble its output; use `dtype=bfloat16`.")
    limit_length(tokenizer, model.config.max_position_embeddings)
    return model.to(device), tokenizer


def convert(
    model_or_name: PreTrainedModel | str | os.PathLike[str],
    *,
    tokenizer: PreTrainedTokenizerBase | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
) -> CrossDecForConditionalGeneration:
    """Return a Marian, BART, mBART, M2M100/NLLB, Pegasus or T5-family model as a crossdec model.

    The result is in evaluation mode, and goes on using the original's tokenizer. The language codes are read
    from `tokenizer`, which for a folder or a Hub name is the one saved there. `source_lang` and `target_lang`
    fix one direction. A loaded model is copied and left as it was.
    """
    if isinstance(model_or_name, str | os.PathLike):
        check_family(folder.read_config(model_or_name))
        if tokenizer is None and folder.has_tokenizer(model_or_name):
            tokenizer = read_tokenizer(model_or_name)
        return _read_converted(model_or_name, tokenizer, torch.float32, (source_lang, target_lang))
    if not isinstance(model_or_name, PreTrainedModel):
        raise InputTypeError(
            f"convert takes a model, a folder or a Hub name, not a {type(model_or_name).__name__}; "
            "an adapter must be merged first."
        )
    original, family = model_or_name, check_family(model_or_name.config.to_dict())
    if not isinstance(original, family.model_class):
        raise InputError(f"A {type(original).__name__} cannot be converted; load a {family.class_name}.")
    weights = {key: value.clone() for key, value in original.state_dict().items()}
    return from_stock(original, weights, tokenizer, (source_lang, target_lang))


def save_model(
    place: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase | None,
    shortlist: Shortlist | None = None,
) -> None:
    """Write a model's files into `place`, a scratch folder such as `ClaimedFolder.replacing` yields."""
    try:
        with quiet():
            model.save_pretrained(place)
    except SafetensorError as error:
        raise FileError(f"The model's weights could not be written ({error}); free some space.") from error
    if tokenizer is not None:
        if positions := getattr(model.config, "max_position_embeddings", None):  # transformers' T5 has none
            limit_length(tokenizer, positions)
        tokenizer.save_pretrained(place)
    if shortlist is not None:
        write_shortlist(place, shortlist)


def read_tokenizer(name: Name) -> PreTrainedTokenizerBase:
    """Return the tokenizer that is saved with a model, mended where transformers misreads it."""
    if not folder.has_tokenizer(name):  # transformers would make up an empty one
        if folder.find_file(name, folder.ADAPTER_CONFIG) and (base := folder.adapter_base(name)):
            folder.read_config(base)  # it must be a whole model
            return read_tokenizer(base)
        folder.find_file(name, folder.CONFIG)  # an unknown Hub name has a message of its own
        raise MissingError(f"{name} has no tokenizer; save the model's tokenizer into that folder.")
    place = os.fspath(folder.resolve_starter(name))
    with folder.reading(name, "tokenizer"), quiet():
        tokenizer = transformers.AutoTokenizer.from_pretrained(place, trust_remote_code=False)
        if _is_rebuilt_wrongly(tokenizer) and folder.find_file(name, folder.TOKENIZER):
            tokenizer = transformers.TokenizersBackend.from_pretrained(
                place, model_input_names=tokenizer.model_input_names, **tokenizer.special_tokens_map
            )
    # M2M100's tokenizer numbers its tags after the vocabulary, and may not know them to be special.
    added = tokenizer.get_added_vocab()
    if tags := [tag for tag in getattr(tokenizer, "lang_token_to_id", ()) if tag not in added]:
        tokenizer.add_special_tokens({"extra_special_tokens": tags}, replace_extra_special_tokens=False)
    return tokenizer


def _is_rebuilt_wrongly(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Whether transformers has built a `T5Tokenizer` that differs from the one in its file.

    That class takes 2 for `<unk>`, but in MADLAD's vocabulary 2 ends the text. And it never spells a
    character in bytes, as UMT5's does.
    """
    if type(tokenizer).__name__ != "T5Tokenizer":
        return False
    return tokenizer.unk_token_id != 2 or tokenizer.backend_tokenizer.token_to_id("<0x80>") is not None


def _read_converted(
    name: Name, tokenizer: PreTrainedTokenizerBase | None, dtype: torch.dtype, pair: Pair = (None, None)
) -> CrossDecForConditionalGeneration:
    """Load another family's saved model as a crossdec model."""
    original = _read_original(name, dtype)
    model = from_stock(original, original.state_dict(), tokenizer, pair)
    model.name_or_path = model.config.name_or_path = original.name_or_path
    return model


def _read_original(name: Name, dtype: torch.dtype) -> PreTrainedModel:
    """Load another family's saved model in transformers' own class."""
    config = folder.read_config(name)
    with quiet():
        model_class = check_family(config).model_class
    original = _read_model(model_class, name, dtype)
    original.config.tie_word_embeddings = config.get("tie_word_embeddings", True)  # T5's config overrides it
    return original


def _read_adapted(adapter: Adapter, base: Name, tokenizer: PreTrainedTokenizerBase) -> PreTrainedModel:
    """Load a model with an adapter merged into it, before or after converting it, as the adapter was made."""
    if folder.read_config(base)["model_type"] == CrossDecConfig.model_type:
        model = _read_model(CrossDecForConditionalGeneration, base, torch.float32)
        model = adapter.merge_into(model, len(tokenizer))
    elif adapter.fits(original := _read_original(base, torch.float32)):
        original = adapter.merge_into(original, len(tokenizer))
        model = from_stock(original, original.state_dict(), tokenizer, (None, None))
    else:
        model = from_stock(original, original.state_dict(), tokenizer, (None, None))
        model = adapter.merge_into(model, len(tokenizer))
    model.name_or_path = model.config.name_or_path = os.fspath(adapter.name)
    return model


def _read_model(model_class: Any, name: Name, dtype: torch.dtype) -> PreTrainedModel:
    """Load a model, and refuse missing or unknown weights, which transformers would make up or drop."""
    fields = folder.read_config(name)
    if not hub_kernels_wanted():
        _keep_to_local_code(fields, name)
    with folder.reading(name, folder.CONFIG), quiet():
        config = model_class.config_class.from_dict(fields)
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
    model.name_or_path = model.config.name_or_path = os.fspath(folder.resolve_starter(name))

    missing, weights = set(report["missing_keys"]), model.state_dict()
    # Before transformers 5, an untied model of another family still had one table for both stacks.
    if SHARED_TABLE in weights and SHARED_TABLE not in missing:
        for table in missing & {ENCODER_TABLE, DECODER_TABLE}:
            weights[table].copy_(weights[SHARED_TABLE])
            missing.remove(table)
    faults = {
        "lacks the weights": missing,
        "has the wrong shape for": [key for key, *_ in report["mismatched_keys"]],
        "has no place for": [key for key in report["unexpected_keys"] if not NOT_WEIGHTS.search(key)],
    }
    for fault, keys in faults.items():
        if keys:
            raise InputError(
                f"{name} {fault} {some_names(keys)}; it must be a whole {model_class.__name__} "
                f"whose weights match its {folder.CONFIG}."
            )
    return model


def _keep_to_local_code(fields: dict[str, Any], name: Name) -> None:
    """Drop a config's choice of attention if it could fetch a kernel, and refuse weights that need one."""
    if re.search("/|flash", str(fields.get("attn_implementation"))):
        del fields["attn_implementation"]
    quantisation = fields.get("quantization_config")
    if isinstance(quantisation, dict) and (method := quantisation.get("quant_method")) in HUB_QUANTISATIONS:
        raise InputError(
            f"{name} is quantised with {method}, which runs code from the Hub; "
            "set USE_HUB_KERNELS=YES to allow it."
        )
