"""`cmake --install`, and the client examples that it installs."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cli.commands import environment, serve
from harness import BIN, FIXTURES, ROOT

KEY = {"BATON_API_KEY": "example-key", "BATON_ADMIN_KEY": "other-key"}


def run(*command, env=None):
    return subprocess.run(
        command, env=environment(env), capture_output=True, encoding="utf-8", timeout=120
    )


@pytest.fixture(scope="module")
def server(installed):
    flags = ("--model", FIXTURES / "qwen3", "--local-prefill-tokens", 0)
    with serve(*flags, env=KEY, program=installed / "bin" / "baton") as running:
        yield running


def check_client(server, *command, env):
    answered = run(*command, server.router, "Say it:", env=env | KEY)
    assert (answered.returncode, answered.stdout) == (0, "猫 é雨🙂x\n"), answered.stderr
    refused = run(*command, server.router, "Say it:", env=env)
    assert (refused.returncode, refused.stdout) == (1, "")
    assert "key" in refused.stderr


def test_the_programs_need_nothing_from_the_checkout(server, installed):
    mapped = {
        Path(path)
        for pid in [server.process.pid, *server.children().values()]
        for path in re.findall(r" (/.*\.so.*)", Path(f"/proc/{pid}/maps").read_text())
    }
    homes = (ROOT, (ROOT / ".deps").resolve())
    assert [path for path in mapped if any(map(path.is_relative_to, homes))] == []
    if "BATON_UCX_ROOT" not in os.environ:
        (module,) = (path for path in mapped if path.name.startswith("libuct_cma.so"))
        assert module.is_relative_to(installed)
        assert module.with_name("libuct_cuda.so.0").exists()


@pytest.mark.parametrize("name", ["baton", "baton-router", "baton-prefill", "baton-decode"])
def test_no_library_is_sought_in_the_current_folder(installed, name):
    for program in (BIN / name, installed / "bin" / name):
        for rpath in re.findall(r"PATH\).*\[(.*)\]", run("readelf", "-d", program).stdout):
            assert all(entry.startswith(("/", "$ORIGIN/")) for entry in rpath.split(":")), rpath


def test_the_python_example(server, installed, tmp_path):
    share = installed / "share" / "baton"
    protos = sorted((share / "proto" / "baton" / "v1").iterdir())
    assert [p.name for p in protos] == sorted(p.name for p in (ROOT / "proto").rglob("*.proto"))
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    plugin = "--plugin=protoc-gen-grpc_python=/usr/bin/grpc_python_plugin"
    assert run("protoc", "-I", share / "proto", *outputs, plugin, *protos).returncode == 0
    client = share / "examples" / "python" / "client.py"
    check_client(server, sys.executable, client, env={"PYTHONPATH": tmp_path, "PYTHONUTF8": 1})


def test_the_cpp_example(server, installed, tmp_path):
    check_client(server, BIN.parent / "testbin" / "example_client", env={})
    # Its own project, as far as the stubs: the build has compiled the same sources.
    project = installed / "share" / "baton" / "examples" / "cpp"
    assert run("cmake", "-S", project, "-B", tmp_path, "-G", "Ninja").returncode == 0
    assert run("ninja", "-C", tmp_path, "baton/v1/inference.grpc.pb.cc").returncode == 0
