"""One translation with the model's own numbers: a trace in Python, and a page that walks through it."""

from dataclasses import dataclass

from crossdec.engines.options import PruningOption
from crossdec.system.options import HardwareOptions, LanguageOptions, Whole, option
from crossdec.translation.options import DEFAULT_BEAMS


@dataclass(frozen=True, kw_only=True)
class TraceOptions(PruningOption, HardwareOptions, LanguageOptions):
    """The keywords that `trace` shares with `Translator`. They stand here so that the help needs no torch."""

    beams: int = option(DEFAULT_BEAMS, Whole(1, 16), "beam width; 1 is the easiest to follow")
