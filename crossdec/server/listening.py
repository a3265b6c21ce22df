"""Listening on a port until told to stop."""

import logging
import signal
import socket

import uvicorn
from fastapi import FastAPI

from crossdec.errors import NetworkError

logger = logging.getLogger(__name__)


def listen(host: str, port: int) -> socket.socket:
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


def address(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def create_server(app: FastAPI) -> uvicorn.Server:
    # There is no access log, since an address may hold the user's text.
    return uvicorn.Server(uvicorn.Config(app, access_log=False, log_level="warning", server_header=False))


def serve(app: FastAPI, listener: socket.socket) -> None:
    """Returns after SIGTERM, once every accepted request is answered."""
    server = create_server(app)
    # uvicorn raises the signal again when it has finished, which by default would end in a failure status.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    logger.info("Serving on %s", address(listener))
    server.run([listener])
