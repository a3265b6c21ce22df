"""The English→French models that ship in the package."""

import os
from pathlib import Path

PACKAGE = Path(__file__).resolve().parent.parent
# Stored adapters and checkpoints name these folders as their base, so neither ever moves.
TATOEBA_STARTER = str(PACKAGE / "starter")
STARTER_MODEL = str(PACKAGE / "starter_general")
STARTERS = {"starter": STARTER_MODEL, "starter-tatoeba": TATOEBA_STARTER}


def resolve_starter(name: str | os.PathLike[str] | None) -> str | os.PathLike[str]:
    """The folder that a starter's name stands for, unless the user has a folder of that name."""
    if name is None:
        return STARTER_MODEL
    return STARTERS[name] if isinstance(name, str) and name in STARTERS and not Path(name).is_dir() else name
