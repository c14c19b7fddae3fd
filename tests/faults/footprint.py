"""What a process holds, as /proc tells it."""

import math
from contextlib import suppress
from pathlib import Path

from harness import wait_until


def footprint(pid: int) -> dict[str, int]:
    folder = Path(f"/proc/{pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    mappings = (folder / "maps").read_text().splitlines()
    measures = {
        "threads": int(status["Threads"]),
        "descriptors": len(list((folder / "fd").iterdir())),
        "shared_mappings": sum(line.split()[1].endswith("s") for line in mappings),
    }
    # A sanitizer holds on to freed memory.
    if not any("/libasan." in line or "/libtsan." in line for line in mappings):
        measures["private_kib"] = int(status["RssAnon"].split()[0])
    return measures


def assert_no_growth(pid: int, before: dict[str, int], **allowed: int) -> None:
    """Waits for each measure that is named to be no more than this much above what it was."""

    def excess() -> dict[str, tuple[int, int]]:
        now = footprint(pid)
        return {
            k: (before[k], now[k]) for k in now if now[k] > before[k] + allowed.get(k, math.inf)
        }

    with suppress(TimeoutError):
        wait_until(lambda: not excess(), "it to shrink", 15)
        return
    raise AssertionError(f"process {pid} grew: {excess()}")
