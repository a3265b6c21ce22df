"""The pairs that `teacher` and `monolingual` add to a run: made before it trains, or read again to resume."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from crossdec.errors import MissingError
from crossdec.training.recipe import back_translation, distillation, synthetic
from crossdec.training.recipe.corpora import Corpora, Languages
from crossdec.training.recipe.options import Options
from crossdec.training.recipe.output import BACK_TRANSLATED, DISTILLED, OutputFolder


@dataclass(frozen=True)
class Addition:
    option: str  # that asks for it
    name: str  # in reports
    file: str
    languages: Languages
    make: Callable[[], Iterable[tuple[str, str]]]


def add_pairs(
    options: Options, corpora: Corpora, folder: OutputFolder, scratch: Path, train: back_translation.Train
) -> tuple[Corpora, list[Path]]:
    """The corpora with the added pairs, and the new files that the output folder must keep."""
    if options.max_steps == 0:
        return corpora, []
    resuming = options.resume and bool(folder.settings())
    additions, new_files = [], []
    if options.teacher:
        directions = list(dict.fromkeys(pairs.languages for pairs in corpora.train))
        seconds = synthetic.seconds_for(distillation.SHARE, options) / len(directions)
        for number, languages in enumerate(directions, start=1):
            name = distillation.NAME + f" {'-'.join(languages)}" * (len(directions) > 1)
            file = DISTILLED.replace("*", f"-{number}" * (number > 1))
            make = partial(distillation.translate_sources, options, corpora, languages, seconds)
            additions.append(Addition("teacher", name, file, languages, make))
    if options.monolingual:
        lines = iter(()) if resuming else back_translation.open_monolingual(options, corpora)
        make = partial(back_translation.back_translate, options, corpora, lines, scratch, train)
        languages = corpora.train[0].languages
        additions.append(Addition("monolingual", back_translation.NAME, BACK_TRANSLATED, languages, make))

    for addition in additions if resuming or not options.dry_run else ():
        path = (folder.run if resuming else scratch) / addition.file
        if not resuming:
            synthetic.write_pairs(path, addition.languages, addition.make())
            new_files.append(path)
        elif not path.is_file():
            raise MissingError(
                f"{path} is missing, so the run cannot go on with `{addition.option}`; start a new one."
            )
        corpora = synthetic.with_pairs(corpora, path, addition.name, addition.languages)
    return corpora, new_files


def time_share(options: Options) -> float:
    """The most of a time budget that making the pairs takes."""
    return distillation.SHARE * bool(options.teacher) + back_translation.SHARE * bool(options.monolingual)


def with_time_left(options: Options) -> Options:
    return replace(options, minutes=options.time_limit and options.time_limit * (1 - time_share(options)))
