"""The model folder's files."""

from crossdec.system.outputs import Kind

MODEL = Kind(
    "model",
    marks=("model.safetensors", "model.safetensors.index.json", "model.bin"),
    last="config.json",
    conflicts=(
        "model.safetensors",
        "model.safetensors.index.json",
        "generation_config.json",
        "adapter_config.json",
        "tokenizer.json",
        "added_tokens.json",
        "special_tokens_map.json",
        "shortlist.safetensors",
        "vmap.txt",
    ),
)
