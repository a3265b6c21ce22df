"""Translating whole files: their segments go through a translator in batches, and back into their places."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, Any, Protocol

from tqdm import tqdm

from crossdec.errors import CrossDecError, InputError
from crossdec.formats import BILINGUAL, CATALOGUES, choose_format, document_class, format_named, format_of
from crossdec.formats.catalogue import Catalogue, Pair, string_pair, trimmed
from crossdec.formats.document import Document, FileWarning, Languages, Source
from crossdec.formats.inline import Provenance
from crossdec.system.outputs import OutputRecord, check_apart, is_same_file, new_output
from crossdec.system.text_files import BOM
from crossdec.text.segment import HOLE, Segment
from crossdec.translation.project import Job, Report, new_report
from crossdec.translation.results import SegmentTranslation, Translation, TranslationWarning

BATCH_SEGMENTS = 512  # enough for the translator to sort by length, and few enough for the bar to move

Location = str | os.PathLike[str]
Results = dict[Segment, SegmentTranslation]


class Translates(Protocol):
    """What a file's translation needs of a translator."""

    @property
    def language_tags(self) -> tuple[str | None, str | None]: ...

    def details(self, segments: list[Segment], /) -> Sequence[Any]: ...

    def with_memory(self, sources: list[Segment], targets: list[Segment], /) -> "Translates": ...

    def without_memory(self) -> "Translates": ...


@dataclass(frozen=True)
class Outcome:
    """What became of one file."""

    job: Job
    warnings: list[FileWarning] = field(default_factory=list)
    error: Exception | None = None  # why nothing was written
    is_complete: bool = False  # whether its output was there already, and lacked no translation


def translate_file(
    translator: Translates,
    source: Location,
    target: Location | IO[bytes],
    *,
    format: str | None = None,
    previous: Location | None = None,
    report: Location | None = None,
    overwrite: bool = False,
    **options: Any,
) -> list[FileWarning]:
    """Write the translation of `source` to `target`, and return what needs a look, by line.

    Args:
        target: a path, which is replaced only once the translation is whole, or a binary stream.
        format: a name from `formats.FORMATS`. By default the extension of `source` decides.
        previous: an earlier translation of a catalogue, whose unchanged strings are kept.
        report: a file for each segment's origin, match and risk, as JSON Lines.
        overwrite: replace `target` and `report` even if that loses text that crossdec did not write.
        options: for `translate_files`.
    """
    path, stream = (Path(target), None) if isinstance(target, str | os.PathLike) else (None, target)
    job = Job(Path(source), path, None if previous is None else Path(previous), format)
    with new_report(Path(report) if report else None, [job], overwrite=overwrite) as records:
        (outcome,) = translate_files(translator, [job], records, stream, overwrite=overwrite, **options)
        if outcome.error:
            raise outcome.error
    return outcome.warnings


def translate_files(
    translator: Translates,
    jobs: Iterable[Job],
    report: Report,
    stream: IO[bytes] | None = None,
    *,
    encoding: str | None = None,
    overwrite: bool = False,
    memory: bool = True,
    progress: bool = False,
    **options: Any,
) -> Iterator[Outcome]:
    """Translate the files in turn, and yield what became of each. One that fails does not stop the others.

    Args:
        report: takes the segments of each file that is written.
        stream: takes the translation of a job without an output.
        encoding: that of the sources, by default declared in each or detected.
        memory: use a catalogue's reviewed translations, and those of its previous one, as a memory.
        progress: show a progress bar on a terminal.
        options: for `translator.details`.
    """
    waiting: deque[OpenFile] = deque()
    for job in jobs:  # all are read first, so that a mistake shows at once and the bar knows its length
        try:
            file = OpenFile(job, Languages(*translator.language_tags), encoding, overwrite)
        except (CrossDecError, OSError) as error:
            yield Outcome(job, error=error)
            continue
        if file.is_done:
            yield Outcome(job, is_complete=True)
        else:
            waiting.append(file)
    total = sum(len(_segments(file.document)) for file in waiting)
    with tqdm(total=total, unit=" segments", disable=None if progress and total else True) as bar:
        while waiting:
            file = waiting.popleft()
            end = bar.n + len(_segments(file.document))
            try:
                # The output is opened first, so that a refusal comes before the work.
                with file.output(stream) as output:
                    own = _with_memory(translator, file.document, file.other_pairs) if memory else translator
                    results = _translate(file.document, own, options, bar.update)
                    output.write(file.document.to_bytes())
            except (CrossDecError, OSError) as error:
                outcome = Outcome(file.job, error=error)
            else:
                is_complete = file.is_begun and not any(one.is_written for one in file.document.passages)
                outcome = Outcome(file.job, file.review(results, report), is_complete=is_complete)
            bar.update(end - bar.n)
            bar.clear()
            yield outcome


def translate_string(
    translator: Translates, text: str, format: str, **options: Any
) -> tuple[str, list[FileWarning]]:
    """Translate a document or a fragment that is in memory, and return it with its warnings."""
    source = Source(text.removeprefix(BOM), "The text", bom=text.startswith(BOM))
    document = document_class(format_named(format))(source, Languages(*translator.language_tags))
    _translate(document, _with_memory(translator, document, list), options, lambda _: None)
    return document.to_text(), _warnings(document)


def file_text(path: Location) -> str:
    """Return the text that a file has to translate, without its keys and markup."""
    kind = document_class(choose_format(path))
    document = kind(Source.read(path, declaration=kind.declaration), Languages())
    return "\n".join(passage.segment.text for passage in document.passages).replace(HOLE, " ")


def _read_pairs(corpus: Location, source: str | None, target: str | None) -> list[tuple[str, str, str]]:
    """Return each pair of a corpus with its context. The languages count only if both are known."""
    from crossdec.data.corpus import read_pairs  # the corpus readers take a while to import

    source, target = (source, target) if source and target else (None, None)
    return list(read_pairs(corpus, source_lang=source, target_lang=target))


def glossary_terms(corpus: Location, source: str | None, target: str | None) -> list[tuple[str, str]]:
    """Return the terms in a glossary's file, with their translations."""
    try:
        return [pair[:2] for pair in _read_pairs(corpus, source, target)]
    except InputError as error:
        columns = f"{source} and {target}" if source and target else "source and target"
        remedy = f"A glossary takes no reading flags: save it as UTF-8, with columns headed {columns}."
        raise InputError(f"{error} {remedy}") from error


def memory_pairs(corpora: list[str], source: str | None, target: str | None) -> Iterator[Pair]:
    """Yield each pair as it is written, and also as a file's passage if that differs."""
    for corpus in corpora:
        read = _read_pairs(corpus, source, target)
        for ours, theirs, context in read:
            yield replace(Segment.of([ours]), context=context), Segment.of([theirs])
        found = _xliff_pairs(corpus, source, target) if format_of(corpus) == "xliff" else None
        if found is None:
            found = [trimmed(string_pair(*one)) for one in read if one[0] != one[0].strip() or "\n" in one[0]]
        known = {(ours, context) for ours, _, context in read} if found else set()
        yield from (pair for pair in found if (str(pair[0]), pair[0].context) not in known)


def _xliff_pairs(corpus: str, source: str | None, target: str | None) -> list[Pair] | None:
    """Return the file's pairs with their inline codes, or None if it serves only as plain text."""
    kind, languages = document_class("xliff"), [source, target] if source and target else []
    for step in (1, -1):  # it may be of the other direction
        with suppress(InputError):  # it may be of many languages, or too large to hold
            text = Source.read(Path(corpus).expanduser(), declaration=kind.declaration)
            if isinstance(document := kind(text, Languages(*languages[::step])), Catalogue):
                found = document.memory([])
                return found if step == 1 else [(theirs, ours) for ours, theirs in found]
    return None


class OpenFile:
    """A job's source, parsed and merged with its earlier translation."""

    def __init__(self, job: Job, languages: Languages, encoding: str | None, overwrite: bool) -> None:
        self.job, self._overwrite = job, overwrite
        self._format = name = job.checked_format()
        kind, path = document_class(name), job.output
        text = Source.read(job.source, encoding=encoding, declaration=kind.declaration)
        if not overwrite and name not in BILINGUAL:
            check_apart(path, job.source)
        self._is_in_place = is_same_file(path, job.source)
        begun = path if job.resumes and path and path.is_file() and path.stat().st_size else None
        self.is_begun = begun is not None
        self._merged = job.previous if self._can_merge(job.previous) else None
        if begun and not self._is_in_place:
            self._merged = begun
        self.document = self._parse(text, languages, self._merged)
        # Only a catalogue can be completed. Any other file is translated again if its source has changed.
        self.is_done = False
        if begun and name not in CATALOGUES:
            record, digests = OutputRecord(begun), self.document.source_digests()
            self.is_done = all(record.source(name) in (None, digest) for name, digest in digests.items())

    def output(self, stream: IO[bytes] | None) -> AbstractContextManager[Any]:
        """Return a context that yields the file to write, and refuses to lose what a person wrote there."""
        path, document = self.job.output, self.document
        if path is None:
            return nullcontext(stream)
        merge = document.merge(self._is_in_place) if isinstance(document, Catalogue) else None
        return new_output(path, overwrite=self._overwrite, merge=merge, sources=document.source_digests())

    def other_pairs(self) -> Iterable[Pair]:
        """Return the reviewed pairs of a previous file that is not merged.

        That is one of another format, or one whose place the output has taken in a second run.
        """
        previous, document = self.job.previous, self.document
        if previous is None or is_same_file(self._merged, previous) or previous == self._merged:
            return []
        if self._can_merge(previous):
            other = self._parse(document.source, document.languages, previous)
            return other.reviewed_pairs() if isinstance(other, Catalogue) else []
        pairs = _read_pairs(previous, document.languages.source, document.languages.target)
        return [string_pair(*pair) for pair in pairs]

    def review(self, results: Results, report: Report) -> list[FileWarning]:
        """Add the segments of the written file to the report, and return its warnings."""
        job, document = self.job, self.document
        moved = document.source.moved_lines(document.edits())
        read = moved if self._is_in_place else lambda line: line  # the source's lines, as they are now
        for passage in sorted(document.passages, key=lambda passage: passage.line):
            result = results[passage.segment]
            if passage.refusal:
                warnings = [*result.warnings, TranslationWarning(*passage.refusal)]
                result = replace(result, risk=1.0, warnings=warnings)
            if passage.is_written:
                report.add(job, str(passage.segment), result, read(passage.line), moved(passage.line))
        return [replace(warning, line=read(warning.line)) for warning in _warnings(document)]

    def _can_merge(self, previous: Path | None) -> bool:
        """Whether a file is in the source's format, as any is taken to be that is not named as another."""
        others = set(CATALOGUES) - {self._format}
        return bool(previous and (self.job.format or format_of(previous) not in others))

    def _parse(self, text: Source, languages: Languages, previous: Path | None) -> Document:
        kind = document_class(self._format)
        if previous is None or not issubclass(kind, Catalogue):
            return kind(text, languages)
        earlier = Source.read(previous, declaration=kind.declaration)
        is_output = is_same_file(self.job.output, previous)
        if not earlier.text.strip():
            return kind(text, languages, None, is_output)
        return kind(text, languages, earlier, is_output, OutputRecord(previous))


def _segments(document: Document) -> list[Segment]:
    """Return what there is to translate. A text that is repeated is translated once."""
    return list(dict.fromkeys(passage.segment for passage in document.passages))


def _with_memory(
    translator: Translates, document: Document, others: Callable[[], Iterable[Pair]]
) -> Translates:
    """Return a translator that knows a catalogue's reviewed pairs, and those that `others` returns."""
    if not (isinstance(document, Catalogue) and document.passages and (pairs := document.memory(others()))):
        return translator
    return translator.with_memory([source for source, _ in pairs], [target for _, target in pairs])


def _translate(
    document: Document, translator: Translates, options: dict[str, Any], advance: Callable[[int], object]
) -> Results:
    """Give each passage of the document its translation. `advance` is told the size of each batch."""
    segments = _segments(document)
    results: Results = {}
    for start in range(0, len(segments), BATCH_SEGMENTS):
        batch = segments[start : start + BATCH_SEGMENTS]
        results.update(zip(batch, translator.details(batch, **options), strict=True))
        advance(len(batch))
    stored = (passage for passage in document.passages if results[passage.segment].origin == "memory")
    if unfit := [one.segment for one in stored if not document.fits(one, results[one.segment].segment)]:
        results.update(zip(unfit, translator.without_memory().details(unfit, **options), strict=True))
    for passage in document.passages:
        result = results[passage.segment]
        passage.provenance = _provenance(result)
        document.accept(passage, result.segment, [(one.kind, one.message) for one in result.warnings])
    return results


def _provenance(result: Translation) -> Provenance:
    if (match := result.match) is None:
        return Provenance(result.origin, result.risk)
    percent = 100 if match.similarity >= 1 else min(99, round(100 * match.similarity))
    return Provenance(result.origin, result.risk, percent, match.source, match.target)


def _warnings(document: Document) -> list[FileWarning]:
    return sorted(dict.fromkeys(document.warnings), key=lambda warning: warning.line)
