"""The HTTP side of the server: the routes, the limits on what is admitted, and listening on a port."""

import asyncio
import hmac
import json
import logging
import math
import secrets
import signal
import socket
import threading
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

import uvicorn
from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import FileResponse, JSONResponse, Response
from pydantic import ValidationError
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.types import Message
from uvicorn.protocols.http.h11_impl import H11Protocol

from crossdec.errors import CrossDecError, NetworkError
from crossdec.formats import EXTENSIONS
from crossdec.server import api
from crossdec.server.service import Service
from crossdec.text.languages import language_name

logger = logging.getLogger(__name__)

MAX_TEXT_REQUESTS, MAX_FILE_REQUESTS = 256, 8  # accepted and not yet answered
MAX_TEXT_BYTES, MAX_FILE_BYTES = 2 * 2**20, 10 * 2**20  # percent-encoding takes up to 12 bytes a character
FORM_BYTES = 4096  # beside a file, for the other fields
MAX_FIELDS = api.MAX_TEXTS + 10
# A client is dropped if it sends or takes fewer bytes in so many seconds, or once the server is stopping.
PATIENCE, LAST_PATIENCE = (15.0, 15_000.0), (3.0, math.inf)
DOWNLOAD_SECONDS, MAX_DOWNLOAD_BYTES = 600, 256 * 2**20  # how long files are held, and how much of them
ASSETS = Path(__file__).parent / "assets"
PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",  # or a browser would run an earlier version's script in this one's page
}


class Connection(H11Protocol):
    """A connection that is cut when its client stalls, in a request's head or body or in taking a reply."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._received = 0
        self._watch(*PATIENCE)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        super().data_received(data)

    def shutdown(self) -> None:
        super().shutdown()
        self._watch(*LAST_PATIENCE)

    def _watch(self, seconds: float, least: float, before: tuple[object, int] = (None, 0)) -> None:
        """Cut the connection if it still waits for the same thing as `before`, and too little has moved."""
        cycle, unsent = self.cycle, self.transport.get_write_buffer_size()
        is_translating = cycle and not (cycle.more_body or cycle.response_started or unsent)
        awaited = None if is_translating else (cycle, cycle and cycle.response_started)
        moved = self._received - unsent
        if awaited and awaited == before[0] and moved - before[1] < least:
            self.transport.abort()
        elif self in self.connections:
            self.loop.call_later(seconds, self._watch, seconds, least, (awaited, moved))


class Entrance:
    """Admits a limited number of requests, and gives each a thread in which to wait for its batches."""

    def __init__(
        self, service: Service, api_key: str | None, cors: Sequence[str], places: int, max_bytes: int
    ) -> None:
        self._service, self._api_key, self._cors, self._max_bytes = service, api_key, cors, max_bytes
        self._free = places
        self._threads = CapacityLimiter(places)

    async def answer(self, request: Request, kind: type[api.Detect | api.TranslateFile]) -> Any:
        """Read the request as one of this kind, and return its answer."""
        self._check_origin(request)
        # A request takes a place only once it has arrived whole, so a stalled upload holds none.
        async with _read_fields(_limited(request, self._max_bytes), self._max_bytes) as fields:
            self._check_key(fields.get("api_key"))
            # Clients send an optional field that they do not use as null, or empty.
            given = {name: each for name, each in fields.items() if name == "q" or each not in (None, "")}
            try:
                asked = kind.model_validate(given)
            except ValidationError as error:
                first = error.errors()[0]
                problem = f"{first['loc'][0]} ({first['msg']})"
                raise HTTPException(400, f"Invalid request: check the parameter {problem}.") from None
            if not self._free:
                raise _too_busy()
            self._free -= 1
            # Once the body is read, the only message that can come is that the client has gone.
            gone, departure = threading.Event(), asyncio.ensure_future(request.receive())
            departure.add_done_callback(lambda _: gone.set())
            try:
                return await to_thread.run_sync(asked.answer, self._service, gone, limiter=self._threads)
            except CrossDecError as error:
                raise HTTPException(400, str(error)) from None
            except Exception as error:
                # The error's message may quote the user's text, so only its place is logged.
                place = "".join(traceback.format_tb(error.__traceback__))
                logger.error("%s failed with %s:\n%s", request.url.path, type(error).__name__, place)
                raise HTTPException(500, "The server failed; its log says where.") from None
            finally:
                departure.cancel()
                self._free += 1

    def _check_origin(self, request: Request) -> None:
        """Refuse another site's form. A browser would hide the reply from its page, but still send it."""
        origin, headers = request.headers.get("origin", ""), request.headers
        if headers.get("content-type", "").startswith("application/json") or "x-requested-with" in headers:
            return  # a browser sends these for another site only if its preflight request was allowed
        is_own = (
            origin.partition("://")[2] == headers.get("host")
            or headers.get("sec-fetch-site") == "same-origin"
        )
        if origin.startswith(("http", "null")) and not (is_own or origin in self._cors or "*" in self._cors):
            raise HTTPException(403, f"Pages of {origin} may not use this server; --cors would allow them.")

    def _check_key(self, given: object) -> None:
        if self._api_key is not None and not hmac.compare_digest(ascii(given), ascii(self._api_key)):
            problem = "Invalid API key." if given else "This server needs an API key; give it as api_key."
            raise HTTPException(403, problem)


def _too_busy() -> HTTPException:
    return HTTPException(429, "The server is busy; try again in a moment.", headers={"Retry-After": "1"})


def _limited(request: Request, max_bytes: int) -> Request:
    """Return the request with a limit on its body. Starlette's own limit does not answer in JSON."""
    refusal = HTTPException(413, f"This is over the limit of {max_bytes // 2**20} MB; send it in parts.")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise refusal
    received = 0

    async def receive() -> Message:
        nonlocal received
        message = await request.receive()
        received += len(message.get("body", b""))
        if received > max_bytes:
            raise refusal
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "The request was cut short.")
        return message

    return Request(request.scope, receive)


@asynccontextmanager
async def _read_fields(request: Request, max_bytes: int) -> AsyncIterator[dict[str, Any]]:
    """Yield the query's fields and those of the JSON or form. An upload is open until the block ends."""
    fields: dict[str, Any] = dict(request.query_params)
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=MAX_FIELDS, max_part_size=max_bytes) as form:
            yield fields | _form_fields(form)
        return
    body = await request.body()
    try:
        if "json" in content_type:
            found = {**json.loads(body)}
        else:  # Starlette reads bytes that are not percent-encoded, as curl sends them, as Latin-1
            pairs = parse_qsl(body.decode(), True, errors="strict", max_num_fields=MAX_FIELDS)
            found = _form_fields(FormData([*pairs]))
    except (ValueError, TypeError, RecursionError):
        wanted = "a JSON object" if "json" in content_type else f"a form of up to {api.MAX_TEXTS:,} texts"
        raise HTTPException(400, f"Invalid request: the body must be {wanted}, in UTF-8.") from None
    yield fields | found


def _form_fields(form: FormData) -> dict[str, Any]:
    """Return a form's fields, in which a repeated `q` is a list."""
    return {**form, "q": texts} if len(texts := form.getlist("q")) > 1 else {**form}


def create_server(service: Service, api_key: str | None = None, cors: Sequence[str] = ()) -> uvicorn.Server:
    """Return a server with LibreTranslate's routes and the page. `run([listener])` starts it."""
    app = FastAPI(openapi_url=None)  # its documentation pages would load scripts from elsewhere
    if cors:
        exposed = ["Content-Disposition", "Retry-After"]
        app.add_middleware(
            CORSMiddleware, cors, ["GET", "POST"], ["*"], expose_headers=exposed, allow_private_network=True
        )
    texts = Entrance(service, api_key, cors, MAX_TEXT_REQUESTS, MAX_TEXT_BYTES)
    files = Entrance(service, api_key, cors, MAX_FILE_REQUESTS, MAX_FILE_BYTES + FORM_BYTES)
    assets = {path.name: path for path in ASSETS.iterdir()}
    described = {tag: {"code": service.listed(tag), "name": language_name(tag)} for tag in service.codes}
    languages = [
        {**language, "targets": [described[target]["code"] for target in service.targets(tag)]}
        for tag, language in described.items()
    ]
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
        address = request.url_for("download", token=token)
        prefix = request.headers.get("x-forwarded-prefix", "").rstrip("/")  # which a proxy has taken off
        return JSONResponse({"translatedFileUrl": str(address.replace(path=prefix + address.path)), **reply})

    @app.get("/download_file/{token}")
    async def download(token: str) -> Response:
        if token not in downloads:
            kept = f"each is kept for {DOWNLOAD_SECONDS // 60} minutes"
            raise HTTPException(404, f"This download has expired, as {kept}; translate the file again.")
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
            "fileKinds": api.FILE_KINDS,
            "fileSizeLimit": MAX_FILE_BYTES,
            "memory": service.has_memory,
            "frontendTimeout": 500,  # milliseconds without typing, after which a client translates
            "suggestions": False,
            "language": {"source": described[source], "target": described[target]},
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/")
    @app.get("/assets/{name}")
    async def page(request: Request) -> Response:
        if (name := request.path_params.get("name", "page.html")) not in assets:
            raise HTTPException(404)
        return FileResponse(assets[name], headers=PAGE_HEADERS)

    # There is no access log, since an address may hold the user's text.
    config = uvicorn.Config(app, http=Connection, access_log=False, log_level="warning", server_header=False)
    return uvicorn.Server(config)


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
    # Otherwise the system holds megabytes of a reply, and a client that takes them slowly seems to stall.
    with suppress(AttributeError, OSError):  # Windows has no such option
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2**14)
    return listener


def serve(server: uvicorn.Server, listener: socket.socket) -> None:
    """Answer requests until SIGTERM, and return once every accepted one is answered."""
    # uvicorn raises the signal again when it has finished, which by default would end in a failure status.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    host, port, *_ = listener.getsockname()
    logger.info("Serving on http://%s:%d", f"[{host}]" if ":" in host else host, port)
    server.run([listener])
