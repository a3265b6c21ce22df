"""Translated files, held in memory until their owners have had time to fetch them."""

import secrets
from dataclasses import dataclass
from time import monotonic

LIFETIME = 600  # seconds
CAPACITY = 256 * 2**20  # bytes


@dataclass(frozen=True)
class Download:
    name: str
    content: bytes
    expires: float


class Downloads:
    """Only the event loop's thread uses this, so it needs no lock."""

    def __init__(self) -> None:
        self._held: dict[str, Download] = {}

    def is_full(self) -> bool:
        self._expire()
        return sum(len(download.content) for download in self._held.values()) >= CAPACITY

    def add(self, name: str, content: bytes) -> str:
        """Returns the token to fetch it by, which cannot be guessed."""
        token = secrets.token_urlsafe(24)
        self._held[token] = Download(name, content, monotonic() + LIFETIME)
        return token

    def get(self, token: str) -> Download | None:
        self._expire()
        return self._held.get(token)

    def _expire(self) -> None:
        now = monotonic()
        self._held = {token: held for token, held in self._held.items() if held.expires > now}
