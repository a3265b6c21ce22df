"""The folders of crossdec's caches. They hold the user's text and models, so only their owner may enter.

Temporary files need nothing from here, since `tempfile` makes its files and folders private.
"""

import os
from pathlib import Path

from crossdec.errors import AccessError


def private_cache(root: Path, name: str) -> Path:
    """Return the folder of the cache `name` under `root`, after making it private with all that it holds.

    The folders above it keep their modes, since the user or other programs may keep files there too.
    """
    folder = root / "crossdec" / name
    shareable = hasattr(os, "getuid") and os.access(folder.parent, os.W_OK)
    if shareable and folder.exists() and folder.stat().st_uid != os.getuid():  # another account came first
        folder = folder.with_name(f"{name}-{os.getuid()}")
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
    except OSError as error:
        if os.access(folder, os.W_OK):  # a read-only cache is still of use, and takes nothing new
            raise AccessError(
                f"The cache {folder} cannot be made private ({error.strerror}); "
                "delete it, or keep it on a file system that has permissions."
            ) from error
    return folder
