"""A client that times hundreds of streams on one thread. It parses nothing until all have ended."""

import bisect
import json
import re
import selectors
import socket
import time
from dataclasses import dataclass, field

from harness.cluster import Cluster, Json

_TOKEN_IDS = re.compile(rb'"token_ids":\s*(\[[0-9,\s]*\])')


@dataclass
class Stream:
    started: float
    token_ids: list[int] = field(default_factory=list)
    times: list[float] = field(default_factory=list)  # Of each token's arrival.
    cached_tokens: int = 0

    def count_until(self, moment: float) -> int:
        return bisect.bisect_right(self.times, moment)


def _encode(body: Json) -> bytes:
    options = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    content = json.dumps({"temperature": 0, "ignore_eos": True} | body | options).encode()
    return (
        b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
        b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (len(content), content)
    )


def _parse(started: float, pieces: list[tuple[float, bytes]], tokens: int) -> Stream:
    stream = Stream(started)
    text, ends = bytearray(), []
    for _, piece in pieces:
        text += piece
        ends.append(len(text))
    for match in _TOKEN_IDS.finditer(text):
        ids = json.loads(match[1])
        stream.token_ids += ids
        stream.times += [pieces[bisect.bisect_left(ends, match.end())][0]] * len(ids)
    cached = re.search(rb'"cached_tokens":\s*(\d+)', text)
    if len(stream.token_ids) != tokens or cached is None:
        raise RuntimeError(f"{len(stream.token_ids)} tokens of {tokens}: {bytes(text[-500:])!r}")
    stream.cached_tokens = int(cached[1])
    return stream


def run(cluster: Cluster, bodies: list[Json]) -> list[Stream]:
    """Sends all at once, each on a new connection. They are greedy unless they say otherwise."""
    requests = [_encode(body) for body in bodies]
    started = []
    pieces: list[list[tuple[float, bytes]]] = [[] for _ in bodies]
    with selectors.DefaultSelector() as selector:
        connections = []
        try:
            for number, request in enumerate(requests):
                started.append(time.perf_counter())
                connections.append(socket.create_connection(("127.0.0.1", cluster.http_port)))
                connections[-1].sendall(request)
                selector.register(connections[-1], selectors.EVENT_READ, number)
            while selector.get_map():
                ready = selector.select(cluster.patience)
                if not ready:
                    raise TimeoutError(f"no stream moved for {cluster.patience} s")
                for key, _ in ready:
                    if piece := connections[key.data].recv(1 << 16):
                        pieces[key.data].append((time.perf_counter(), piece))
                    else:
                        selector.unregister(key.fileobj)
        finally:
            for connection in connections:
                connection.close()
    return [
        _parse(start, own, body["max_tokens"])
        for start, own, body in zip(started, pieces, bodies, strict=True)
    ]
