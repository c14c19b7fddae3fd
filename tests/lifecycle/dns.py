"""A name server on the loopback of a network namespace, and a fleet that is found through it."""

import ipaddress
import os
import shutil
import socket
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from faults.namespaces import Namespace
from harness import BIN, wait_until
from harness.fleet import Fleet, Member

WORKER_PORT = 50052
SERVER_FAILURE, NO_SUCH_NAME = 2, 3
RECORD_TYPES = {4: 1, 6: 28}  # A and AAAA, by IP version.
MOUNT = (
    'mount --bind "$0/resolv.conf" /etc/resolv.conf && '
    'mount --bind "$0/nsswitch.conf" /etc/nsswitch.conf && exec "$@"'
)


class Zone:
    """Answers for ROLE.test as a cluster does for a headless Service."""

    def __init__(self, folder: Path) -> None:
        self.addresses: dict[str, set[str]] = {"prefill": set(), "decode": set()}
        self.failing = False
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        (folder / "nsswitch.conf").write_text("hosts: dns\n")
        # A command that ends by executing its arguments, with this as their resolver.
        self.wrapper = ("unshare", "--mount", "sh", "-c", MOUNT, str(folder))

    def answer(self, query: bytes) -> bytes:
        name_end = query.index(0, 12) + 1
        role = query[13 : 13 + query[12]].decode()
        kind = int.from_bytes(query[name_end : name_end + 2], "big")
        known = [ipaddress.ip_address(text) for text in sorted(self.addresses.get(role, ()))]
        code = SERVER_FAILURE if self.failing else 0 if known else NO_SUCH_NAME
        records = [
            struct.pack("!HHHIH", 0xC00C, kind, 1, 0, len(address.packed)) + address.packed
            for address in known
            if code == 0 and RECORD_TYPES[address.version] == kind
        ]
        header = struct.pack("!5H", 0x8580 | code, 1, len(records), 0, 0)
        return query[:2] + header + query[12 : name_end + 4] + b"".join(records)

    def serve(self, server: socket.socket) -> None:
        while True:
            query, client = server.recvfrom(512)
            if not query:
                return
            server.sendto(self.answer(query), client)


@contextmanager
def own_zone(folder: Path) -> Iterator[Zone]:
    """Moves this thread into the namespace. Skips the test if it cannot be made."""
    if shutil.which("ip") is None:
        pytest.skip("needs `ip`, from iproute2")
    zone = Zone(folder)
    with ExitStack() as stack:
        try:
            namespace = Namespace(stack, "127.0.0.1")
            subprocess.run([*zone.wrapper, "true"], check=True, timeout=30)
        except (PermissionError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network and mount namespaces: {error}")
        namespace.ip("link", "set", "lo", "up")
        stack.enter_context(namespace.entered())
        server = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
        server.bind(("127.0.0.1", 53))
        thread = threading.Thread(target=zone.serve, args=(server,), daemon=True)
        thread.start()
        try:
            yield zone
        finally:
            server.sendto(b"", server.getsockname())
            thread.join(30)


class DnsFleet(Fleet):
    """At first a router alone. The `with` waits only until it answers."""

    def __init__(self, zone: Zone, **options: Any) -> None:
        super().__init__(prefills=0, decodes=0, **options)
        self.zone = zone
        self._hosts = (f"127.0.0.{number}" for number in range(2, 255))

    def launch(self) -> None:
        flags = [*self.router_flags(), "--dns-interval", 0.02]
        for role in self.zone.addresses:
            flags += [f"--{role}-dns", f"{role}.test:{WORKER_PORT}"]
        self.process["router"] = subprocess.Popen(
            [*self.zone.wrapper, str(BIN / "baton-router"), *map(str, flags)],
            env=os.environ | self.variables,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        self.processes.append(self.process["router"])

    def _started(self) -> bool:
        assert self.process["router"].poll() is None, self.log()
        return "listening on" in self.log()

    def add(self, name: str, *flags: object, host: str = "") -> None:
        """Publishes an address at once, as for a pod that is not ready, and starts the worker."""
        role = name.split("-")[0]
        host = host or next(self._hosts)
        self.members[name] = Member(role, ("--threads", 1, *flags), {}, host=host, port=WORKER_PORT)
        self.zone.addresses[role] |= {host}
        self.start(name)

    def withdraw(self, name: str) -> None:
        member = self.members.pop(name)
        self.zone.addresses[member.role] = self.zone.addresses[member.role] - {member.host}

    def remove(self, name: str) -> None:
        assert self.stop(name) == 0
        self.withdraw(name)

    def wait_settled(self) -> None:
        """Waits until the router has just the members, ready, and has tried every link."""

        def settled() -> bool:
            status = self.status()
            states = {worker["id"]: worker["state"] for worker in status["workers"]}
            return states == dict.fromkeys(self.members, "ready") and all(
                link["state"] in ("ready", "refused") for link in status["links"]
            )

        wait_until(settled, "the router to follow the names", self.patience)


def has_ipv6() -> bool:
    with suppress(OSError), socket.create_server(("::1", 0), family=socket.AF_INET6):
        return True
    return False
