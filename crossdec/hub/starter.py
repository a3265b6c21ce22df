"""The English→French model that ships in the package."""

from pathlib import Path

STARTER_MODEL = str(Path(__file__).resolve().parent.parent / "starter")
