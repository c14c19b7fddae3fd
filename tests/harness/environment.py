"""Where things are, and small tools for waiting on processes."""

import os
import socket
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
BIN = ROOT / os.environ.get("BATON_BUILD_DIR", "build") / "bin"
FIXTURES = ROOT / "tests" / "fixtures"
# Set BATON_TEST_DEVICE=cuda to run the same tests on a GPU.
DEVICE = os.environ.get("BATON_TEST_DEVICE", "cpu")
if DEVICE == "cuda":  # Short prompts are handed off, as on the CPU.
    os.environ.setdefault("BATON_LOCAL_PREFILL_TOKENS", "0")

T = TypeVar("T")
_reservations: list[socket.socket] = []


def free_port() -> int:
    """A loopback port that nothing else is given, and that a server can still listen on."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    _reservations.append(holder)
    port: int = holder.getsockname()[1]
    return port


def on_one_gpu(flags: Sequence[object], prefix: str = "--") -> list[str]:
    """The flag that puts all ranks of a worker on GPU 0, if `flags` ask for ranks but no GPUs."""
    words = [str(flag) for flag in flags]
    if DEVICE != "cuda" or prefix + "tp" not in words or prefix + "gpus" in words:
        return []
    return [prefix + "gpus", ",".join("0" * int(words[words.index(prefix + "tp") + 1]))]


def wait_until(condition: Callable[[], T], what: str, timeout: float = 30) -> T:
    """Returns the first true value of `condition`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.02)
    return value


def is_running(pid: int) -> bool:
    try:
        state = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except (FileNotFoundError, ProcessLookupError):
        return False
    return state != "Z"
