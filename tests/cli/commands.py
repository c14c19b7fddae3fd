"""Runs the `baton` command as a user would."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from harness import BIN, DEVICE

BATON = BIN / "baton"
UP = ("up", "--device", DEVICE, "--http-port", 0, "--grpc-port", 0)


def environment(overrides: Mapping[str, object] | None = None) -> dict[str, str]:
    """Without the user's tokens, caches and proxies, and offline unless a test names a hub."""
    ignored = re.compile(r"HF_|HUGGING|TRANSFORMERS_|BATON_(.*_KEY|TLS_CA)|.*_PROXY", re.IGNORECASE)
    result = {key: value for key, value in os.environ.items() if not ignored.match(key)}
    result |= {key: str(value) for key, value in (overrides or {}).items()}
    result.setdefault("HF_HOME", os.devnull)
    if "HF_ENDPOINT" not in result:
        result["HF_HUB_OFFLINE"] = "1"
    return result


def baton(
    *arguments: object, env: Mapping[str, object] | None = None, stdin: bytes = b""
) -> subprocess.CompletedProcess[str]:
    """Also shows that nothing is left running: a child would hold the pipes open."""
    command = [str(BATON), *map(str, arguments)]
    done = subprocess.run(
        command, input=stdin, capture_output=True, env=environment(env), timeout=60
    )
    return subprocess.CompletedProcess(
        command, done.returncode, done.stdout.decode(), done.stderr.decode()
    )


def failure(*arguments: object, env: Mapping[str, object] | None = None) -> str:
    """The standard error of a command that must fail."""
    result = baton(*arguments, env=env)
    assert result.returncode in (1, 2), result
    assert result.stdout == ""
    return result.stderr


@dataclass
class Server:
    process: subprocess.Popen[str]
    name: str
    url: str
    router: str
    _log: IO[str]

    def log(self) -> str:
        self._log.seek(0)
        return self._log.read()

    def children(self) -> dict[str, int]:
        """The process ids of "router", "prefill-0" and so on."""
        found = {}
        for process in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                parent = (process / "stat").read_text().rpartition(")")[2].split()[1]
                if int(parent) == self.process.pid and (line := (process / "cmdline").read_text()):
                    worker = re.search(r"--id=([^\0]+)", line)
                    found[worker[1] if worker else "router"] = int(process.name)
        return found


@contextmanager
def serve(
    *arguments: object, env: Mapping[str, object] | None = None, program: Path = BATON
) -> Iterator[Server]:
    """`baton up` in a process group of its own, from the moment that it says it is ready."""
    with (
        tempfile.TemporaryFile("a+") as log,
        subprocess.Popen(
            [str(program), *map(str, UP + arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=environment(env),
            process_group=0,
        ) as process,
    ):
        try:
            assert process.stdout
            line = process.stdout.readline()
            ready = re.fullmatch(r"Serving (.+) at (http://\S+) \(gRPC (\S+)\)\n", line)
            assert ready, line
            yield Server(process, ready[1], ready[2], ready[3], log)
        finally:
            process.kill()
            log.seek(0)
            print(log.read())  # pytest shows it if the test failed.
