"""The `crossdec` command's entry point."""

import importlib.util
import sys


def main() -> int:
    # The package's __init__ registers the Auto classes, which takes seconds because it loads torch.
    # Enter the package without running it, so that help and mistyped flags are answered at once.
    spec = importlib.util.find_spec("crossdec")
    assert spec is not None
    sys.modules.setdefault("crossdec", importlib.util.module_from_spec(spec))

    from crossdec.cli import main as run

    return run()
