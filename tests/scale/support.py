"""Runs `baton` where it can find no cluster but the one that a test names."""

import json
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

from harness import BIN, wait_until
from harness.cluster import Json
from harness.kube import isolated

Variables = Mapping[str, object] | None


@dataclass
class Run:
    process: subprocess.Popen[str]
    _errors: IO[str]

    def stderr(self) -> str:
        self._errors.seek(0)
        return self._errors.read()

    def wait_for(self, progress: str) -> None:
        """Waits until it has said this, and checks that it is still running."""
        wait_until(lambda: progress in self.stderr() or self.process.poll(), progress, 90)
        assert self.process.poll() is None, self.stderr()

    def finish(self, status: int = 0) -> str:
        """Returns its standard output."""
        output, _ = self.process.communicate(timeout=120)
        assert self.process.returncode == status, self.stderr()
        return output


@contextmanager
def started(
    *arguments: object, env: Variables = None, stdin: int = subprocess.DEVNULL
) -> Iterator[Run]:
    with (
        tempfile.NamedTemporaryFile("a") as errors,
        open(errors.name) as reader,
        subprocess.Popen(
            [str(BIN / "baton"), *map(str, arguments)],
            env=isolated(env),
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):
        try:
            yield Run(process, reader)
        finally:
            process.kill()
            reader.seek(0)
            print(*arguments, "\n", reader.read())  # pytest shows it on a failure.


def report(*arguments: object, env: Variables = None) -> Json:
    """The --json output of a command that must succeed."""
    with started(*arguments, "--json", env=env) as run:
        outcome: Json = json.loads(run.finish())
        return outcome


def refusal(status: int, *arguments: object, env: Variables = None) -> str:
    """The one line that a command prints before it exits with `status`."""
    with started(*arguments, env=env) as run:
        assert run.finish(status) == ""
        (line,) = run.stderr().splitlines()
        return line
