"""Runs a Dockerfile's steps in chroots. What it does not implement is an error."""

import fnmatch
import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

# Every mount is made in a namespace that ends with its command, so removing a root afterwards can
# reach nothing outside it.
PRIVATE = ("unshare", "--mount", "--propagation=private", "--pid", "--fork", "--kill-child")
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
STEP_SECONDS = 4 * 3600

ENTER = """
set -eu
root=$1 mode=$2 user=$3 folder=$4
shift 4
mount --bind "$root" "$root"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
cp -a /dev/null /dev/zero /dev/full /dev/random /dev/urandom /dev/tty "$root/dev"
ln -s /proc/self/fd "$root/dev/fd"
mkdir -m 1777 "$root/dev/shm"
while [ "$1" != -- ]; do
  if [ -d "$1" ]; then mkdir -p "$root$2"; elif ! [ -e "$root$2" ]; then touch "$root$2"; fi
  mount --bind -o "$3" "$1" "$root$2"
  shift 3
done
shift
mount -o "remount,bind,$mode" "$root"
# Changing user clears the signal that --kill-child relies on.
exec chroot "$root" /usr/bin/setpriv --reuid="${user%:*}" --regid="${user#*:}" --clear-groups \\
  --pdeathsig=KILL /usr/bin/env -i -C "$folder" "$@"
"""


class BuildError(Exception):
    pass


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    mode: str = "ro"


@dataclass
class Image:
    root: Path
    environment: dict[str, str] = field(default_factory=lambda: {"PATH": PATH})
    user: str = "0:0"
    folder: str = "/"
    entrypoint: list[str] = field(default_factory=list)

    def path(self, inside: str) -> Path:
        return self.root / os.path.normpath(os.path.join(self.folder, inside)).lstrip("/")

    def command(
        self,
        words: Sequence[str],
        mounts: Sequence[Mount] = (),
        variables: Mapping[str, str] | None = None,
        mode: str = "rw",
    ) -> list[str]:
        """What runs `words` in it, as process 1. `mode` is the root's."""
        line = [*PRIVATE, "sh", "-c", ENTER, "sh", str(self.root), mode, self.user, self.folder]
        for mount in mounts:
            line += [str(mount.source), mount.target, mount.mode]
        environment = {"HOME": "/root" if self.user == "0:0" else "/"} | self.environment
        environment |= variables or {}
        return [*line, "--", *(f"{k}={v}" for k, v in environment.items()), *words]


@dataclass
class Stage:
    base: str
    steps: list[tuple[str, str]] = field(default_factory=list)


def expand(text: str, variables: Mapping[str, str]) -> str:
    return re.sub(r"\$(?:\{(\w+)\}|(\w+))", lambda m: variables[m[1] or m[2]], text)


def instructions(text: str) -> Iterator[tuple[str, str]]:
    code = "\n".join(line for line in text.splitlines() if not line.lstrip().startswith("#"))
    for line in filter(str.strip, code.replace("\\\n", "").splitlines()):
        word, _, rest = line.strip().partition(" ")
        yield word, rest


def parse(text: str) -> dict[str, Stage]:
    """By name. Every stage must have one."""
    arguments: dict[str, str] = {}
    stages: dict[str, Stage] = {}
    for word, rest in instructions(text):
        if word == "FROM":
            base, _, name = rest.partition(" AS ")
            stage = stages[name] = Stage(expand(base, arguments))
        elif stages:
            stage.steps.append((word, rest))
        elif word == "ARG":
            name, _, value = rest.partition("=")
            arguments[name] = value
        else:
            raise BuildError(f"{word} comes before FROM")
    return stages


def copy_tree(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    subprocess.run(["cp", "-a", f"{source}/.", target], check=True, timeout=STEP_SECONDS)


@dataclass
class Builder:
    dockerfile: Path
    context: Path
    work: Path
    bases: Mapping[str, Path]  # A root for each image that a FROM may name.
    run: Callable[[Image, str], None]  # Performs a RUN.

    def build(self, name: str) -> Image:
        stage = parse(self.dockerfile.read_text())[name]
        if stage.base not in self.bases:
            raise BuildError(f"there is no root for FROM {stage.base}")
        image = Image(self.work / name)
        copy_tree(self.bases[stage.base], image.root)
        for word, rest in stage.steps:
            print(f"==> [{name}] {word} {rest}", flush=True)
            self._step(image, word, rest)
        return image

    def _step(self, image: Image, word: str, rest: str) -> None:
        if word == "RUN" and not rest.startswith(("--", "[")):
            self.run(image, rest)
        elif word == "COPY":
            self._copy(image, shlex.split(rest))
        elif word == "ENV":
            pairs = (pair.partition("=") for pair in shlex.split(rest))
            image.environment |= {k: expand(v, image.environment) for k, _, v in pairs}
        elif word == "WORKDIR" and rest.startswith("/"):
            image.folder = rest
            image.path(".").mkdir(parents=True, exist_ok=True)
        elif word == "USER":
            image.user = rest
        elif word == "ENTRYPOINT":
            image.entrypoint = json.loads(rest)
        elif word not in ("CMD", "EXPOSE"):
            raise BuildError(f"not implemented: {word} {rest}")

    def _copy(self, image: Image, words: list[str]) -> None:
        match words:
            case [option, source, target] if option.startswith("--from="):
                other = self.build(option.removeprefix("--from="))
                copy_tree(other.path(source), image.path(target))
                shutil.rmtree(other.root)
            case [".", target]:
                patterns = (self.context / ".dockerignore").read_text().split()
                if any(re.search(r"[/!#]", pattern) for pattern in patterns):
                    raise BuildError("not implemented: .dockerignore beyond top-level names")

                def ignored(folder: str, names: list[str]) -> list[str]:
                    names = names if Path(folder) == self.context else []
                    return [name for each in patterns for name in fnmatch.filter(names, each)]

                shutil.copytree(self.context, image.path(target), True, ignored, dirs_exist_ok=True)
            case _:
                raise BuildError(f"not implemented: COPY {' '.join(words)}")
