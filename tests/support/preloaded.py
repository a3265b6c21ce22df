"""What the fork server of `forks` loads once, so that none of its processes has to."""

import gc
import importlib

MODULES = [
    "crossdec.cli",
    "crossdec.training.recipe.run",
    "language_data.names",
    "matplotlib.backends.backend_svg",
    "matplotlib.figure",
    "py3langid",
]

gc.disable()
for name in MODULES:
    importlib.import_module(name)
importlib.import_module("py3langid").classify("")  # which unpacks its model
gc.freeze()  # a collection in a process would otherwise copy all of the server's memory
gc.enable()
