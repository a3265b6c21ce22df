"""The HTTP side of the server: the routes, the limits on what is admitted, and listening on a port."""

import asyncio
import hmac
import json
import logging
import secrets
import signal
import socket
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import uvicorn
from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.types import Message

from crossdec.errors import CrossDecError, NetworkError
from crossdec.formats import EXTENSIONS
from crossdec.server import api
from crossdec.server.service import Service
from crossdec.text.languages import language_name

logger = logging.getLogger(__name__)

MAX_TEXT_REQUESTS, MAX_FILE_REQUESTS = 256, 8  # accepted and not yet answered
MAX_TEXT_BODY, MAX_FILE_BODY = 2 * 2**20, 10 * 2**20  # bytes; percent-encoding takes up to 12 a character
DOWNLOAD_SECONDS, MAX_DOWNLOAD_BYTES = 600, 256 * 2**20  # how long files are held, and how much of them
ASSETS = Path(__file__).parent / "assets"
PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"


class Entrance:
    """Admits a limited number of requests, and gives each a thread in which to wait for its batches."""

    def __init__(self, service: Service, api_key: str | None, places: int, max_bytes: int) -> None:
        self._service, self._api_key, self._max_bytes = service, api_key, max_bytes
        self._free = places
        self._threads = CapacityLimiter(places)

    async def answer(self, request: Request, kind: type[api.Detect | api.TranslateFile]) -> Any:
        """Read the request as one of this kind, and return its answer."""
        # A request takes a place only once it has arrived whole, so a stalled upload holds none.
        async with _read_fields(_limited(request, self._max_bytes), self._max_bytes) as fields:
            self._check_key(fields.get("api_key"))
            try:
                asked = kind.model_validate({name: each for name, each in fields.items() if each is not None})
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{first['loc'][0]} ({first['msg']})"
                raise HTTPException(400, f"Invalid request: check the parameter {problem}.") from None
            if not self._free:
                raise _too_busy()
            self._free -= 1
            try:
                return await to_thread.run_sync(asked.answer, self._service, limiter=self._threads)
            except CrossDecError as error:
                raise HTTPException(400, str(error)) from None
            except Exception as error:
                # The error's message may quote the user's text, so only its place is logged.
                place = "".join(traceback.format_tb(error.__traceback__))
                logger.error("%s failed with %s:\n%s", request.url.path, type(error).__name__, place)
                raise HTTPException(500, "The server failed; its log says where.") from None
            finally:
                self._free += 1

    def _check_key(self, given: object) -> None:
        if self._api_key is not None and not hmac.compare_digest(ascii(given), ascii(self._api_key)):
            problem = "Invalid API key." if given else "This server needs an API key; give it as api_key."
            raise HTTPException(403, problem)


def _too_busy() -> HTTPException:
    return HTTPException(429, "The server is busy; try again in a moment.", headers={"Retry-After": "1"})


def _limited(request: Request, max_bytes: int) -> Request:
    """Return the request with a limit on its body. Starlette's own limit does not answer in JSON."""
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


@asynccontextmanager
async def _read_fields(request: Request, max_bytes: int) -> AsyncIterator[dict[str, Any]]:
    """Yield the query's fields and those of the JSON or form. An upload is open until the block ends."""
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
    async with request.form(max_files=1, max_fields=api.MAX_TEXTS + 10, max_part_size=max_bytes) as form:
        fields |= form
        if len(texts := form.getlist("q")) > 1:
            fields["q"] = texts
        yield fields


def create_server(service: Service, api_key: str | None = None) -> uvicorn.Server:
    """Return a server with LibreTranslate's routes and the page. `run([listener])` starts it."""
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from elsewhere
    texts = Entrance(service, api_key, MAX_TEXT_REQUESTS, MAX_TEXT_BODY)
    files = Entrance(service, api_key, MAX_FILE_REQUESTS, MAX_FILE_BODY)
    languages = [{**_described(code), "targets": service.targets(code)} for code in service.codes]
    # Each translated file's name and content, by its token. Only the event loop's thread uses it.
    downloads: dict[str, tuple[str, bytes]] = {}

    @app.exception_handler(HTTPException)
    async def refuse(_: Request, error: HTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.post("/translate")
    async def translate(request: Request) -> Response:
        return JSONResponse(await texts.answer(request, api.Translate))

    @app.post("/detect")
    async def detect(request: Request) -> Response:
        return JSONResponse(await texts.answer(request, api.Detect))

    @app.post("/translate_file")
    async def translate_file(request: Request) -> Response:
        if sum(len(content) for _, content in downloads.values()) >= MAX_DOWNLOAD_BYTES:
            raise _too_busy()
        name, content, reply = await files.answer(request, api.TranslateFile)
        token = secrets.token_urlsafe(24)
        downloads[token] = name, content
        asyncio.get_running_loop().call_later(DOWNLOAD_SECONDS, downloads.pop, token)
        return JSONResponse({"translatedFileUrl": str(request.url_for("download", token=token)), **reply})

    @app.get("/download_file/{token}")
    async def download(token: str) -> Response:
        if token not in downloads:
            raise HTTPException(404, f"No such file; each is kept for {DOWNLOAD_SECONDS // 60} minutes.")
        name, content = downloads[token]
        disposition = "attachment; filename*=UTF-8''" + quote(name, safe="", errors="replace")
        return Response(content, 200, {"Content-Disposition": disposition}, "application/octet-stream")

    @app.api_route("/languages", methods=["GET", "POST"])
    async def list_languages() -> Response:
        return JSONResponse(languages)

    @app.get("/frontend/settings")
    async def settings() -> dict[str, Any]:
        source, target = service.pairs[0]
        return {
            "apiKeys": api_key is not None,
            "keyRequired": api_key is not None,
            "charLimit": api.MAX_CHARACTERS,
            "filesTranslation": True,
            "supportedFilesFormat": list(EXTENSIONS),
            "suggestions": False,
            "language": {"source": _described(source), "target": _described(target)},
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/")
    async def page() -> Response:
        return FileResponse(ASSETS / "page.html", headers={"Content-Security-Policy": PAGE_POLICY})

    app.mount("/assets", StaticFiles(directory=ASSETS))
    # There is no access log, since an address may hold the user's text.
    return uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", server_header=False))


def _described(code: str) -> dict[str, str]:
    return {"code": code, "name": language_name(code)}


def listen(host: str, port: int) -> socket.socket:
    """Return a socket that listens on the port. Clients wait there until a server runs on it."""
    try:
        family, *_ = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((host, port), family=family)
    except (OSError, UnicodeError) as error:
        raise NetworkError(
            f"Cannot listen on {host}, port {port} ({error}); choose another `host` or `port`."
        ) from None
    # Otherwise a reply's body waits 40 ms for the acknowledgement of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(service: Service, api_key: str | None, listener: socket.socket) -> None:
    """Answer requests until SIGTERM, and return once every accepted one is answered."""
    server = create_server(service, api_key)
    # uvicorn raises the signal again when it has finished, which by default would end in a failure status.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    host, port, *_ = listener.getsockname()
    logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    server.run([listener])
