"""Turning a crossdec model into one of transformers' own families, which loads without remote code."""

import copy

from transformers import PreTrainedModel

from crossdec.configuration import CrossDecConfig
from crossdec.errors import InputError
from crossdec.modeling import CrossDecForConditionalGeneration
from crossdec.storage.conversion import assemble, layout_of, set_default_direction
from crossdec.storage.families import FAMILIES, Family


def to_stock(model: CrossDecForConditionalGeneration) -> PreTrainedModel:
    """The same function in the first family that can express it. It is for saving, not for running."""
    family = choose_family(model.config)
    stock = assemble(family.model_class, *layout_of(family).to_theirs(family, model))
    stock.generation_config = copy.deepcopy(model.generation_config)
    set_default_direction(stock, model.config)
    return stock


def choose_family(config: CrossDecConfig) -> Family:
    names = sorted(FAMILIES, key=lambda name: name != config.original_model_type)
    obstacles = {
        FAMILIES[name]: layout_of(FAMILIES[name]).obstacles(FAMILIES[name], config) for name in names
    }
    nearest = min(obstacles, key=lambda family: len(obstacles[family]))
    if settings := ", ".join(f"{name}={getattr(config, name)}" for name in obstacles[nearest]):
        raise InputError(
            f"No family in transformers has this model's settings: the nearest, {nearest.name}, cannot have "
            f"{settings}. Publish the model as it is, or export it with `format=ctranslate2`."
        )
    return nearest
