"""Steady traffic that must not notice what happens to a server, and ways to hold one still."""

import http.client
import itertools
import json
import subprocess
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import grpc
import requests

from harness import BIN, Cluster, wait_until
from harness.answers import ask, random_prompt

PROMPTS = [random_prompt(length) for length in range(20, 100, 20)]
SAMPLING: dict[str, Any] = {"temperature": 1, "seed": 7, "max_tokens": 24, "ignore_eos": True}
# A worker with these flags and the `roomy` model can be kept busy by `occupied`.
ONE_SEAT = ("--kv-pages", 13_000, "--max-running", 1, "--threads", 1, "--drain-timeout", 3600)
ENDLESS = {"prompt": "the", "max_tokens": 190_000, "ignore_eos": True}

# Returns the tokens for a prompt and a cache salt.
Client = Callable[[list[int], str], list[int]]


def references(server: Cluster) -> list[list[int]]:
    return [ask(server, prompt, **SAMPLING).token_ids for prompt in PROMPTS]


def http_client(server: Cluster, stream: bool) -> Client:
    """It keeps its connection for as long as the server lets it, and never retries."""
    session = requests.Session()
    session.trust_env = False

    def send(prompt: list[int], salt: str) -> list[int]:
        body = SAMPLING | {"prompt": prompt, "cache_salt": salt, "return_token_ids": True}
        reply = session.post(
            server.url + "/v1/completions", json=body | {"stream": stream}, timeout=server.patience
        )
        assert reply.status_code == 200, reply.text
        parts = [reply.content]
        if stream:
            *parts, done = (line[6:] for line in reply.content.split(b"\n\n") if line)
            assert done == b"[DONE]", done
        return [token for part in parts for token in json.loads(part)["choices"][0]["token_ids"]]

    return send


class Load:
    """Clients that ask without a pause to speak of. Each reply must be one version's in full."""

    def __init__(self, versions: Mapping[str, list[list[int]]], *clients: Client) -> None:
        self.served: list[str] = []  # The version of each reply.
        self._versions = versions
        self._clients = clients
        self._numbers = itertools.count()
        self._done = threading.Event()
        self._pool = ThreadPoolExecutor(len(clients))
        self._running: list[Future[None]] = []

    def __enter__(self) -> "Load":
        self._running = [self._pool.submit(self._run, client) for client in self._clients]
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._pool.shutdown()
        for client in self._running:
            client.result()
        print(f"{len(self.served)} replies")

    def _run(self, client: Client) -> None:
        while not self._done.wait(0.02):
            number = next(self._numbers)
            index = number % len(PROMPTS)
            tokens = client(PROMPTS[index], str(number))
            (version,) = (name for name, known in self._versions.items() if known[index] == tokens)
            self.served.append(version)

    def go_on(self, *versions: str) -> None:
        """Waits for a dozen more replies, with one from each of these versions."""
        start = len(self.served)

        def enough() -> bool:
            for client in self._running:
                assert not client.done(), client.exception()
            return len(self.served) >= start + 12 and set(self.served[start:]) >= set(versions)

        wait_until(enough, f"replies from {versions}", 60)


@contextmanager
def occupied(server: Cluster) -> Iterator[None]:
    """Keeps the only decode worker's only seat taken until the block ends."""
    with closing(http.client.HTTPConnection("127.0.0.1", server.http_port)) as connection:
        connection.request("POST", "/v1/completions", json.dumps(ENDLESS))
        wait_until(lambda: server.worker("decode")["tokens_generated"], "the seat to be taken")
        yield


def operate(server: Cluster, *arguments: object) -> None:
    """Runs a `baton` command, which must succeed."""
    command = [str(BIN / "baton"), *map(str, arguments), "--router", server.grpc_address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr


def probe(port: int, service: str = "") -> bool:
    """Asks as a kubelet does: on a new connection, in plain text, with no credential."""
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    with grpc.insecure_channel(f"127.0.0.1:{port}", options) as channel:
        check: Any = channel.unary_unary("/grpc.health.v1.Health/Check")
        reply = check(bytes([0x0A, len(service)]) + service.encode(), timeout=30)
    return {b"\x08\x01": True, b"\x08\x02": False}[reply]
