"""A stand-in for the Hugging Face Hub on loopback, with as much as its client needs here."""

import base64
import hashlib
import json
import re
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_standin0123456789"


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.private, self.requests = {}, {}, []


def digest(data):
    return hashlib.sha1(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, repos = unquote(urlsplit(self.path).path), self.server.repos
        self.server.requests.append(path)
        if path == "/api/whoami-v2":
            return self.answer({"name": "me"}) if self.is_logged_in() else None
        found = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(\w+)/[^/]+/?(.*))?", path)
        if not found or found[1] not in repos:
            return self.answer(
                {"error": "Repository not found"}, 404, {"X-Error-Code": "RepoNotFound"}
            )
        files = repos[found[1]]
        commit = digest(repr(files).encode())
        if found[2] == "resolve":
            data = files[found[3]]
            return self.answer(data, 200, {"X-Repo-Commit": commit, "ETag": f'"{digest(data)}"'})
        if found[2] == "tree":
            listed = [{"path": k, "size": len(own), "oid": digest(own)} for k, own in files.items()]
            return self.answer([own | {"type": "file"} for own in listed])
        return self.answer(
            {"id": found[1], "sha": commit, "siblings": [{"rfilename": k} for k in files]}
        )

    do_HEAD = do_GET

    def do_POST(self):
        body, path = self.rfile.read(int(self.headers["Content-Length"])), urlsplit(self.path).path
        self.server.requests.append(path)
        if path == "/api/validate-yaml":
            return self.answer({})
        if not self.is_logged_in():
            return None
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            self.server.repos.setdefault(name, {})
            self.server.private[name] = bool(
                asked.get("private") or asked.get("visibility") == "private"
            )
            return self.answer({"url": f"{self.server.url}/{name}"})
        name, action = re.fullmatch(r"/api/models/(.+)/(\w+)/main", path).groups()
        if action == "preupload":
            plainly = {"uploadMode": "regular", "shouldIgnore": False}
            return self.answer({"files": [own | plainly for own in json.loads(body)["files"]]})
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                self.server.repos[name][line["value"]["path"]] = base64.b64decode(
                    line["value"]["content"]
                )
        return self.answer({"commitUrl": f"{self.server.url}/{name}/commit/1", "commitOid": "1"})

    def is_logged_in(self):
        if not (known := self.headers.get("Authorization") == f"Bearer {TOKEN}"):
            self.answer({"error": "Invalid credentials"}, 401)
        return known

    def answer(self, content, status=200, headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def log_message(self, *_):
        pass
