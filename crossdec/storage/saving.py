"""Writing a model with its tokenizer and its shortlist."""

from pathlib import Path

from safetensors import SafetensorError
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from crossdec.data.shortlist import Shortlist
from crossdec.data.tokenizer import limit_length
from crossdec.errors import FileError
from crossdec.storage.folder import write_shortlist
from crossdec.storage.reading import quiet


def save_model(
    folder: Path,
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase | None,
    shortlist: Shortlist | None = None,
) -> None:
    """`folder` is a scratch folder, such as `Output.replacing` yields."""
    try:
        with quiet():
            model.save_pretrained(folder)
    except SafetensorError as error:
        raise FileError(f"The model's weights could not be written ({error}); free some space.") from error
    if tokenizer is not None:
        if positions := getattr(model.config, "max_position_embeddings", None):  # transformers' T5 has none
            limit_length(tokenizer, positions)
        tokenizer.save_pretrained(folder)
    if shortlist is not None:
        write_shortlist(folder, shortlist)
