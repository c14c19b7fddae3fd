"""Two network namespaces and a cable between them. They have no names and no other way out."""

import ctypes
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pytest

from harness import wait_until

CLONE_NEWNET = 0x40000000
# UCX finds devices in /sys, which shows those of the namespace that mounted it.
WITH_OWN_SYSFS = ("unshare", "--mount", "sh", "-c", 'mount -t sysfs sysfs /sys && exec "$@"', "sh")
_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


@contextmanager
def _returning() -> Iterator[None]:
    with open("/proc/thread-self/ns/net") as home:
        try:
            yield
        finally:
            if not os.path.samestat(os.fstat(home.fileno()), os.stat(home.name)):
                _check(_libc.setns(home.fileno(), CLONE_NEWNET))


class Namespace:
    """Lasts until `stack` closes and the processes in it have ended."""

    def __init__(self, stack: ExitStack, address: str) -> None:
        self.address = address
        with _returning():
            _check(_libc.unshare(CLONE_NEWNET))
            self._fd = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
        stack.callback(os.close, self._fd)
        self.path = f"/proc/{os.getpid()}/fd/{self._fd}"

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread in, and so the threads, sockets and processes that it makes."""
        with _returning():
            _check(_libc.setns(self._fd, CLONE_NEWNET))
            yield

    def ip(self, *arguments: str) -> str:
        with self.entered():
            return subprocess.check_output(["ip", *arguments], text=True, timeout=30)


@contextmanager
def two_hosts() -> Iterator[tuple[Namespace, Namespace]]:
    """Each calls its end of the cable `cable`. Skips the test if they cannot be made."""
    if shutil.which("ip") is None:
        pytest.skip("needs `ip`, from iproute2")
    with ExitStack() as stack:
        try:
            near, far = Namespace(stack, "192.0.2.1"), Namespace(stack, "192.0.2.2")
            near.ip("link", "add", "cable", "type", "veth", "peer", "cable", "netns", far.path)
            with near.entered():
                subprocess.run([*WITH_OWN_SYSFS, "true"], check=True, timeout=30)
        except (PermissionError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make network namespaces and a veth pair: {error}")
        for host in (near, far):
            host.ip("address", "add", f"{host.address}/24", "dev", "cable")
            host.ip("link", "set", "lo", "up")
            host.ip("link", "set", "cable", "up")
        # UCX passes over a device that is not yet running.
        wait_until(lambda: all("state UP" in host.ip("link") for host in (near, far)), "the cable")
        yield near, far
