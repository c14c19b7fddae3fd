"""An OpenAI-compatible server on loopback that answers as a test says, and a way to run bench."""

import json
import os
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from harness import BIN

Json = dict[str, Any]


def command(url: str, *flags: object) -> list[str]:
    return [str(BIN / "baton"), "bench", "--url", url, *map(str, flags)]


def run(
    url: str, *flags: object, env: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    inherited = {name: value for name, value in os.environ.items() if name != "BATON_API_KEY"}
    environment = inherited | dict(env or {})
    return subprocess.run(
        command(url, *flags), capture_output=True, text=True, env=environment, timeout=60
    )


def report(url: str, *flags: object) -> Json:
    result = run(url, "--json", "--records", "--seed", 1, *flags)
    assert result.returncode == 0, result.stderr
    parsed: Json = json.loads(result.stdout)
    return parsed


def write_trace(folder: Path, *requests: tuple[float, int, int, list[int]]) -> Path:
    """As an editor on Windows would save it."""
    names = ("timestamp", "input_length", "output_length", "hash_ids")
    lines = [json.dumps(dict(zip(names, request, strict=True))) + "\r\n" for request in requests]
    path = folder / "trace.jsonl"
    path.write_bytes("".join(lines).encode("utf-8-sig"))
    return path


class Exchange(BaseHTTPRequestHandler):
    """One request, and the pieces that a script builds its reply from."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: "Server"
    body: Json

    @property
    def asked(self) -> int:
        return int(self.body.get("max_tokens") or self.body["max_completion_tokens"])

    def reply(self, status: int, body: Json) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def begin(self) -> None:
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def event(self, data: Json | str) -> None:
        content = f"data: {data if isinstance(data, str) else json.dumps(data)}\n\n".encode()
        self.wfile.write(b"%x\r\n%b\r\n" % (len(content), content))

    def choice(self, **fields: object) -> None:
        self.event({"choices": [{"index": 0, "finish_reason": None, **fields}]})

    def conclude(self) -> None:
        self.choice(text="", finish_reason="length")
        self.event({"choices": [], "usage": {"prompt_tokens": 10, "completion_tokens": self.asked}})
        self.event("[DONE]")
        self.end()

    def end(self) -> None:
        self.wfile.write(b"0\r\n\r\n")

    def answer(self) -> None:
        self.begin()
        for _ in range(self.asked):
            self.choice(text="x")
        self.conclude()

    def do_GET(self) -> None:
        self.reply(*self.server.script.listing)

    def do_POST(self) -> None:
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.script.seen.append(Seen(self.path, self.headers["Authorization"], self.body))
        self.server.script.respond(self)

    def handle(self) -> None:
        with suppress(OSError):  # The client may hang up at any point.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass


@dataclass
class Seen:
    path: str
    authorization: str | None
    body: Json


@dataclass
class Script:
    url: str
    respond: Callable[[Exchange], None]
    listing: tuple[int, Json] = (200, {"data": [{"id": "first"}, {"id": "second"}]})
    seen: list[Seen] = field(default_factory=list)
    # Set when the server stops, so that a reply can hang until then.
    over: threading.Event = field(default_factory=threading.Event)


class Server(ThreadingHTTPServer):
    request_queue_size = 256
    script: Script


@contextmanager
def serve(
    respond: Callable[[Exchange], None] = Exchange.answer, tls: ssl.SSLContext | None = None
) -> Iterator[Script]:
    with Server(("127.0.0.1", 0), Exchange) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.script = Script(url, respond)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.script
        finally:
            server.script.over.set()
            server.shutdown()
