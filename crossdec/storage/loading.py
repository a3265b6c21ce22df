"""Reading and writing a model, its tokenizer and any adapter. Importing this registers the Auto classes."""

import functools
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
PEFT_PREFIX = "base_model.model."  # before the name of each weight in an adapter's file


def follow_moved_starters(loader: Any, *, is_model: bool) -> None:
    """Let a class load the starter by its path in another installation, and a model class its adapters too.

    PEFT stores the path that a base was loaded from, and reads the files there when it saves or loads, so no
    name of ours can stand in for it. Only a call that would have failed is changed.
    """
    original = loader.from_pretrained.__func__

    @functools.wraps(original)
    def from_pretrained(cls: Any, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        name = pretrained_model_name_or_path
        if not isinstance(name, str | os.PathLike):
            return original(cls, name, *args, **kwargs)
        if not is_model or not (base := folder.moved_starter(folder.stored_base(Path(name)) or "")):
            return original(cls, folder.moved_starter(name) or name, *args, **kwargs)
        loaded = original(cls, base, *args, **kwargs)  # with `output_loading_info`, a pair
        (loaded[0] if isinstance(loaded, tuple) else loaded).load_adapter(os.fspath(name))
        return loaded

    loader.from_pretrained = classmethod(from_pretrained)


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
    if not (is_ours := config["model_type"] == CrossDecConfig.model_type):
        check_family(config)  # before the tokenizer is fetched
    if is_ours and not base:
        model, tokenizer = _read_model(name, dtype), read_tokenizer(name)
    else:
        tokenizer = read_tokenizer(name)
        model = _read_as_ours(name, tokenizer, dtype, base=base).to(dtype)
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
        return _read_as_ours(model_or_name, tokenizer, torch.float32, pair=(source_lang, target_lang))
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


def _read_as_ours(
    name: Name, tokenizer: Any, dtype: torch.dtype, *, base: Name | None = None, pair: Pair = (None, None)
) -> CrossDecForConditionalGeneration:
    """Load a model of any family as a crossdec model. If there is a `base`, `name` is its adapter."""
    adapter = Adapter(name) if base else None
    model = _read_model(base or name, torch.float32 if adapter else dtype)
    if not isinstance(model, CrossDecForConditionalGeneration):
        if adapter and adapter.fits(model):  # it was made on the original, and not on the converted model
            model, adapter = adapter.merge_into(model, len(tokenizer)), None
        model = from_stock(model, model.state_dict(), tokenizer, pair)
    if adapter:
        model = adapter.merge_into(model, len(tokenizer))
    model.name_or_path = model.config.name_or_path = os.fspath(name)
    return model


def _read_model(name: Name, dtype: torch.dtype) -> Any:
    """Load a model in its own class. Missing or unknown weights are refused, which transformers only logs."""
    fields = folder.read_config(name)
    is_ours = fields["model_type"] == CrossDecConfig.model_type
    with quiet():
        model_class = CrossDecForConditionalGeneration if is_ours else check_family(fields).model_class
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
    if not is_ours:  # T5's config overrides this field
        model.config.tie_word_embeddings = fields.get("tie_word_embeddings", True)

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


class Adapter:
    """A saved PEFT adapter, in a folder or on the Hub."""

    def __init__(self, name: Name) -> None:
        from peft import PeftConfig, load_peft_weights  # takes a second to import

        self.name = name
        found = next(filter(None, (folder.find_file(name, file) for file in folder.ADAPTER_WEIGHTS)), None)
        if found is None:
            raise MissingError(f"The adapter {name} has no {folder.ADAPTER_WEIGHTS[0]}; save it again.")
        self.place = os.fspath(found.parent)
        with folder.reading(name, "adapter's files"), quiet():
            self.config = PeftConfig.from_pretrained(self.place)
            self.keys = [key.removeprefix(PEFT_PREFIX) for key in load_peft_weights(self.place, device="cpu")]
        if getattr(self.config, "megatron_config", None):
            raise InputError(f"The adapter {name} names code for PEFT to import; merge it with PEFT first.")
        if self.config.is_prompt_learning:
            raise self._unmergeable()

    def fits(self, model: PreTrainedModel) -> bool:
        """Whether it was made on a model with these names. A T5's change when it is converted."""
        return {key.partition(".")[0] for key in self.keys} <= dict(model.named_children()).keys()

    @torch.no_grad()
    def merge_into(self, model: PreTrainedModel, tokens: int) -> PreTrainedModel:
        """Return the model with the adapter in its weights. It grows to a vocabulary of `tokens` first."""
        from peft import get_peft_model

        with folder.reading(self.name, "adapter's weights"), quiet(), torch.random.fork_rng(devices=[]):
            if tokens > model.get_input_embeddings().num_embeddings:
                model.resize_token_embeddings(tokens, mean_resizing=False)
            adapted = get_peft_model(model, self.config)
            report = adapted.load_adapter(self.place, "default", torch_device="cpu")
            if unmatched := [*report.missing_keys, *report.unexpected_keys]:
                raise InputError(
                    f"The adapter {self.name} does not match its base at {some_names(unmatched)}; "
                    f"correct base_model_name_or_path in its {folder.ADAPTER_CONFIG}."
                )
            ids = torch.arange(3, 11)[None]
            before = adapted(input_ids=ids, decoder_input_ids=ids).logits
            try:
                merged = adapted.merge_and_unload()
            except (AttributeError, NotImplementedError, ValueError) as error:  # it depends on the method
                raise self._unmergeable() from error
        # Merging into an embedding also changes the layers that are tied to it.
        after = merged(input_ids=ids, decoder_input_ids=ids).logits
        if (after - before).abs().max() > 1e-3 * before.abs().max():
            raise self._unmergeable()
        vars(merged).pop("peft_config", None)
        return merged.requires_grad_(True).eval()

    def _unmergeable(self) -> InputError:
        return InputError(
            f"The adapter {self.name} cannot be merged exactly into its base's weights; run it with PEFT."
        )
