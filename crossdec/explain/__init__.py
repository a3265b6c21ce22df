"""One translation with the model's own numbers: a trace in Python, and a page that walks through it."""

from dataclasses import dataclass

from crossdec.engines import PruningOption
from crossdec.system.options import Choice, HardwareOptions, LanguageOptions, Whole, option
from crossdec.translation.options import DEFAULT_BEAMS


@dataclass(frozen=True, kw_only=True)
class TraceOptions(PruningOption, HardwareOptions, LanguageOptions):
    """The keywords of `trace`. They stand here so that the help needs no torch."""

    beams: int = option(DEFAULT_BEAMS, Whole(1, 16), "beam width; 1 is the easiest to follow")
    sentence: int = option(1, Whole(1), "which of several sentences to follow through the model")
    engine: str = option("auto", Choice("torch", "ctranslate2", "auto"), "whose search to follow")
    is_short_job: bool = False  # as for `Translator`, where it bears on the choice of an engine
