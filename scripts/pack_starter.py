"""Turn a finished run into the starter model: half-precision weights, and no copy of the core's code.

python scripts/pack_starter.py runs/starter crossdec/starter
"""

import argparse
import json
import shutil
from pathlib import Path

from safetensors.torch import load_file, save_file

COPIED = ("generation_config.json", "shortlist.safetensors", "tokenizer.json", "tokenizer_config.json")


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
    save_file(weights, args.folder / "model.safetensors", metadata={"format": "pt"})


if __name__ == "__main__":
    main()
