"""The options that say how a model is run. Each is a keyword of `Translator` and a flag of the commands."""

from dataclasses import dataclass

from crossdec.errors import InputError
from crossdec.system.options import Choice, HardwareOptions, Number, OptionSet, OrOff, option, switch

DEFAULT_BEAM_THRESHOLD = 1.5  # kept BLEU on the validation set of Multi30k


@dataclass(frozen=True, kw_only=True)
class PruningOption(OptionSet):
    """How far behind the best a beam may fall."""

    beam_threshold: float | None = option(
        DEFAULT_BEAM_THRESHOLD,
        OrOff(Number(0)),
        "drop beams this far behind the best in log-probability; `off` keeps them all",
    )


@dataclass(frozen=True, kw_only=True)
class EngineOptions(PruningOption, HardwareOptions):
    """Which engine runs a model, on what, and with which shortcuts."""

    engine: str = option(
        "auto", Choice("torch", "ctranslate2", "auto"), "what runs the model; auto is the fastest that can"
    )
    int8: bool = option(False, switch, "faster, and a little worse: 8-bit weights, in CTranslate2")
    shortlist: bool = option(False, switch, "faster: score only the target language's tokens, and names")
    is_short_job: bool = False  # whether the time to start matters most; the commands decide that themselves

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.int8 and self.engine == "torch":
            raise InputError("`int8` belongs to the ctranslate2 engine; choose `engine=ctranslate2`.")
