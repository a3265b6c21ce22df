"""A small Hub on the loopback interface, and Python processes whose real client talks only to it."""

import base64
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml
from running import QUICKLY

TOKEN = "hf_dummy"


@dataclass
class Repository:
    private: bool = False
    files: dict = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(repr(self.files).encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.requests = {}, {}, []
        self.drop = None  # hang up on requests whose path holds this
        self.statuses = {}  # answer requests whose path holds a key with that status
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def reply(self, content, status=200, headers=()):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {**dict(headers), "Content-Length": len(body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def answer(self):
        path = unquote(urlsplit(self.path).path)
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append(path)
        if self.server.drop and self.server.drop in path:
            return None
        for part, status in self.server.statuses.items():
            if part in path:
                return self.reply({}, status)
        if self.command == "POST" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        for pattern, method in ROUTES.items():
            if match := re.fullmatch(pattern.replace("REPO", r"(?P<repo>[^/]+/[^/]+)"), path):
                if "repo" in match.groupdict() and match["repo"] not in self.server.repos:
                    return self.reply({}, 404, {"X-Error-Code": "RepoNotFound"})
                return method(self, *match.groups())
        return self.reply({}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def create(self):
        asked = json.loads(self.body)
        repo = f"{asked['organization'] or 'me'}/{asked['name']}"
        if not repo.startswith("me/"):  # even if it exists, and the token may write to it
            return self.reply({"error": "You don't have the rights to create a model here"}, 403)
        status = 409 if repo in self.server.repos else 200
        self.server.repos.setdefault(repo, Repository(asked.get("visibility") == "private"))
        return self.reply({"url": f"{self.server.url}/{repo}"}, status)

    def validate(self):
        try:
            yaml.safe_load(json.loads(self.body)["content"].split("---")[1])
        except yaml.YAMLError:
            return self.reply({"errors": [{"message": "Invalid YAML"}]}, 400)
        return self.reply({})

    def preupload(self, repo):
        modes = {True: "lfs", False: "regular"}
        files = [
            {
                **file,
                "uploadMode": modes[file["path"].endswith((".safetensors", ".bin"))],
                "shouldIgnore": False,
            }
            for file in json.loads(self.body)["files"]
        ]
        self.reply({"files": files})

    def batch(self, repo):
        objects = json.loads(self.body)["objects"]
        for blob in objects:
            if blob["oid"] not in self.server.blobs:
                blob["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{blob['oid']}"}}
        self.reply({"objects": objects})

    def store(self, oid):
        self.server.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
        self.reply({})

    def commit(self, name):
        repo = self.server.repos[name]
        for line in map(json.loads, self.body.splitlines()):
            if line["key"] == "file":
                repo.files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "lfsFile":
                repo.files[line["value"]["path"]] = self.server.blobs[line["value"]["oid"]]
            elif line["key"] == "deletedFile":
                del repo.files[line["value"]["path"]]
        repo.commits += 1
        self.reply({"commitUrl": f"{self.server.url}/{name}/commit/{repo.sha}", "commitOid": repo.sha})

    def tree(self, name, folder):
        files = {} if folder else self.server.repos[name].files
        self.reply([{"type": "file", "path": path, "size": len(files[path]), "oid": "0"} for path in files])

    def info(self, name):
        repo = self.server.repos[name]
        siblings = [{"rfilename": path} for path in repo.files]
        self.reply({"id": name, "sha": repo.sha, "private": repo.private, "siblings": siblings})

    def download(self, name, path):
        repo = self.server.repos[name]
        headers = {"X-Repo-Commit": repo.sha}
        if path not in repo.files:
            return self.reply({}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.reply(
            repo.files[path], 200, headers | {"ETag": hashlib.sha1(repo.files[path]).hexdigest()}
        )


ROUTES = {
    "/api/repos/create": Handler.create,
    "/api/validate-yaml": Handler.validate,
    "/api/models/REPO/preupload/main": Handler.preupload,
    "/api/models/REPO/commit/main": Handler.commit,
    "/api/models/REPO/tree/[^/]+(.*)": Handler.tree,
    "/api/models/REPO(?:/revision/[^/]+)?": Handler.info,
    "/REPO.git/info/lfs/objects/batch": Handler.batch,
    "/REPO/resolve/[^/]+/(.+)": Handler.download,
    "/blobs/(.+)": Handler.store,
}

INTERPRETER = """
import contextlib, io, json, sys, time, traceback

def stay_on_loopback(event, args):
    if event == "socket.getaddrinfo" and args[0] != "127.0.0.1":
        raise RuntimeError(f"the test would have contacted {args[0]}")

sys.addaudithook(stay_on_loopback)
time.sleep = lambda seconds: None  # the client waits between its retries
for line in sys.stdin:
    out, err, scope = io.StringIO(), io.StringIO(), {}
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            exec(json.loads(line), scope)
        except BaseException:
            scope["crash"] = traceback.format_exc()
    print(json.dumps([scope.get("crash"), scope.get("result"), out.getvalue(), err.getvalue()]), flush=True)
"""


class Python:
    """The client reads its endpoint on import, so it needs a process of its own. One serves many tests."""

    def __init__(self, hub, home):
        env = {k: v for k, v in os.environ.items() if not re.match(r"HF_|HUGGING|.*_PROXY", k.upper())}
        env |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1"}
        env |= {"HF_HUB_DISABLE_TELEMETRY": "1", "DISABLE_SAFETENSORS_CONVERSION": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(
            [sys.executable, "-c", QUICKLY + INTERPRETER], env=env, cwd=home, text=True, **pipes
        )

    def run(self, code):
        """The code's variable `result`, its standard output and its standard error."""
        print(json.dumps(code), file=self.process.stdin, flush=True)
        crash, *outcome = json.loads(self.process.stdout.readline())
        assert crash is None, crash
        return outcome

    def crossdec(self, *argv):
        return self.run(f"from crossdec.cli import main; result = main({list(map(str, argv))})")

    def close(self):
        self.process.communicate()
