"""scripts/package: the archive must serve from anywhere, with its own libraries."""

import json
import re
import subprocess
from pathlib import Path

from commands import baton, serve

from harness import BIN, FIXTURES, ROOT

NOT_BUNDLED = re.compile(
    r"(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|nss_.*|cuda.*|cublas.*|nv.*))\.so"
)


def test_the_archive_serves_from_another_folder(tmp_path):
    command = [ROOT / "scripts" / "package", "--from", BIN.parent, "--output", tmp_path]
    subprocess.run(command, check=True)
    (archive,) = tmp_path.iterdir()
    name = archive.name.removesuffix(".tar.gz")
    assert re.fullmatch(r"baton-\d+\.\d+\.\d+-linux-\w+", name)
    assert archive.stat().st_size < 30_000_000
    subprocess.run(["tar", "-xf", archive, "-C", tmp_path], check=True)
    home = (tmp_path / name).rename(tmp_path / "moved here")
    for shipped in (
        "LICENSE",
        "licenses/xgrammar",
        "lib/ucx/libuct_cuda.so.0",
        "share/baton/proto/baton/v1/inference.proto",
        "share/baton/examples/python/client.py",
        "share/baton/deploy/overlays/cpu/kustomization.yaml",
        "share/bash-completion/completions/baton",
    ):
        assert (home / shipped).is_file()

    flags = ["--model", FIXTURES / "qwen3", "--local-prefill-tokens", 0]
    with serve(*flags, program=home / "bin" / "baton") as server:
        assert baton("chat", "--router", server.router, "--max-tokens", 8, "Hi").returncode == 0
        report = json.loads(baton("status", "--router", server.router, "--json").stdout)
        assert report["workers"][-1]["kv_bytes_received"] > 0
        libraries = {
            Path(path)
            for pid in [server.process.pid, *server.children().values()]
            for path in re.findall(r" (/.*\.so.*)", Path(f"/proc/{pid}/maps").read_text())
        }
    outside = [path for path in libraries if not path.is_relative_to(home)]
    assert [path for path in outside if not NOT_BUNDLED.match(path.name)] == []
    assert home / "lib" / "ucx" / "libuct_cma.so.0" in libraries
