"""What each request asks for, as LibreTranslate's replies. These functions block until it is translated."""

import io
import re
import tempfile
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path, PurePosixPath
from typing import Any

from crossdec.errors import CrossDecError, InputError
from crossdec.formats.document import Languages
from crossdec.formats.names import EXTENSIONS, choose_format
from crossdec.formats.registry import DOCUMENTS
from crossdec.formats.source import Source
from crossdec.server.detection import detect
from crossdec.server.requests import Detection, Translation, Upload
from crossdec.server.service import QueuedTranslator, Service
from crossdec.translation.files import translate_file, translate_string

Reply = dict[str, Any]
DOUBTFUL = 0.05  # a detected source that is less likely than this gets a warning
TAG = re.compile(r"<[^<>]*>")


def detections(service: Service, asked: Detection) -> list[Reply]:
    return [_detection(*found) for found in detect("\n".join(asked.texts), service.codes)]


def translation(service: Service, asked: Translation) -> Reply:
    """If `q` is a list, so is each field of the reply."""
    if asked.format == "html" and asked.alignment:
        raise InputError("An alignment is given for format=text only; leave out one of them.")
    replies: list[Reply] = [{"warnings": []} for _ in asked.texts]
    rows_from: dict[str, list[int]] = defaultdict(list)
    for row, text in enumerate(asked.texts):
        source = asked.source
        if source == "auto":
            words = TAG.sub(" ", text) if asked.format == "html" else text
            source, replies[row] = _detected_source(service, words, asked.target)
        rows_from[source].append(row)

    for source, rows in rows_from.items():
        translate = _html if asked.format == "html" else _text
        found = translate(service.direction(source, asked.target), [asked.texts[row] for row in rows], asked)
        for row, reply in zip(rows, found, strict=True):
            replies[row] |= reply | {"warnings": replies[row]["warnings"] + reply["warnings"]}

    if isinstance(asked.q, str):
        return replies[0]
    names = replies[0] if replies else ("translatedText", "warnings")
    return {name: [reply[name] for reply in replies] for name in names}


def _text(translator: QueuedTranslator, texts: list[str], asked: Translation) -> list[Reply]:
    replies = []
    for best, *others in translator.candidates(texts, asked.alternatives + 1, asked.alignment):
        reply: Reply = {"translatedText": best.text, "warnings": list(map(asdict, best.warnings))}
        if asked.alternatives:
            reply["alternatives"] = [other.text for other in others]
        if asked.alignment:
            reply["alignment"] = best.alignment
        replies.append(reply)
    return replies


def _html(translator: QueuedTranslator, texts: list[str], asked: Translation) -> list[Reply]:
    # Clients ask for alternatives whatever the format, and a document has none.
    alternatives: Reply = {"alternatives": []} if asked.alternatives else {}
    return [
        {"translatedText": html, "warnings": list(map(asdict, warnings)), **alternatives}
        for html, warnings in (translate_string(translator, text, "html") for text in texts)
    ]


def translated_file(service: Service, asked: Upload) -> tuple[str, bytes, Reply]:
    """The translation's file name and content, and the rest of the reply."""
    # The name only chooses the format, and is offered back to the client. It never becomes a path.
    name = PurePosixPath((asked.file.filename or "").replace("\\", "/"))
    extension = next((known for known in EXTENSIONS if known == name.suffix.lower()), None)
    if extension is None:
        raise InputError(f"The file's name must end in one of {', '.join(EXTENSIONS)}.")
    content, output = asked.file.file.read(), io.BytesIO()
    reply: Reply = {"warnings": []}
    with tempfile.TemporaryDirectory(prefix="crossdec-") as folder:
        path = Path(folder, f"upload{extension}")
        path.write_bytes(content)
        try:
            source = asked.source
            if source == "auto":
                source, reply = _detected_source(service, _words_of(path), asked.target)
            translator = service.direction(source, asked.target)
            reply["warnings"] += map(asdict, translate_file(translator, path, output))
        except CrossDecError as error:
            raise InputError(str(error).replace(str(path), "the file")) from None
    suffix = ".po" if extension == ".pot" else extension
    _, target = translator.language_tags
    return f"{name.stem[:200]}.{target}{suffix}", output.getvalue(), reply


def _words_of(path: Path) -> str:
    """The text to translate, since keys and markup would pass for English."""
    kind = DOCUMENTS[choose_format(path)]
    document = kind(Source.read(path, declaration=kind.declaration), Languages())
    return TAG.sub(" ", "\n".join(segment.text for segment in document.segments))


def _detected_source(service: Service, text: str, target: str) -> tuple[str, Reply]:
    source, probability = service.detect_source(text, target)
    message = f"This does not look like a language that goes into {target}; it was translated as {source}."
    warnings = [{"kind": "language", "message": message}] if probability < DOUBTFUL else []
    return source, {"detectedLanguage": _detection(source, probability), "warnings": warnings}


def _detection(language: str, probability: float) -> Reply:
    return {"confidence": round(100 * probability, 1), "language": language}
