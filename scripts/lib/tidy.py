"""Runs clang-tidy in parallel, skipping files that passed before.

A pass is remembered under a hash of all that decides it: the tool's version, its
configuration, the compiler flags, and the contents of the file and of everything it includes.
The paths of the checkout and the build folder are left out, so checkouts share one cache.

Nearly all of the time goes to headers, so files are checked several at a time. One that draws a
finding or an error there is checked again alone, and only that is reported.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import batches

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "baton" / "clang-tidy"
CONFIG = ROOT / ".clang-tidy"
# The compile commands are GCC's, and name warnings that Clang lacks.
TIDY = ["clang-tidy-19", "--quiet", "--extra-arg=-Wno-unknown-warning-option"]
# Clang faults libstdc++ 12's own std::stable_sort. GCC still reports what Baton's code uses.
TIDY += ["--extra-arg=-Wno-deprecated-declarations"]

Command = dict[str, str]


def run(arguments: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(arguments, capture_output=True, text=True, errors="replace")


@functools.cache
def file_digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()


def flags_of(command: Command) -> tuple[str, ...]:
    words = shlex.split(command["command"])
    return tuple(words[1 : words.index("-o")])


class Linter:
    """Checks files against one build folder. Several threads may use it."""

    def __init__(self, build: Path, scratch: Path, commands: list[Command], jobs: int) -> None:
        self._build = build
        self._scratch = scratch
        self._commands = {Path(command["file"]): command for command in commands}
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
        inputs = [*includes, str(CONFIG)]
        parts = [self._version, *TIDY, *map(self._portable, shlex.split(command["command"]))]
        parts += sorted({f"{self._portable(path)} {file_digest(path)}" for path in inputs})
        return CACHE / hashlib.sha256("\0".join(parts).encode()).hexdigest()

    def _remember(self, path: Path) -> None:
        if marker := self._marker(self._commands[path]):
            marker.touch()

    def unchecked(self) -> list[list[batches.Source]]:
        alike = defaultdict(list)
        for path, command in self._commands.items():
            marker = self._marker(command)
            if not (marker and marker.exists()):
                alike[flags_of(command)].append(path)
        return [batch for paths in alike.values() for batch in batches.pack(paths)]

    def check_alone(self, path: Path) -> bool:
        """Prints any findings."""
        result = run([*TIDY, "-p", str(self._scratch), str(path)])
        if result.returncode != 0:
            print(result.stdout + result.stderr, end="", flush=True)
            return False
        self._remember(path)
        return True

    def check_together(self, batch: list[batches.Source]) -> list[Path]:
        """Returns the files that have yet to be checked alone."""
        paths = [source.path for source in batch]
        if len(batch) == 1:
            return paths
        command = self._commands[paths[0]]
        with tempfile.NamedTemporaryFile("w", dir=self._scratch, suffix=".cc") as joined:
            joined.write("".join(source.text for source in batch))
            joined.flush()
            result = run(
                [*TIDY, f"--config-file={CONFIG}", joined.name, "--", *flags_of(command)]
                + [f"-working-directory={command['directory']}"]
            )
        places = re.findall(r"^(\S+):(\d+):\d+: (?:fatal )?error: ", result.stdout, re.M)
        if result.returncode != 0 and (not places or any(p != joined.name for p, _ in places)):
            return paths
        doubtful = {batches.owner_of(batch, int(line)) for _, line in places}
        others = [source for source in batch if source.path not in doubtful]
        # Code that did not compile may have hidden findings in the rest.
        if "[clang-diagnostic-error]" in result.stdout and others:
            return sorted(doubtful) + self.check_together(others)
        for source in others:
            self._remember(source.path)
        return sorted(doubtful)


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
        work = linter.unchecked()
        alone = [path for paths in pool.map(linter.check_together, work) for path in paths]
        failed = list(pool.map(linter.check_alone, alone)).count(False)
    checked = sum(map(len, work))
    print(f"{len(commands) - checked} cached, {checked - failed} passed, {failed} failed")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
