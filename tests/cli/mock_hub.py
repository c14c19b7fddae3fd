"""A Hugging Face hub on loopback, with a separate storage server as the real one has."""

import hashlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


@dataclass(frozen=True)
class Call:
    server: str  # "hub" or "storage"
    method: str
    file: str
    range: str | None
    authorization: str | None


def is_large(name: str) -> bool:
    return name.endswith((".safetensors", ".bin"))


def etag_of(name: str, content: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class MockHub:
    """Serves models. Tests read `calls`, and set the other public fields to inject faults."""

    def __init__(self, model: str) -> None:
        self.model = model
        self.calls: list[Call] = []
        self.token: str | None = None
        self.honour_ranges = True
        self.header_overrides: dict[str, str] = {}
        # Given a call, an HTTP status to answer it with instead.
        self.refuse: Callable[[Call], int | None] = lambda call: None
        # Given the body of a large file, what to send before hanging up.
        self.tamper: Callable[[bytes], bytes] = lambda body: body
        self._commits: dict[tuple[str, str], dict[str, bytes]] = {}
        self._refs: dict[tuple[str, str], str] = {}
        self._servers = [self._serve("hub"), self._serve("storage")]
        self.url, self._storage_url = (f"http://127.0.0.1:{s.server_port}" for s in self._servers)

    def publish(self, files: dict[str, bytes], revision: str = "main", model: str = "") -> str:
        model = model or self.model
        commit = hashlib.sha1(b"%d" % len(self._commits)).hexdigest()
        self._commits[model, commit] = files
        self._refs[model, revision] = commit
        return commit

    def downloads(self) -> list[Call]:
        """The requests that were answered with a file's contents."""
        return [
            call
            for call in self.calls
            if call.method == "GET" and (call.server == "storage" or not is_large(call.file))
        ]

    def close(self) -> None:
        for server in self._servers:
            server.shutdown()
            server.server_close()
        self._servers = []

    def _serve(self, name: str) -> ThreadingHTTPServer:
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                status, headers, body = answer(name, self)
                self.send_response(status)
                for key, value in {"Content-Length": "0", **headers}.items():
                    self.send_header(key, value)
                self.end_headers()
                if self.command == "GET":
                    self.wfile.write(body)

            do_HEAD = do_GET

            def log_message(self, format: str, *args: object) -> None:
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        return server

    def _answer(
        self, server: str, request: BaseHTTPRequestHandler
    ) -> tuple[int, dict[str, str], bytes]:
        model, _, rest = request.path.removeprefix("/").partition("/resolve/")
        revision, _, name = map(unquote, rest.partition("/"))
        sent = request.headers
        call = Call(server, request.command, name, sent["Range"], sent["Authorization"])
        self.calls.append(call)
        if status := self.refuse(call):
            return status, {}, b""
        if server == "hub" and self.token and call.authorization != f"Bearer {self.token}":
            return 401, {"X-Error-Message": "Access is restricted"}, b""
        commit = self._refs.get((model, revision), revision)
        if (model, commit) not in self._commits:
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        headers = {"X-Repo-Commit": commit}
        content = self._commits[model, commit].get(name)
        if content is None:
            return 404, {**headers, "X-Error-Code": "EntryNotFound"}, b""

        etag = f'"{etag_of(name, content)}"'
        if server == "hub" and is_large(name):
            headers["Location"] = f"{self._storage_url}/{model}/resolve/{commit}/{quote(name)}"
            headers |= {"X-Linked-Etag": etag, "X-Linked-Size": str(len(content))}
            return 302, headers | self.header_overrides, b""
        status, body = 200, content
        if call.range and self.honour_ranges:
            start = int(call.range.removeprefix("bytes=").removesuffix("-"))
            status, body = 206, content[start:]
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        headers |= {"ETag": etag, "Content-Length": str(len(body))}
        return (
            status,
            headers | self.header_overrides,
            self.tamper(body) if is_large(name) else body,
        )
