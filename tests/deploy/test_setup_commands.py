"""Flags from the environment, `baton download` and shell completion."""

import os
import pty
import select
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from cli.commands import BATON, baton, environment
from cli.mock_hub import MockHub
from harness import BIN, FIXTURES

MODEL = "example/tiny"
FILES = {path.name: path.read_bytes() for path in (FIXTURES / "qwen3").iterdir()}


def run(*command, env=None):
    return subprocess.run(command, env=environment(env), capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize(
    ("program", "variable", "value"),
    [
        ("baton-decode", "BATON_KV_PAGES", "many"),
        ("baton-decode", "BATON_PORT", "tcp://10.96.0.7:8000"),
        ("baton-prefill", "BATON_DEVICE", "tpu"),
        ("baton-router", "BATON_DRAIN_TIMEOUT", "-1"),
        ("baton-router", "BATON_DRAIN_TIMEOUT", "nan"),
        ("baton-router", "BATON_ALLOW_UNAUTHENTICATED", "2"),
    ],
)
def test_a_bad_variable_is_named(program, variable, value):
    result = run(BIN / program, env={"BATON_MODEL": "/nonexistent", variable: value})
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    assert line.startswith(f"{variable}: ")
    assert value in line


def test_a_flag_wins_over_its_variable():
    env = {"BATON_MODEL": "/from-variable", "BATON_DEVICE": "cpu", "BATON_KV_PAGES": ""}
    assert "/from-variable" in run(BIN / "baton-decode", env=env).stderr
    flags = ("--model=/from-flag", "--page-size=32")
    result = run(BIN / "baton-decode", *flags, env=env | {"BATON_PAGE_SIZE": "bad"})
    assert (result.returncode, "/from-flag" in result.stderr) == (1, True)


def test_help_tells_of_variables_and_shows_no_value():
    secrets = {f"BATON_{name}": "hush" for name in ("API_KEY", "ADMIN_KEY", "TLS_KEY", "MODEL")}
    result = run(BIN / "baton-router", "--help", env=secrets)
    assert "BATON_SOME_FLAG" in result.stdout
    assert "hush" not in result.stdout + result.stderr


@pytest.fixture
def hub():
    server = MockHub(MODEL)
    server.publish(FILES)
    yield server
    server.close()


def test_download_links_a_model_and_its_drafter_under_their_ids(hub, tmp_path):
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path, "BATON_DRAFT": "example/head"}
    hub.publish({"config.json": b"{}", "model.safetensors": b"head"}, model="example/head")
    arguments = ("download", "--model", MODEL, "--into", tmp_path / "served")
    model, head = map(Path, baton(*arguments, env=env).stdout.splitlines())
    assert (model / "model.safetensors").read_bytes() == FILES["model.safetensors"]
    assert (tmp_path / "served" / MODEL).readlink() == model
    assert (tmp_path / "served" / "example/head").readlink() == head

    commit = hub.publish(FILES)
    assert baton(*arguments, env=env).returncode == 0
    assert (tmp_path / "served" / MODEL).readlink().name == commit


def test_download_stops_on_sigterm_as_a_containers_first_process(tmp_path):
    contained = ["unshare", "--pid", "--fork", "--kill-child"]
    if run(*contained, "true").returncode != 0:
        pytest.skip("cannot make a PID namespace")
    with socket.create_server(("127.0.0.1", 0)) as silent_hub:
        silent_hub.settimeout(60)
        env = {"HF_ENDPOINT": f"http://127.0.0.1:{silent_hub.getsockname()[1]}"}
        env |= {"HF_HOME": tmp_path, "HF_HUB_ETAG_TIMEOUT": 600}
        command = [*contained, BATON, "download", "--model", MODEL]
        with subprocess.Popen(command, env=environment(env)) as outer:
            try:
                with silent_hub.accept()[0]:
                    inner = Path(f"/proc/{outer.pid}/task/{outer.pid}/children").read_text()
                    os.kill(int(inner), signal.SIGTERM)
                    assert outer.wait(60) == 128 + signal.SIGTERM
            finally:
                outer.kill()


def test_download_replaces_only_links(hub, tmp_path):
    (tmp_path / MODEL).mkdir(parents=True)
    env = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path}
    result = baton("download", "--model", MODEL, "--into", tmp_path, env=env)
    assert result.returncode == 2
    assert "--into: cannot make the link" in result.stderr.splitlines()[-1]


def test_an_interrupted_tokenizer_is_not_taken_for_a_whole_one(hub, tmp_path):
    online = {"HF_ENDPOINT": hub.url, "HF_HOME": tmp_path}
    offline = {"HF_HOME": tmp_path}
    arguments = ("download", "--model", MODEL, "--tokenizer-only")
    assert baton("plan", "--device", "cpu", "--model", MODEL, env=online).returncode == 0
    hub.refuse = lambda call: 403 if call.file == "chat_template.jinja" else None
    assert baton(*arguments, env=online).returncode != 0
    assert baton(*arguments, env=offline).returncode != 0
    hub.refuse = lambda call: None
    folder = baton(*arguments, env=online).stdout
    assert baton(*arguments, env=offline).stdout == folder != ""
    assert baton("download", "--model", MODEL, env=offline).returncode != 0


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["comp"], ["completion"]),
        (["completion", ""], ["bash", "zsh", "fish"]),
        (["up", "--kv-"], ["--kv-dtype", "--kv-pages"]),
        (["up", "--device", "c"], ["cpu", "cuda"]),
        (["up", "--device=cu"], ["--device=cuda"]),
        (["up", "--protect-metrics", "--dev"], ["--device"]),
        (["up", "--model", "status", "--dev"], ["--device"]),
        (["up", "--model", ""], []),
        (["up", "--unknown=", "--unknown="], []),
    ],
)
def test_what_may_follow(words, expected):
    assert baton("__complete", *words).stdout.split() == expected


@pytest.mark.parametrize(
    ("shell", "load"),
    [
        (["bash", "--norc"], "source <(baton completion bash)"),
        (["zsh", "-f"], "autoload compinit; compinit -Du; source <(baton completion zsh)"),
        (["fish", "--no-config"], "baton completion fish | source"),
    ],
    ids=["bash", "zsh", "fish"],
)
def test_tab_completes_in_a_real_shell(shell, load, tmp_path):
    if not shutil.which(shell[0]):
        pytest.skip(f"needs {shell[0]}")
    shutil.copytree(FIXTURES / "qwen3", tmp_path / "weights")
    main, side = pty.openpty()
    env = {"PATH": f"{BATON.parent}:{os.defpath}", "HOME": tmp_path, "TERM": "dumb"}
    with subprocess.Popen(
        ["setsid", "--ctty", *shell, "-i"],
        stdin=side,
        stdout=side,
        stderr=side,
        env=env,
        cwd=tmp_path,
    ) as process:
        os.close(side)
        try:
            # It plans only if the command, both flags, the choice and the folder were completed.
            line = "baton pla\t--devi\tcp\t--log-format=js\t--model wei\t --json"
            os.write(main, f"{load}\n{line}\nexit\n".encode())
            shown = b""
            while b"bytes_per_token" not in shown:
                assert select.select([main], [], [], 60)[0], shown
                shown += os.read(main, 1 << 16)
        finally:
            print(shown.decode(errors="replace"))
            process.kill()
            os.close(main)
