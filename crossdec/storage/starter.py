"""The English→French models that ship in the package."""

import os
from pathlib import Path

# Stored adapters and checkpoints name this folder as their base, so it never moves.
TATOEBA_STARTER = str(Path(__file__).resolve().parent.parent / "starter")
STARTER_MODEL = TATOEBA_STARTER
STARTERS = {"starter": STARTER_MODEL, "starter-tatoeba": TATOEBA_STARTER}


def resolve_starter(name: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """The folder that a starter's name stands for, unless the user has a folder of that name."""
    if name is None:
        return STARTER_MODEL
    return STARTERS[name] if isinstance(name, str) and name in STARTERS and not Path(name).is_dir() else name
