"""The routes: who may ask, how many may wait, and how a mistake is answered."""

import hmac
import logging
import traceback
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from anyio import CapacityLimiter, to_thread
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException as AnyHTTPException

from crossdec.errors import CrossDecError
from crossdec.formats.names import EXTENSIONS
from crossdec.server import replies, requests
from crossdec.server.downloads import LIFETIME, Downloads
from crossdec.server.service import Service, described

logger = logging.getLogger(__name__)

MAX_TEXT_REQUESTS = 256  # accepted and not yet answered
MAX_FILE_REQUESTS = 8
ASSETS = Path(__file__).parent / "assets"
PAGE_POLICY = "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"

Result = TypeVar("Result")


class Entrance:
    """Admits requests of one kind, and gives each a thread in which to wait for its batches."""

    def __init__(self, service: Service, api_key: str | None, places: int, max_bytes: int) -> None:
        self._service, self._api_key, self._max_bytes = service, api_key, max_bytes
        self._free = places
        self._threads = CapacityLimiter(places)

    async def answer(
        self,
        request: Request,
        kind: type[requests.Fields],
        work: Callable[[Service, requests.Fields], Result],
    ) -> Result:
        # A request takes a place only once it has arrived whole, so a stalled upload holds none.
        async with requests.read_fields(request, self._max_bytes) as fields:
            self._check_key(fields.get("api_key"))
            asked = requests.checked(kind, fields)
            if not self._free:
                raise too_busy()
            self._free -= 1
            try:
                return await to_thread.run_sync(work, self._service, asked, limiter=self._threads)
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
        if self._api_key is None:
            return
        if not given:
            raise HTTPException(403, "This server needs an API key; give it as api_key.")
        if not hmac.compare_digest(ascii(given), ascii(self._api_key)):
            raise HTTPException(403, "Invalid API key.")


def too_busy() -> HTTPException:
    return HTTPException(429, "The server is busy; try again in a moment.", headers={"Retry-After": "1"})


def create_app(service: Service, *, api_key: str | None = None) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        service.close()

    # FastAPI's own documentation pages load scripts from elsewhere.
    app = FastAPI(lifespan=lifespan, openapi_url=None)
    texts = Entrance(service, api_key, MAX_TEXT_REQUESTS, requests.MAX_TEXT_BODY)
    files = Entrance(service, api_key, MAX_FILE_REQUESTS, requests.MAX_FILE_BODY)
    downloads, languages = Downloads(), service.languages()

    @app.exception_handler(AnyHTTPException)
    async def refuse(_: Request, error: AnyHTTPException) -> Response:
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)

    @app.post("/translate")
    async def translate(request: Request) -> Response:
        return JSONResponse(await texts.answer(request, requests.Translation, replies.translation))

    @app.post("/detect")
    async def detect(request: Request) -> Response:
        return JSONResponse(await texts.answer(request, requests.Detection, replies.detections))

    @app.post("/translate_file")
    async def translate_file(request: Request) -> Response:
        if downloads.is_full():
            raise too_busy()
        name, content, reply = await files.answer(request, requests.Upload, replies.translated_file)
        address = request.url_for("download_file", token=downloads.add(name, content))
        return JSONResponse({"translatedFileUrl": str(address), **reply})

    @app.get("/download_file/{token}")
    async def download_file(token: str) -> Response:
        if (found := downloads.get(token)) is None:
            raise HTTPException(404, f"There is no such file; each is kept for {LIFETIME // 60} minutes.")
        name = quote(found.name, safe="", errors="replace")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{name}"}
        return Response(found.content, headers=headers, media_type="application/octet-stream")

    @app.api_route("/languages", methods=["GET", "POST"])
    async def list_languages() -> Response:
        return JSONResponse(languages)

    @app.get("/frontend/settings")
    async def settings() -> dict[str, Any]:
        source, target = service.pairs[0]
        return {
            "apiKeys": api_key is not None,
            "keyRequired": api_key is not None,
            "charLimit": requests.MAX_CHARACTERS,
            "filesTranslation": True,
            "supportedFilesFormat": list(EXTENSIONS),
            "suggestions": False,
            "language": {"source": described(source), "target": described(target)},
        }

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/")
    async def page() -> Response:
        return FileResponse(ASSETS / "page.html", headers={"Content-Security-Policy": PAGE_POLICY})

    app.mount("/assets", StaticFiles(directory=ASSETS))
    return app
