"""A server on loopback that speaks enough of the Hub's protocol for the real client to push and to download."""

import base64
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlparse

TOKEN = "a-token-for-the-tests"


class LocalHub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.reset()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def reset(self):
        self.commits = {}  # {commit: {file: bytes}}
        self.branches = {}  # {repository: {branch: commit}}
        self.private, self.is_down, self.cuts_off, self.refusal = set(), False, False, None

    def commit(self, repository, files, branch="main"):
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit], self.branches.setdefault(repository, {})[branch] = files, commit
        return commit

    def files(self, repository, revision="main"):
        return self.commits[self.branches[repository].get(revision, revision)]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, unquote(urlparse(self.path).path)
        if hub.is_down:
            return self.connection.close()
        if hub.refusal:
            return self._send(hub.refusal)
        match = re.fullmatch(r"(?:/api/models)?/([^/]+/[^/]+)(?:/(resolve|tree|revision)/([^/]+)/?(.*))?", path)
        repository, kind, revision, name = match.groups()
        if repository not in hub.branches or (repository in hub.private and not self._is_logged_in()):
            return self._send(401, headers={"X-Error-Code": "RepoNotFound"})
        commit = hub.branches[repository].get(revision or "main", revision)
        if commit not in hub.commits:
            return self._send(404, headers={"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if kind == "tree":
            return self._send(200, [{"type": "file", "path": f, "size": len(files[f]), "oid": ""} for f in files])
        if kind != "resolve":
            return self._send(200, {"id": repository, "sha": commit, "private": repository in hub.private})
        if name not in files:
            return self._send(404, headers={"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        return self._send(200, files[name], {"ETag": hashlib.sha1(files[name]).hexdigest(), "X-Repo-Commit": commit})

    do_HEAD = do_GET

    def do_POST(self):
        hub, body = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if not self._is_logged_in():
            return self._send(401, {"error": "Invalid credentials"})
        if self.path == "/api/validate-yaml":
            return self._send(200, {})
        if self.path == "/api/repos/create":
            wish = json.loads(body)
            repository = f"{wish.get('organization') or 'me'}/{wish['name']}"
            if repository not in hub.branches:
                hub.commit(repository, {})
                hub.private |= {repository} if wish.get("private") or wish.get("visibility") == "private" else set()
            return self._send(200, {"url": f"{hub.url}/{repository}"})
        repository, verb, branch = re.match(r"/api/models/([^/]+/[^/]+)/(\w+)/([^?]+)", self.path).groups()
        if verb == "branch":
            hub.branches[repository].setdefault(branch, hub.branches[repository]["main"])
            return self._send(200, {})
        if verb == "preupload":
            modes = [file | {"uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return self._send(200, {"files": modes})
        files = dict(hub.files(repository, branch))
        for line in map(json.loads, body.splitlines()):
            if line["key"] == "file":
                files[line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            elif line["key"] == "deletedFile":
                del files[line["value"]["path"]]
        commit = hub.commit(repository, files, branch)
        return self._send(200, {"commitOid": commit, "commitUrl": f"{hub.url}/{repository}/commit/{commit}"})

    def log_message(self, *_):
        pass

    def _is_logged_in(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def _send(self, status, body=b"", headers=None):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        if self.server.cuts_off and self.command == "GET":
            content = content[: len(content) // 2]
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)
