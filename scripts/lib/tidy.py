"""Runs clang-tidy in parallel, skipping files that passed before.

A pass is remembered under a hash of all that decides it: the tool's version, its
configuration, the compiler flags, and the contents of the file and of everything it includes.
The paths of the checkout and the build folder are left out, so checkouts share one cache.
"""

import argparse
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baton" / "clang-tidy"
# The compile commands are GCC's, and name warnings that Clang lacks.
TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]

Command = dict[str, str]


def run(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(arguments, capture_output=True, text=True, errors="replace")


@functools.cache
def file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


class Linter:
    """Checks files against one build folder. `check` may be called from several threads."""

    def __init__(self, build: Path, scratch: Path, commands: list[Command], jobs: int) -> None:
        self._build = build
        self._scratch = scratch
        database = scratch / "compile_commands.json"
        database.write_text(json.dumps(commands))
        # A file that cannot be scanned is absent here; clang-tidy then says what is wrong.
        scan = run(
            ["clang-scan-deps-19", f"-compilation-database={database}", "-j", str(jobs)]
            + ["-format=experimental-full"]
        )
        self._includes: dict[str, list[str]] = {
            command["input-file"]: command["file-deps"]
            for unit in json.loads(scan.stdout or "{}").get("translation-units", [])
            for command in unit["commands"]
        }
        self._version = run([TIDY[0], "--version"]).stdout.splitlines()[0]

    def _portable(self, text: str) -> str:
        return text.replace(str(self._build), "<build>").replace(str(ROOT), "<root>")

    def _marker(self, command: Command) -> Path | None:
        includes = self._includes.get(command["file"])
        if includes is None:
            return None
        configs = [folder / ".clang-tidy" for folder in Path(command["file"]).parents]
        inputs = includes + [str(c) for c in configs if c.is_relative_to(ROOT) and c.exists()]
        parts = [self._version, *TIDY, *map(self._portable, shlex.split(command["command"]))]
        parts += sorted({f"{self._portable(path)} {file_digest(path)}" for path in inputs})
        return CACHE / hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def check(self, command: Command) -> str:
        """Returns "cached", "passed" or "failed", having printed any findings."""
        marker = self._marker(command)
        if marker and marker.exists():
            return "cached"
        result = run([*TIDY, "-p", str(self._scratch), command["file"]])
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="", flush=True)
            return "failed"
        if marker:
            marker.touch()
        return "passed"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, required=True)
    parser.add_argument("files", type=Path, nargs="+")
    args = parser.parse_args()

    database = args.build / "compile_commands.json"
    if not database.exists():
        sys.exit(f"there is no {database}: run scripts/test first, or set BATON_BUILD_DIR")
    known = {Path(entry["file"]).resolve(): entry for entry in json.loads(database.read_text())}
    commands = []
    for file in args.files:
        if file.resolve() in known:
            commands.append(known[file.resolve()])
        else:
            print(f"{file}: skipped, since {args.build.name} does not compile it")

    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(args.jobs) as pool:
        linter = Linter(args.build, Path(scratch), commands, args.jobs)
        results = list(pool.map(linter.check, commands))
    print(", ".join(f"{results.count(kind)} {kind}" for kind in ("cached", "passed", "failed")))
    return int("failed" in results)


if __name__ == "__main__":
    sys.exit(main())
