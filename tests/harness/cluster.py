"""A running server, and a client for it."""

import json
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import requests

from harness.environment import BIN, DEVICE, FIXTURES, free_port, on_one_gpu, wait_until

Json = dict[str, Any]


class Cluster:
    """`baton up` on free ports. Use it in a `with`, which waits for /health."""

    def __init__(
        self,
        *flags: object,
        model: str | Path = FIXTURES / "qwen3",
        patience: float = 60,
        quiet: bool = False,
    ) -> None:
        self.model = str(model)
        self.flags = [str(flag) for flag in flags]
        self.patience = patience
        self.quiet = quiet
        self.http_port, self.grpc_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.grpc_address = f"127.0.0.1:{self.grpc_port}"
        # For every program that it runs. Set them before the `with`.
        self.variables: dict[str, str] = {}
        self.authority: str | bool = True  # A file of certificates, for an https `url`.
        self.processes: list[subprocess.Popen[bytes]] = []
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115

    def __enter__(self) -> "Cluster":
        try:
            self.launch()
            wait_until(self._started, "/health", self.patience)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, failure: object = True, *_: object) -> None:
        try:
            for process in reversed(self.processes):
                process.send_signal(signal.SIGTERM)
                process.wait(self.patience)
        finally:
            for process in self.processes:
                process.kill()
            if failure or not self.quiet:
                print(self.log())  # pytest shows it if the test failed.

    def launch(self) -> None:
        flags = [
            *self.flags,
            *on_one_gpu(self.flags, "--prefill-"),
            *on_one_gpu(self.flags, "--decode-"),
        ]
        self.spawn("baton", "up", *self.router_flags(), "--device", DEVICE, *flags)

    def router_flags(self) -> list[object]:
        return ["--model", self.model, "--http-port", self.http_port, "--grpc-port", self.grpc_port]

    def spawn(self, program: str, *arguments: object) -> subprocess.Popen[bytes]:
        command = [str(BIN / program), *map(str, arguments)]
        self.processes.append(
            subprocess.Popen(
                command,
                env=os.environ | self.variables,
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
            )
        )
        return self.processes[-1]

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read().decode(errors="replace")

    def _started(self) -> bool:
        if any(process.poll() is not None for process in self.processes):
            raise RuntimeError(f"a program exited while starting:\n{self.log()}")
        return self.healthy()

    def healthy(self) -> bool:
        try:
            reply = requests.get(self.url + "/health", timeout=self.patience, verify=self.authority)
        except requests.ConnectionError:
            return False
        return reply.status_code == 200

    def post(self, route: str, body: Json, stream: bool = False) -> requests.Response:
        return requests.post(
            self.url + route, json=body, stream=stream, timeout=self.patience, verify=self.authority
        )

    def complete(self, prompt: str | list[int], **fields: Any) -> Json:
        return self._call("/v1/completions", {"prompt": prompt, **fields})

    def chat(self, text: str, **fields: Any) -> Json:
        messages = [{"role": "user", "content": text}]
        return self._call("/v1/chat/completions", {"messages": messages, **fields})

    def _call(self, route: str, body: Json) -> Json:
        response = self.post(route, body)
        assert response.status_code == 200, response.text
        reply: Json = response.json()
        return reply

    def stream(self, route: str, body: Json) -> Iterator[Json]:
        """The events before [DONE]. Each must be valid UTF-8 by itself."""
        with self.post(route, {**body, "stream": True}, stream=True) as response:
            assert response.status_code == 200, response.text
            for line in response.iter_lines(chunk_size=None):
                if line == b"data: [DONE]":
                    return
                if line.startswith(b"data: "):
                    yield json.loads(line.removeprefix(b"data: ").decode("utf-8"))

    def status(self) -> Json:
        command = [str(BIN / "baton"), "status", "--json", "--router", self.grpc_address]
        result = subprocess.run(
            command,
            env=os.environ | self.variables,
            capture_output=True,
            timeout=self.patience,
            check=False,
        )
        assert result.stdout, result.stderr
        status: Json = json.loads(result.stdout)
        return status

    def workers(self, role: str | None = None) -> list[Json]:
        return [worker for worker in self.status()["workers"] if role in (None, worker["role"])]

    def worker(self, role: str) -> Json:
        (worker,) = self.workers(role)
        return worker

    def wait_clean(self, timeout: float = 10) -> None:
        """Waits until no worker has a live request or a pinned page."""
        wait_until(
            lambda: not any(w["requests"] or w["pages_pinned"] for w in self.workers()),
            "the workers to be clean",
            timeout,
        )
