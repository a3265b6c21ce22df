"""Turn a finished run into a starter model: half-precision weights, and no copy of the core's code.

python scripts/pack_starter.py runs/starter crossdec/starter_general
"""

import argparse
import json
import shutil
from pathlib import Path

from safetensors.torch import load_file, save

from crossdec import CrossDecConfig
from crossdec.storage.shortlist import read_shortlist, write_shortlist

COPIED = ("generation_config.json", "tokenizer.json", "tokenizer_config.json")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("folder", type=Path, help="its README.md is left as it is")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    for name in COPIED:
        shutil.copyfile(args.run / name, args.folder / name)

    # The config keeps its dtype of float32, which is what the weights are loaded as.
    config = json.loads((args.run / "config.json").read_text("utf-8"))
    del config["auto_map"], config["custom_pipelines"]
    (args.folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", "utf-8")
    weights = {name: value.half() for name, value in load_file(args.run / "model.safetensors").items()}
    (args.folder / "model.safetensors").write_bytes(save(weights, metadata={"format": "pt"}))
    # A shortlist records the checksum of its weights, which the rounding has changed.
    if (shortlist := read_shortlist(args.run, CrossDecConfig.from_pretrained(args.run))) is not None:
        write_shortlist(args.folder, shortlist)


if __name__ == "__main__":
    main()
