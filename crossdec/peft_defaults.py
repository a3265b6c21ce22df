# crossdec core: this file is copied into every saved model.
"""The modules that PEFT adapts when its config names none. They are BART's, whose paths ours share."""

import sys


def register_peft_defaults() -> None:
    """Add crossdec to PEFT's tables, if the program has imported PEFT. The core itself must not."""
    constants = sys.modules.get("peft.utils.constants")
    for table in list(vars(constants).values()) if constants else []:
        if isinstance(table, dict) and "bart" in table:
            table.setdefault("crossdec", table["bart"])
