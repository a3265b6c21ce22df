"""The server behind a real nginx, which runs the configuration that the manual gives."""

import re
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urljoin

import httpx2
import pytest
from serving import Shouting, serving

from crossdec.server.app import MAX_FILE_BYTES

NGINX = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
MANUAL = Path(__file__).parents[2] / "docs" / "serving.md"
EN_FR = {"source": "en", "target": "fr"}

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(not NGINX, reason="nginx is not installed")]


@contextmanager
def proxy(folder, server_port, locations=None):
    """Yields a client of nginx. By default only the server's port differs from the manual."""
    if locations is None:
        (locations,) = re.findall(r"(?s)```nginx\n(.*?)```", MANUAL.read_text("utf-8"))
    locations = locations.replace("127.0.0.1:5000", f"127.0.0.1:{server_port}")
    paths = "".join(
        f"{name}_temp_path {name};" for name in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (folder / "nginx.conf").write_text(
        "daemon off; master_process off; pid nginx.pid; events {}\n"
        f"http {{ {paths} access_log access.log; server {{ listen 127.0.0.1:{port};\n{locations} }} }}"
    )
    nginx = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "error.log"])
    try:
        while not (folder / "nginx.pid").exists():  # which it writes once it listens
            assert nginx.poll() is None, (folder / "error.log").read_text()
            time.sleep(0.01)
        with httpx2.Client(
            base_url=f"http://127.0.0.1:{port}/translator/", timeout=60, trust_env=False
        ) as client:
            yield client
    finally:
        nginx.kill()
        nginx.wait()


def test_the_page_an_upload_and_its_download_work_under_a_path_until_the_server_stops(tmp_path):
    with ExitStack() as server:
        direct = server.enter_context(serving(Shouting()))
        with proxy(tmp_path, direct.base_url.port) as client:
            base = str(client.base_url)
            page = client.get(base.removesuffix("/"), follow_redirects=True)
            assert (str(page.url), page.text) == (base, direct.get("/").text)
            assets = re.findall(r'(?:src|href)="([^":#]+)"', page.text)
            assert assets
            assert all(client.get(urljoin(base, asset)).is_success for asset in assets)

            client.headers["Origin"] = base.removesuffix("/translator/")  # as the page's requests have it
            assert client.post("translate", json={"q": "où", **EN_FR}).json()["translatedText"] == "OÙ"
            reply = client.post("translate_file", data=EN_FR, files={"file": ("é.md", "# café\n")})
            address = reply.json()["translatedFileUrl"]
            assert address.startswith(f"{base}download_file/")
            file = client.get(address)
            assert file.text == "# CAFÉ\n"
            assert file.headers["Content-Disposition"] == "attachment; filename*=UTF-8''%C3%A9.fr.md"

            largest = {"file": ("a.txt", content := b"a" * MAX_FILE_BYTES)}
            reply = client.post("translate_file", data={"source": "fr", "target": "fr"}, files=largest)
            assert client.get(reply.json()["translatedFileUrl"]).content == content

            server.close()
            for reply in (client.post("translate", json={"q": "a", **EN_FR}), client.get(address)):
                assert (reply.status_code, reply.json()) == (502, {"error": "The server does not answer."})
                assert reply.headers["Content-Type"] == "application/json"
    assert "download_file" not in (tmp_path / "access.log").read_text()
