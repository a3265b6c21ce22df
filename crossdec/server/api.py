"""LibreTranslate's requests, each with its fields and its reply. `answer` blocks until the reply is ready."""

import io
import re
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from fastapi import HTTPException
from pydantic import BaseModel, Field, InstanceOf, field_validator
from starlette.datastructures import UploadFile

from crossdec.errors import CrossDecError, InputError
from crossdec.formats import EXTENSIONS
from crossdec.server.service import QueuedTranslator, Service, detect
from crossdec.translation.files import file_text, translate_file, translate_string

MAX_CHARACTERS = 100_000  # in all the texts of a request
MAX_TEXTS = 10_000
DOUBTFUL = 0.05  # a detected source that is less likely than this gets a warning
TAG = re.compile(r"<[^<>]*>")

Language = Annotated[str, Field(min_length=1, max_length=80)]
Reply = dict[str, Any]


class Detect(BaseModel):
    """`POST /detect`."""

    q: str | list[str]

    @field_validator("q")
    @classmethod
    def _within_limits(cls, q: str | list[str]) -> str | list[str]:
        texts = [q] if isinstance(q, str) else q
        if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
            limits = f"{MAX_CHARACTERS:,} characters in {MAX_TEXTS:,} texts"
            raise HTTPException(413, f"A request holds at most {limits}; split it.")
        "".join(texts).encode()  # JSON can spell half of a surrogate pair, which is no text
        return q

    def answer(self, service: Service) -> Any:
        text = self.q if isinstance(self.q, str) else "\n".join(self.q)
        return [_detection(*found) for found in detect(text, service.codes)]


class Translate(Detect):
    """`POST /translate`. If `q` is a list, so is each field of the reply."""

    source: Language
    target: Language
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=10)] = 0
    alignment: bool = False

    def answer(self, service: Service) -> Reply:
        if self.format == "html" and self.alignment:
            raise InputError("An alignment is given for format=text only; leave out one of them.")
        texts = [self.q] if isinstance(self.q, str) else self.q
        replies: list[Reply] = [{"warnings": []} for _ in texts]
        rows_by_source: dict[str, list[int]] = defaultdict(list)
        for row, text in enumerate(texts):
            source = self.source
            if source == "auto":
                words = TAG.sub(" ", text) if self.format == "html" else text
                source, replies[row] = _detect_source(service, words, self.target)
            rows_by_source[source].append(row)

        translate = self._translate_html if self.format == "html" else self._translate_text
        for source, rows in rows_by_source.items():
            found = translate(service.direction(source, self.target), [texts[row] for row in rows])
            for row, reply in zip(rows, found, strict=True):
                replies[row] |= reply | {"warnings": replies[row]["warnings"] + reply["warnings"]}

        if isinstance(self.q, str):
            return replies[0]
        names = replies[0] if replies else ("translatedText", "warnings")
        return {name: [reply[name] for reply in replies] for name in names}

    def _translate_text(self, translator: QueuedTranslator, texts: list[str]) -> list[Reply]:
        replies = []
        for best, *others in translator.n_best(texts, self.alternatives + 1, align=self.alignment):
            reply: Reply = {"translatedText": best.text, "warnings": list(map(asdict, best.warnings))}
            if self.alternatives:
                reply["alternatives"] = [other.text for other in others]
            if self.alignment:
                reply["alignment"] = best.alignment
            replies.append(reply)
        return replies

    def _translate_html(self, translator: QueuedTranslator, texts: list[str]) -> list[Reply]:
        # Clients ask for alternatives whatever the format, and a document has none.
        alternatives: Reply = {"alternatives": []} if self.alternatives else {}
        return [
            {"translatedText": html, "warnings": list(map(asdict, warnings)), **alternatives}
            for html, warnings in (translate_string(translator, text, "html") for text in texts)
        ]


class TranslateFile(BaseModel):
    """`POST /translate_file`."""

    source: Language
    target: Language
    file: InstanceOf[UploadFile]

    def answer(self, service: Service) -> tuple[str, bytes, Reply]:
        """Return the translation's file name and content, and the rest of the reply."""
        # The name only chooses the format, and is offered back to the client. It never becomes a path.
        name = PurePosixPath((self.file.filename or "").replace("\\", "/"))
        if (extension := name.suffix.lower()) not in EXTENSIONS:
            raise InputError(f"The file's name must end in one of {', '.join(EXTENSIONS)}.")
        source, output = self.source, io.BytesIO()
        reply: Reply = {"warnings": []}
        with tempfile.TemporaryDirectory(prefix="crossdec-") as folder:
            path = Path(folder, f"upload{extension}")
            path.write_bytes(self.file.file.read())
            try:
                if source == "auto":  # by its prose alone, since keys and markup would pass for English
                    source, reply = _detect_source(service, file_text(path), self.target)
                translator = service.direction(source, self.target)
                reply["warnings"] += map(asdict, translate_file(translator, path, output))
            except CrossDecError as error:
                raise InputError(str(error).replace(str(path), "the file")) from None
        suffix = ".po" if extension == ".pot" else extension
        _, target = translator.language_tags
        return f"{name.stem[:200]}.{target}{suffix}", output.getvalue(), reply


def _detect_source(service: Service, text: str, target: str) -> tuple[str, Reply]:
    """Return the language to translate the text from, and the fields of the reply that say so."""
    source, probability = service.detect_source(text, target)
    message = f"This does not look like a language that goes into {target}; it was translated as {source}."
    warnings = [{"kind": "language", "message": message}] if probability < DOUBTFUL else []
    return source, {"detectedLanguage": _detection(source, probability), "warnings": warnings}


def _detection(language: str, probability: float) -> Reply:
    return {"confidence": round(100 * probability, 1), "language": language}
