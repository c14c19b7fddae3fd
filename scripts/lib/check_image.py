"""The work of scripts/check-image, which describes it."""

import argparse
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

from dockerfile import (
    PRIVATE,
    STEP_SECONDS,
    Builder,
    BuildError,
    Image,
    Mount,
)

ROOT = Path(__file__).resolve().parents[2]
# Docker lends a step these too.
NETWORK = [Mount(Path(name), name) for name in ("/etc/resolv.conf", "/etc/hosts")]
PASSED_ON = re.compile(r"(?i)(https?|no)_proxy|PIP_INDEX_URL|BATON_JOBS")


def require(condition: object, problem: str) -> None:
    if not condition:
        raise BuildError(problem)


def build(options: argparse.Namespace, work: Path) -> Image:
    print("==> debootstrap", flush=True)
    base = work / "debian"
    command = [*PRIVATE, "debootstrap", "--variant=minbase", "bookworm", str(base), options.mirror]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=STEP_SECONDS)

    def run(image: Image, script: str) -> None:
        mounts = list(NETWORK)
        variables = {k: v for k, v in os.environ.items() if PASSED_ON.fullmatch(k)}
        if script.startswith("scripts/package"):
            if options.tarball:
                print(f"==> Not run: {options.tarball} stands in for it", flush=True)
                output = image.path(script.split()[-1])
                output.mkdir()
                shutil.copy(options.tarball, output / "baton-given.tar.gz")
                return
            if options.ccache:
                mounts.append(Mount(options.ccache.resolve(), "/run/ccache", "rw"))
                variables["CCACHE_DIR"] = "/run/ccache"
            if authority := os.environ.get("PIP_CERT"):
                mounts.append(Mount(Path(authority), "/run/pip.crt"))
                variables["PIP_CERT"] = "/run/pip.crt"
        command = image.command(["/bin/sh", "-c", script], mounts, variables)
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, timeout=STEP_SECONDS)

    dockerfile = ROOT / "deploy" / "Dockerfile"
    return Builder(dockerfile, ROOT, work, {"debian:12-slim": base}, run).build("cpu")


def check_contents(image: Image) -> None:
    pattern = re.compile(r"(lib)?python.*|g\+\+|gcc|cmake")
    found = [path for path in image.root.rglob("*") if pattern.fullmatch(path.name)]
    # libstdc++ brings pretty-printers for gdb, which nothing here can run.
    found = [path for path in found if not path.is_dir()]
    require(not found, f"the final stage has {', '.join(map(str, found[:5]))}")


def check_confinement(pid: int) -> None:
    status = Path(f"/proc/{pid}/status").read_text()
    require(not re.search(r"^[UG]id:.*\t0\b", status, re.MULTILINE), "the server runs as root")
    for folder in ("", "model"):
        flags = os.statvfs(f"/proc/{pid}/root/{folder}").f_flag
        require(flags & os.ST_RDONLY, f"/{folder} can be written to")


def ask(url: str) -> str:
    body = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 32, "temperature": 0}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"{url}/v1/chat/completions", json.dumps(body).encode(), 300) as reply:
        answer: str = json.load(reply)["choices"][0]["message"]["content"]
    return answer


def serve(image: Image, model: Path) -> None:
    mounts = [Mount(model, "/model")]

    def baton(*words: str) -> list[str]:
        line: list[str] = image.command([*image.entrypoint, *words], mounts, mode="ro")
        return line

    up = baton("up", "--model=/model", "--http-port=0", "--grpc-port=0", "--local-prefill-tokens=0")
    with subprocess.Popen(up, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True) as outer:
        try:
            assert outer.stdout
            require(select.select([outer.stdout], [], [], 600)[0], "the server is not ready")
            ready = re.search(r"at (http://\S+) \(gRPC (\S+)\)", outer.stdout.readline())
            if not ready:
                raise BuildError("the server did not start")
            pid = int(Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text())
            check_confinement(pid)
            answer = ask(ready[1])
            require(answer, "the answer is empty")
            report = subprocess.check_output(
                baton("status", "--json", f"--router={ready[2]}"), timeout=60
            )
            moved = sum(worker["kv_bytes_received"] for worker in json.loads(report)["workers"])
            require(moved, "no pages went from prefill to decode")
            os.kill(pid, signal.SIGTERM)
            require(outer.wait(120) == 0, "the server did not exit with 0 after SIGTERM")
        finally:
            outer.kill()
    print(f"==> User {image.user} answered {answer!r}, after a hand-off of {moved} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(prog="check-image")
    parser.add_argument("--tarball", type=Path)
    parser.add_argument("--ccache", type=Path)
    parser.add_argument("--model", type=Path, default=ROOT / "tests/fixtures/qwen3")
    parser.add_argument("--mirror", default="http://deb.debian.org/debian")
    options = parser.parse_args()
    for path in (options.tarball, options.ccache, options.model / "config.json"):
        if path and not path.exists():
            parser.error(f"there is no {path}")

    os.umask(0o022)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    with tempfile.TemporaryDirectory(prefix="baton-image.") as folder:
        # A copy that any user can read: in a hub's cache the files are links that lead outside.
        model = Path(folder, "model")
        model.mkdir()
        for file in filter(Path.is_file, options.model.iterdir()):
            shutil.copyfile(file, model / file.name)
        try:
            image = build(options, Path(folder))
            check_contents(image)
            serve(image, model)
        except (BuildError, OSError) as error:
            sys.exit(f"check-image: {error}")
        except subprocess.SubprocessError:
            sys.exit("check-image: the step above failed")


if __name__ == "__main__":
    main()
