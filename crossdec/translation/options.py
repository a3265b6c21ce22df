"""The options of one call to a `Translator`."""

from dataclasses import dataclass

from crossdec.errors import InputError

DEFAULT_BEAMS = 4
MAX_BEAMS = 256
MAX_SAMPLES = 256


@dataclass(frozen=True)
class SearchOptions:
    beams: int = DEFAULT_BEAMS
    n_best: int = 1
    mbr: int | None = None
    split: bool = True
    align: bool = False

    def __post_init__(self) -> None:
        check_count("n_best", self.n_best, 1, MAX_BEAMS)
        check_count("beams", self.beams, 1, MAX_BEAMS)
        if self.mbr is not None:
            check_count("mbr", self.mbr, 2, MAX_SAMPLES)
        if self.n_best > self.beams:
            raise InputError(
                f"The {self.n_best} best translations need at least {self.n_best} beams, not {self.beams}; "
                "raise `beams`."
            )


def check_count(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(f"`{name}={value!r}` must be a whole number of at least {least} and at most {most}.")
