"""Stands between workers on loopback, to stall, cut or damage what they send each other."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from harness import BIN
from harness.fleet import Fleet

# UCX's own headers are short and have zeros side by side, so the middle of this many bytes
# without such a pair belongs to a page.
PAGE_DATA_BYTES = 512


def find_page_data(data: bytes) -> int | None:
    start = 0
    for run in data.split(b"\0\0"):
        if len(run) >= PAGE_DATA_BYTES:
            return start + len(run) // 2
        start += len(run) + 2
    return None


class Lane:
    """One kind of traffic, in both directions."""

    def __init__(self) -> None:
        self.connections = 0
        self.refusing = False  # New connections are closed at once.
        self.flips_left: float = 0  # Each receive with page data in it has one bit flipped.
        self.holding = threading.Event()  # The present stall has caught something.
        self._stall: str | None = None
        self._changed = threading.Condition()

    @contextmanager
    def stalled(self, at: str = "anything") -> Iterator[None]:
        """Stops each stream at "anything" or at "pages". What was held arrives afterwards."""
        self.holding.clear()
        self._stall = at
        try:
            yield
        finally:
            with self._changed:
                self._stall = None
                self._changed.notify_all()

    def carry(self, data: bytes) -> bytes:
        """Blocks while stalled, and returns what is to arrive."""
        middle = find_page_data(data)
        with self._changed:
            while self._stall == "anything" or (self._stall == "pages" and middle is not None):
                self.holding.set()
                self._changed.wait()
            if self.flips_left == 0 or middle is None:
                return data
            self.flips_left -= 1
        return data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


class Relay:
    """Carries the connections that workers make: gRPC on `control`, and UCX on `data`."""

    def __init__(self) -> None:
        self.control, self.data = Lane(), Lane()
        self._control_ports: set[int] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def divert(self, fleet: Fleet, *names: str) -> None:
        """Applies to these workers, or to all, from their next start."""
        library = BIN.parent / "testbin" / "libdetour.so"
        assert library.exists(), f"{library} has not been built"
        self._control_ports |= {member.port for member in fleet.members.values()}
        for name in names or fleet.members:
            fleet.members[name].environment |= {
                "UCX_TLS": "tcp",
                "LD_PRELOAD": str(library),
                "BATON_TEST_RELAY_PORT": str(self._listener.getsockname()[1]),
                "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
            }

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                caller, _ = self._listener.accept()
                threading.Thread(target=self._connect, args=(caller,), daemon=True).start()

    def _connect(self, caller: socket.socket) -> None:
        with caller, suppress(OSError):
            port = int.from_bytes(caller.recv(2, socket.MSG_WAITALL), "big")
            lane = self.control if port in self._control_ports else self.data
            lane.connections += 1
            if lane.refusing:
                return
            with socket.create_connection(("127.0.0.1", port)) as callee:
                back = threading.Thread(target=_pump, args=(lane, callee, caller), daemon=True)
                back.start()
                _pump(lane, caller, callee)
                back.join()


def _pump(lane: Lane, source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            sink.sendall(lane.carry(data))
    with suppress(OSError):
        sink.shutdown(socket.SHUT_RDWR)
