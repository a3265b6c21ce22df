"""`crossdec serve` as a process, with a real model."""

import os
import re
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import httpx2
import pytest
from running import demo_pairs, run

from crossdec import Translator

MODEL = "starter-tatoeba"


@pytest.mark.heavy
@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM")
def test_it_answers_as_the_translator_does_and_finishes_its_work_on_sigterm(tmp_path):
    sources = [source for source, _ in demo_pairs()[:12]]
    (memory := tmp_path / "memory.tsv").write_text("en\tfr\nSave the layer.\tEnregistrer le calque.\n")
    translator = Translator(MODEL, memory=memory)
    expected = translator.translate(sources)
    command = [sys.executable, "-m", "crossdec", "serve", "--model", MODEL, "--port", "0"]
    command += ["--memory", memory, "--cors", "HTTPS://Site.example:443/"]
    environment = os.environ | {"CROSSDEC_API_KEY": "secret"}
    fields = {"source": "en", "target": "fr", "api_key": "secret"}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as server:
        try:
            port = int(next(filter(None, (re.search(r"127.0.0.1:(\d+)", line) for line in server.stderr)))[1])
            with httpx2.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:

                def ask(text):
                    return client.post("/translate", json={"q": text, **fields}).json()["translatedText"]

                with ThreadPoolExecutor(6) as clients:
                    assert list(clients.map(ask, sources)) == expected
                for text in ("Save the layer.", "Delete the layer."):
                    (own,) = translator.details([text])
                    site = {"Origin": "https://site.example"}
                    found = client.post("/translate", json={"q": text, **fields}, headers=site).json()
                    assert (found["origin"], found["match"]) == (own.origin, asdict(own.match))
                    assert found["risk"] == pytest.approx(own.risk, abs=1e-3)
                assert client.post("/detect", json={"q": "Hello"}).status_code == 403
                page = f"# {sources[0]}\n".encode()
                done = client.post("/translate_file", data=fields, files={"file": ("a.md", page)}).json()
                assert client.get(done["translatedFileUrl"]).text == f"# {expected[0]}\n"

            # "100 Continue" shows that the request was accepted before the signal.
            body = httpx2.Request("POST", "/", json={"q": sources[0], **fields}).content
            late, stalled = (socket.create_connection(("127.0.0.1", port)) for _ in "12")
            with late, stalled, late.makefile("rb") as reply:
                for connection in (stalled, late):
                    connection.sendall(
                        b"POST /translate HTTP/1.1\r\nHost: here\r\nContent-Type: application/json\r\n"
                        b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
                    )
                    assert b"100" in connection.recv(100)
                server.send_signal(signal.SIGTERM)
                late.sendall(body)
                assert expected[0].encode() in reply.read()
                assert server.wait(60) == 0
            assert "Traceback" not in (log := server.stderr.read())
            assert sources[0] not in log
        finally:
            server.kill()


def test_an_empty_key_is_refused(capsys):
    assert run("serve", "--api-key", "", "--port", 0) == 1
    assert "The API key is empty" in capsys.readouterr().err


@pytest.mark.parametrize("site", ["example.org", "https://example.org/app", "https://*.example.org"])
def test_a_site_that_no_browser_would_name_is_refused(site, capsys):
    assert run("serve", "--cors", site, "--port", 0) == 2
    assert "--cors must be a site without a path" in capsys.readouterr().err


def test_a_port_in_use_is_named(capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert run("serve", "--port", port) == 1
    assert f"port {port}" in (message := capsys.readouterr().err)
    assert "--port" in message


def test_the_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.delitem(sys.modules, "crossdec.server.app", raising=False)
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert run("serve", "--port", 0) == 1
    assert "fastapi; install crossdec with its extra [server]" in capsys.readouterr().err
