"""Reading a request's fields, from JSON or a form, within the stated limits."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any, Literal, TypeVar

from fastapi import HTTPException, Request
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator
from starlette.datastructures import UploadFile
from starlette.types import Message

MAX_CHARACTERS = 100_000  # in all the texts of a request
MAX_TEXTS = 10_000
MAX_TEXT_BODY = 2 * 2**20  # bytes; percent-encoding takes up to twelve for a character
MAX_FILE_BODY = 10 * 2**20
MAX_ALTERNATIVES = 10


class Detection(BaseModel):
    q: str | list[str]

    @property
    def texts(self) -> list[str]:
        return [self.q] if isinstance(self.q, str) else self.q

    @field_validator("q")
    @classmethod
    def _within_limits(cls, q: str | list[str]) -> str | list[str]:
        texts = [q] if isinstance(q, str) else q
        if len(texts) > MAX_TEXTS or sum(map(len, texts)) > MAX_CHARACTERS:
            raise HTTPException(
                413,
                f"A request holds at most {MAX_CHARACTERS:,} characters in {MAX_TEXTS:,} texts; split it.",
            )
        "".join(texts).encode()  # JSON can spell half of a surrogate pair, which is no text
        return q


class Languages(BaseModel):
    source: Annotated[str, Field(min_length=1, max_length=80)]
    target: Annotated[str, Field(min_length=1, max_length=80)]


class Translation(Detection, Languages):
    format: Literal["text", "html"] = "text"
    alternatives: Annotated[int, Field(ge=0, le=MAX_ALTERNATIVES)] = 0
    alignment: bool = False


class Upload(Languages):
    model_config = ConfigDict(arbitrary_types_allowed=True)

    file: UploadFile


Fields = TypeVar("Fields", bound=BaseModel)


def checked(kind: type[Fields], fields: dict[str, Any]) -> Fields:
    try:
        return kind.model_validate({name: value for name, value in fields.items() if value is not None})
    except ValidationError as error:
        first = error.errors()[0]
        name = first["loc"][0]
        problem = "it is missing" if first["type"] == "missing" else first["msg"]
        raise HTTPException(400, f"Invalid request: check the parameter {name} ({problem}).") from None


@asynccontextmanager
async def read_fields(request: Request, max_bytes: int) -> AsyncIterator[dict[str, Any]]:
    """The body's fields over the query's. An uploaded file is open until the block ends."""
    request = _limited(request, max_bytes)
    fields: dict[str, Any] = dict(request.query_params)
    if "json" in request.headers.get("content-type", ""):
        try:
            body = json.loads(await request.body())
        except (ValueError, RecursionError):
            body = None
        if not isinstance(body, dict):
            raise HTTPException(400, "Invalid request: the body is not a JSON object.")
        yield fields | body
        return
    async with request.form(max_files=1, max_fields=MAX_TEXTS + 10, max_part_size=max_bytes) as form:
        fields |= form
        if len(texts := form.getlist("q")) > 1:
            fields["q"] = texts
        yield fields


def _limited(request: Request, max_bytes: int) -> Request:
    """Starlette's own limit answers in plain text, which LibreTranslate's clients cannot read."""
    refusal = HTTPException(413, f"This request may take at most {max_bytes // 2**20} MB; split it.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise refusal
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise refusal
        return message

    return Request(request.scope, receive)
