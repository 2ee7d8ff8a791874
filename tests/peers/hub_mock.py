"""A hub on loopback with one model, and the routes that huggingface_hub and MINX use. A second port is its storage."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

MODEL = "owner/model"
API = re.compile(f"/api/models/{MODEL}(?:/(revision|tree)/([^/]+)(?:/(.*))?)?")
RESOLVE = re.compile(f"/{MODEL}/resolve/([^/]+)/(.+)")


def git_digest(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def tree_entry(name, content):
    entry = {"type": "file", "path": name, "size": len(content), "oid": git_digest(content)}
    large = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    return entry | ({"lfs": large} if is_large(name) else {})


class Hub:
    def __init__(self):
        self.reset()
        self.address, self.storage = (self.serve(answer) for answer in (self.hub_answer, self.storage_answer))

    def reset(self):
        self.commits, self.blobs, self.main = {}, {}, None
        self.has_api, self.is_terse, self.token = True, False, None
        self.refusal = lambda path: None  # or a status and headers
        self.tokens_seen, self.storage_tokens = 0, 0

    def publish(self, files):
        self.main = hashlib.sha1(repr(sorted(files.items())).encode()).hexdigest()
        self.commits[self.main] = files

    def serve(self, answer):
        class Handler(BaseHTTPRequestHandler):
            def respond(self):
                status, headers, body = answer(urlsplit(self.path).path, self.headers.get("Authorization"))
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_GET = do_HEAD = respond

            def log_message(self, *unused):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    def storage_answer(self, path, authorization):
        self.storage_tokens += authorization is not None
        return 200, {}, self.blobs[path[1:]]

    def hub_answer(self, path, authorization):
        self.tokens_seen += authorization is not None
        if refusal := self.refusal(path):
            return *refusal, b""
        api, file = API.fullmatch(path) if self.has_api else None, RESOLVE.fullmatch(path)
        if not api and not file:
            return 404, {}, b""
        if self.token and authorization != f"Bearer {self.token}":
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        revision = (api[2] or "main") if api else file[1]
        commit = self.main if revision == "main" else revision
        if commit not in self.commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        return self.api_answer(commit, api[1], api[3]) if api else self.file_answer(commit, unquote(file[2]))

    def api_answer(self, commit, route, folder):
        files = {name: content for name, content in self.commits[commit].items() if name.startswith(folder or "")}
        if not files:
            return 404, {"X-Error-Code": "EntryNotFound"}, b""
        tree = [tree_entry(*item) for item in files.items()]
        facts = {"id": MODEL, "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        return 200, {"Content-Type": "application/json"}, json.dumps(tree if route == "tree" else facts).encode()

    def file_answer(self, commit, name):
        content = self.commits[commit].get(name)
        headers = {"X-Repo-Commit": commit}
        if content is None:
            return 404, {} if self.is_terse else headers | {"X-Error-Code": "EntryNotFound"}, b""
        if not is_large(name):
            return 200, headers | {"ETag": f'"{git_digest(content)}"'}, content
        digest = hashlib.sha256(content).hexdigest()
        self.blobs[digest] = content
        linked = {"X-Linked-Etag": f'"{digest}"', "X-Linked-Size": len(content), "Location": f"{self.storage}/{digest}"}
        return 302, headers | linked, b""
