"""LibreTranslate's requests, each with its fields and its reply. `answer` blocks until the reply is ready."""

import html
import io
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from threading import Event
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import AfterValidator, BaseModel, Field, InstanceOf, field_validator
from starlette.datastructures import UploadFile

from crossdec.errors import CrossDecError, InputError
from crossdec.formats import EXTENSIONS, UNHANDLED
from crossdec.server.service import QueuedTranslator, Service, detect
from crossdec.text.languages import language_name
from crossdec.translation.files import file_text, translate_file, translate_string
from crossdec.translation.results import Translation, closest

MAX_CHARACTERS = 100_000  # in all the texts of a request
MAX_TEXTS = 10_000
MIN_PROBABILITY = 0.01  # of a language that is not served, for `/detect` to list it
MARKUP = re.compile(r"(?is)<(script|style)\b.*?(?:</\1>|\Z)|<[^<>]*>")
ALIASES = {"auto": "auto", "pb": "pt-BR", "zt": "zh-Hant"}  # LibreTranslate's own, in either case
FILE_KINDS = "plain text, subtitles (SRT, VTT), Markdown, HTML or a translation file (PO, XLIFF, JSON)"
# What a visitor can do where a file's error names an option of the command, which a visitor cannot give.
REMEDIES = {
    "`format": "correct that line, or export the file again",
    "`encoding": "save it as text in UTF-8",
    "`": "choose another language or another file",
}

Language = Annotated[
    str, Field(min_length=1, max_length=80), AfterValidator(lambda code: ALIASES.get(code.lower(), code))
]
Reply = dict[str, Any]


class Detect(BaseModel):
    """`POST /detect`."""

    q: str | list[str]

    @field_validator("q")
    @classmethod
    def _within_limits(cls, q: str | list[str]) -> str | list[str]:
        texts = [q] if isinstance(q, str) else q
        if len(texts) > MAX_TEXTS:
            raise HTTPException(413, f"There are too many texts; send at most {MAX_TEXTS:,} texts at a time.")
        if sum(map(len, texts)) > MAX_CHARACTERS:
            remedy = f"translate at most {MAX_CHARACTERS:,} characters at a time, or send it as a file"
            raise HTTPException(413, f"The text is too long; {remedy}.")
        "".join(texts).encode()  # JSON can spell half of a surrogate pair, which is no text
        return q

    def answer(self, service: Service, gone: Event) -> Any:
        text = self.q if isinstance(self.q, str) else "\n".join(self.q)
        return [
            _detection(service.listed(language), probability)
            for language, probability in detect(text, [source for source, _ in service.pairs], service.codes)
            if language in service.codes or probability >= MIN_PROBABILITY
        ]


class Translate(Detect):
    """`POST /translate`. If `q` is a list, so is each field of the reply."""

    source: Language
    target: Language
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=10)] = 0
    alignment: bool = False

    def answer(self, service: Service, gone: Event) -> Reply:
        if self.format == "html" and self.alignment:
            raise InputError("An alignment is given for format=text only; leave out one of them.")
        texts = [self.q] if isinstance(self.q, str) else self.q
        hides_markup = self.format == "html" and self.source == "auto"  # only detection reads the prose
        prose = [html.unescape(MARKUP.sub(" ", text)) for text in texts] if hides_markup else texts
        replies: list[Reply] = []
        rows_by_source: dict[str, list[int]] = defaultdict(list)
        for row, (source, reply) in enumerate(_sources(service, prose, self.source, self.target)):
            replies.append(reply)
            rows_by_source[source].append(row)

        for source, rows in rows_by_source.items():
            translator = service.direction(source, self.target, gone)
            found = self._translate(translator, [texts[row] for row in rows])
            for row, (best, *others) in zip(rows, found, strict=True):
                reply = replies[row]
                reply["translatedText"] = best.text
                reply["warnings"] += map(asdict, best.warnings)
                if self.alternatives:  # clients ask for them whatever the format, though HTML has none
                    reply["alternatives"] = [other.text for other in others]
                if self.alignment:
                    reply["alignment"] = best.alignment
                if service.has_memory:
                    reply |= _provenance(best)

        if isinstance(self.q, str):
            return replies[0]
        names = replies[0] if replies else ("translatedText", "warnings")
        return {name: [reply[name] for reply in replies] for name in names}

    def _translate(self, translator: QueuedTranslator | None, texts: list[str]) -> list[list[Translation]]:
        """Return each text's translation, followed by its alternatives."""
        if translator is None:
            return [[Translation(text)] for text in texts]
        if self.format == "text":
            return translator.n_best(texts, self.alternatives + 1, align=self.alignment)
        found = []
        for text in texts:
            page, warnings = translate_string(translator, text, "html")
            found.append([_whole(translator.segments, page, warnings)])
            translator.segments.clear()
        return found


class TranslateFile(BaseModel):
    """`POST /translate_file`."""

    source: Language
    target: Language
    file: InstanceOf[UploadFile]

    def answer(self, service: Service, gone: Event) -> tuple[str, bytes, Reply]:
        """Return the translation's file name and content, and the rest of the reply."""
        # The name only chooses the format, and is offered back to the client. It never becomes a path.
        name = PurePosixPath((self.file.filename or "").replace("\\", "/"))
        extension = name.suffix.lower()
        with tempfile.TemporaryDirectory(prefix="crossdec-") as folder:
            path = Path(folder, f"upload{extension}")
            try:
                target, content, reply = self._translate(service, gone, path)
            except CrossDecError as error:
                reason = _for_visitors(str(error), path)
                raise InputError(f"{name.name[:200] or 'The file'} cannot be translated. {reason}") from None
        return f"{name.stem[:200]}.{target}{'.po' if extension == '.pot' else extension}", content, reply

    def _translate(self, service: Service, gone: Event, path: Path) -> tuple[str, bytes, Reply]:
        """Write the upload to `path`, and return its target language, its translation and the reply."""
        if path.suffix not in EXTENSIONS:
            remedies = (remedy for remedy, endings in UNHANDLED.items() if path.suffix in endings.split())
            raise InputError(f"This kind of file is not supported; {next(remedies, f'choose {FILE_KINDS}')}.")
        path.write_bytes(self.file.file.read())
        prose = file_text(path) if self.source == "auto" else ""  # keys and markup would pass for English
        ((source, reply),) = _sources(service, [prose], self.source, self.target)
        output = io.BytesIO()
        if translator := service.direction(source, self.target, gone):
            reply["warnings"] += map(asdict, translate_file(translator, path, output))
        if service.has_memory:
            reply |= _provenance(_whole(translator.segments if translator else []))
        if translator is None:
            return source, path.read_bytes(), reply
        return translator.language_tags[1], output.getvalue(), reply


def _for_visitors(message: str, path: Path) -> str:
    """Return a file's error without the server's path, and with a remedy that needs no option."""
    message = message.replace(f"{path}, line", "Line").replace(str(path), "It")
    cause, _, remedy = message.rpartition("; ")
    return next((f"{cause}; {own}." for option, own in REMEDIES.items() if option in remedy), message)


def _whole(segments: list[Translation], text: str = "", warnings: Sequence[Any] = ()) -> Translation:
    """Return a document's translation, which has its segments' closest match and their highest risk."""
    origin = "memory" if {one.origin for one in segments} == {"memory"} else "model"
    risk = max((one.risk for one in segments), default=0.0)
    return Translation(text, warnings=list(warnings), origin=origin, match=closest(segments), risk=risk)


def _provenance(found: Translation) -> Reply:
    return {"origin": found.origin, "match": found.match and asdict(found.match), "risk": found.risk}


def _sources(service: Service, texts: list[str], source: str, target: str) -> list[tuple[str, Reply]]:
    """Return the language to translate each text from, and the fields of its reply that say so."""
    if source != "auto":
        return [(source, {"warnings": []}) for _ in texts]
    detected, found = service.detect_sources(texts, target), []
    is_target = {
        language: service.direction(language, target, Event()) is None for language in dict(detected)
    }
    for language, probability in detected:
        reply: Reply = {"detectedLanguage": _detection(service.listed(language), probability), "warnings": []}
        if is_target[language]:
            message = f"This seems to be in {language_name(language)} already, so it was left as it is."
            reply["warnings"].append({"kind": "language", "message": message})
        found.append((language, reply))
    return found


def _detection(language: str, probability: float) -> Reply:
    return {"confidence": round(100 * probability, 1), "language": language}
