"""A small model hub on 127.0.0.1 that misbehaves on request.

Like the real one it serves small files itself, and redirects weights to a store on another origin.
"""

import hashlib
import json
import ssl
import threading
from collections import defaultdict
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPO = "org/name"


@dataclass
class Request:
    server: str  # "hub" or "store"
    method: str
    name: str  # a file's, or "listing"
    path: str
    token: str | None
    range: str | None


@dataclass
class Reply:
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    body: bytes = b""
    cut_at: int | None = None  # hang up after this many bytes of the body


def is_large(name):
    return name.endswith((".safetensors", ".bin"))


def etag_of(name, content):
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class MockHub:
    def __init__(self, certificate=None):
        """With `certificate`, a PEM file that holds its key too, it speaks HTTPS."""
        self.certificate = certificate
        self.commits = {}  # commit -> name -> content
        self.refs = {}
        self.requests = []
        # (method, name) -> functions that each change one reply, the first one next
        self.faults = defaultdict(list)
        self.refused = {}  # name -> reply to every request for it
        self.etags = {}  # name -> etag to claim
        self.sizes = {}  # name -> size to claim, for a large file
        self.error_codes = True  # mirrors send no X-Error-Code
        self.ranges = True
        self.store_sends_back = False  # the store redirects to the hub again
        self._servers = [self._start("hub"), self._start("store")]
        scheme = "https" if certificate else "http"
        self.url, self.store_url = (f"{scheme}://127.0.0.1:{s.server_port}" for s in self._servers)

    def publish(self, files, ref="main"):
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def downloads(self, name=None):
        """The GET requests that reached the server holding the file."""
        return [
            request
            for request in self.requests
            if request.method == "GET"
            and request.name != "listing"
            and name in (None, request.name)
            and (request.server == "store") == is_large(request.name)
        ]

    def close(self):
        for server in self._servers:
            server.shutdown()
            server.server_close()
        self._servers = []

    def _start(self, role):
        hub = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                reply = hub._answer(role, self.command, self.path, self.headers)
                self.send_response(reply.status)
                for key, value in ({"Content-Length": len(reply.body)} | reply.headers).items():
                    self.send_header(key, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(reply.body[: reply.cut_at])

            do_HEAD = do_GET

            def log_message(self, *args):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 32

        server = Server(("127.0.0.1", 0), Handler)
        if self.certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self.certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        return server

    def _answer(self, role, method, path, headers):
        is_listing = path.startswith("/api/models/")
        repo, _, rest = path.removeprefix("/api/models").partition(
            "/revision/" if is_listing else "/resolve/"
        )
        revision, _, name = (unquote(part) for part in rest.partition("/"))
        request = Request(
            role, method, name or "listing", path, headers["Authorization"], headers["Range"]
        )
        self.requests.append(request)

        commit = self.refs.get(revision, revision)
        if repo.removeprefix("/back") != "/" + REPO:
            return self._error(401, "RepoNotFound")
        if commit not in self.commits:
            return self._error(404, "RevisionNotFound")
        reply = self._listing(commit) if is_listing else self._file(request, commit)
        faults = self.faults[method, request.name]
        if faults and not (method == "GET" and reply.status == 302):
            return faults.pop(0)(reply)
        return reply

    def _error(self, status, code):
        return Reply(status, {"X-Error-Code": code} if self.error_codes else {})

    def _listing(self, commit):
        siblings = [{"rfilename": name} for name in self.commits[commit]]
        return Reply(body=json.dumps({"sha": commit, "siblings": siblings}).encode())

    def _file(self, request, commit):
        name, path = request.name, request.path
        if name in self.refused:
            return self.refused[name]
        content = self.commits[commit].get(name)
        if content is None:
            return self._error(404, "EntryNotFound")
        size = self.sizes.get(name, len(content))
        etag = f'"{self.etags.get(name, etag_of(name, content))}"'
        headers = {"X-Repo-Commit": commit, "ETag": etag}
        if request.server == "store":
            if self.store_sends_back:
                return Reply(302, {"Location": f"{self.url}/back{path}"})
            headers = {"ETag": '"of-the-store"'}
        elif is_large(name) and not path.startswith("/back"):
            linked = {"X-Linked-Etag": etag, "X-Linked-Size": str(size)}
            return Reply(302, {"Location": self.store_url + path, "X-Repo-Commit": commit} | linked)
        if not (request.range and self.ranges):
            return Reply(200, headers, content)
        first, _, last = request.range.removeprefix("bytes=").partition("-")
        start, end = int(first), int(last) + 1 if last else len(content)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{size}"
        return Reply(206, headers, content[start:end])
