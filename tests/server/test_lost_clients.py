"""Clients that stall or go away, played by raw sockets."""

import logging
import queue
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx2
import pytest
from serving import Shouting, serving

from crossdec.server import app
from crossdec.server.service import BATCH, Queue

pytestmark = pytest.mark.heavy
EN_FR = {"source": "en", "target": "fr"}


def request(path, **content):
    built = httpx2.Request("POST", f"http://here{path}", **content)
    head = "".join(f"{name}: {value}\r\n" for name, value in built.headers.items())
    return f"POST {path} HTTP/1.1\r\n{head}\r\n".encode() + built.read()


def upload(text):
    return request("/translate_file", data=EN_FR, files={"file": ("a.txt", text)})


def connect(client, sent):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=60)
    connection.sendall(sent)
    return connection


def read_to_the_end(connection):
    """Returns once the server has closed the connection."""
    received = b""
    with suppress(ConnectionResetError):
        while chunk := connection.recv(2**20):
            received += chunk
    return received


def test_a_client_that_stalls_anywhere_is_cut_off_but_not_one_that_waits_for_the_model(monkeypatch, capfd):
    monkeypatch.setattr(app, "PATIENCE", (0.5, 1000))
    sentence = request("/translate", json={"q": "wait", **EN_FR})
    with serving(model := Shouting()) as client, ExitStack() as stack:
        patient = stack.enter_context(connect(client, sentence))
        assert model.waiting.acquire(timeout=60)
        parts = [b"", sentence[:20], sentence[:-1], upload(b"a" * 2**21)[:-100]]
        stalled = [stack.enter_context(connect(client, part)) for part in parts]
        assert list(map(read_to_the_end, stalled)) == [b""] * len(parts)
        model.released.set()
        assert b'"WAIT"' in read_to_the_end(patient)
    assert capfd.readouterr().err == ""


def test_a_client_that_trickles_is_cut_off(monkeypatch):
    monkeypatch.setattr(app, "PATIENCE", (0.2, 1000))
    with serving(Shouting()) as client, connect(client, upload(b"a" * 5000)[:-4000]) as connection:
        connection.settimeout(0.02)
        with pytest.raises(ConnectionError):
            for _ in range(3000):
                connection.sendall(b"a")
                with suppress(TimeoutError):
                    connection.recv(1)


def test_no_client_keeps_the_server_from_stopping(monkeypatch):
    monkeypatch.setattr(app, "PATIENCE", (3600, 0))
    monkeypatch.setattr(app, "LAST_PATIENCE", (0.1, app.LAST_PATIENCE[1]))
    with ThreadPoolExecutor() as pool, ExitStack() as server, ExitStack() as connections:
        client = server.enter_context(serving(Shouting()))
        large = {"file": ("a.txt", b"a" * app.MAX_FILE_BYTES)}  # more than the sockets' buffers hold
        reply = client.post("/translate_file", data={"source": "fr", "target": "fr"}, files=large)
        path = httpx2.URL(reply.json()["translatedFileUrl"]).path
        connections.enter_context(connect(client, upload(b"text")[:-10]))
        download = f"GET {path} HTTP/1.1\r\nHost: here\r\n\r\n".encode()
        reader = connections.enter_context(connect(client, download))
        assert reader.recv(12) == b"HTTP/1.1 200"
        pool.submit(server.close).result(60)
        # The server cannot see a client take what the system holds, so a slow one would seem to stall.
        assert len(read_to_the_end(reader)) < 2**19


def test_a_client_that_leaves_has_its_work_dropped_and_its_upload_deleted(monkeypatch, tmp_path, caplog):
    jobs, put = queue.Queue(), Queue.put
    monkeypatch.setattr(Queue, "put", lambda self, job: (put(self, job), jobs.put(job)))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    lines = "".join(f"wait {number} {'a' * (BATCH // 2)}\n" for number in range(5))  # a batch each
    with serving(model := Shouting()) as client:
        with connect(client, upload(lines)):
            assert model.waiting.acquire(timeout=60)
            with connect(client, request("/translate", json={"q": "b" * (BATCH // 2), **EN_FR})):
                running, queued = jobs.get(timeout=60), jobs.get(timeout=60)
            assert list(tmp_path.iterdir())
        assert running.gone.wait(60)
        assert queued.gone.wait(60)
        model.released.set()
    assert len(model.batches) == 1
    assert list(tmp_path.iterdir()) == []
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
