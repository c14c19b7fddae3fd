"""`baton up`: refusing bad input, restarting, and stopping."""

import json
import os
import shutil
import signal
import socket
from pathlib import Path

import pytest
import requests
from commands import BATON, UP, baton, failure, serve

from harness import FIXTURES, free_port, is_running, wait_until

QWEN = FIXTURES / "qwen3"
SHARD = "model-00002-of-00003.safetensors"


def complete(server, **fields):
    body = {"prompt": "Say it:", "temperature": 0, **fields}
    return requests.post(server.url + "/v1/completions", json=body, timeout=60, stream=True)


def status(server):
    result = baton("status", "--json", "--router", server.router)
    return json.loads(result.stdout) if result.returncode == 0 else None


def edit_config(model, **changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("damage", "named"),
    [
        (lambda model: (model / SHARD).unlink(), SHARD),
        (lambda model: os.truncate(model / SHARD, 50_000), SHARD),
        (lambda model: (model / "config.json").unlink(), "config.json"),
        (lambda model: edit_config(model, intermediate_size=38), "model.layers.0.mlp."),
        (
            lambda model: edit_config(model, model_type="mamba", architectures=["Mamba"]),
            "mamba",
        ),
        # Only the router reads this, so the workers have already been started.
        (lambda model: (model / "tokenizer.json").write_text("{"), "tokenizer.json"),
    ],
    ids=["missing", "truncated", "no-config", "shape", "architecture", "tokenizer"],
)
def test_a_damaged_model_is_named(tmp_path, damage, named):
    model = shutil.copytree(FIXTURES / "llama", tmp_path / "copy")
    damage(model)
    assert named in failure(*UP, "--model", model)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--kv-pages 1", "--kv-pages"),
        ("--kv-pages 8 --max-context 1000", "--max-context"),
        ("--page-size 8", "--page-size"),
        ("--decode 0", "--decode"),
        ("--decode-gpus 99", "--decode-gpus"),
        ("--device cuda --dtype float32", "--dtype"),
        ("--revision main", "--revision"),
        ("--chat-template /no/such.jinja", "/no/such.jinja"),
        ("--model /no/such", "--model /no/such: no such folder"),
        ("--draft-tokens 3", "--draft-tokens 3"),
        ("--device cpu --transport nccl", "--transport nccl moves pages between GPUs"),
        ("--require-link tcp", "--require-link"),
        ("--device cpu --require-link rdma", "was refused: --require-link is rdma, and this pair"),
        ("--step-timeout 0", "--step-timeout"),
        ("--device cpu --prefill-tp 7", "--prefill-tp 7: "),
        ("--device cpu --decode-tp 7", "--decode-tp 7: "),
        ("--device cpu --decode-tp 2 --collectives nccl", "--collectives nccl joins GPUs"),
    ],
)
def test_a_bad_flag_is_named(flags, named):
    assert named in failure(*UP, "--model", QWEN, *flags.split())


def test_a_malformed_api_key_is_refused_and_not_shown():
    from_flag = failure(*UP, "--model", QWEN, "--api-key", "hunter2 ")
    from_variable = failure(*UP, "--model", QWEN, env={"BATON_API_KEY": "hunter2\n"})
    assert "--api-key" in from_flag
    assert "BATON_API_KEY" in from_variable
    assert "hunter2" not in from_flag + from_variable


@pytest.mark.parametrize("flag", ["--http-port", "--grpc-port"])
def test_a_port_in_use_is_named(flag):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        error = failure(*UP, "--model", QWEN, flag, port)
    assert f"{flag}: cannot listen on port {port}" in error


def test_one_port_cannot_serve_both_protocols():
    port = free_port()
    assert "both" in failure(*UP, "--model", QWEN, "--http-port", port, "--grpc-port", port)


def test_it_is_ready_when_it_says_so(tmp_path):
    (tmp_path / "link").symlink_to(BATON)
    model = shutil.copytree(QWEN, tmp_path / "a model; $HOME")
    flags = ["--model", model, "--served-model-name=-odd name", "--prefill", 2, "--decode", 2]
    flags += ["--draft", "none", "--transport", "ucx", "--prefill-tp", 1]
    with serve(*flags, program=tmp_path / "link") as server:
        assert requests.get(server.url + "/health", timeout=60).status_code == 200
        assert complete(server).json()["model"] == server.name == "-odd name"
        report = status(server)
        children = server.children()
    del children["router"]
    assert sorted(children) == ["decode-0", "decode-1", "prefill-0", "prefill-1"]
    assert {worker["id"]: worker["pid"] for worker in report["workers"]} == children
    assert [link["state"] for link in report["links"]] == ["ready"] * 4


@pytest.mark.parametrize("chosen", [None, "bistro"])
def test_workers_get_the_transfer_flags_and_the_users_environment(chosen):
    flags = ["--model", QWEN, "--prefill", 0, "--step-timeout", 77, "--require-link", "rdma"]
    with serve(*flags, env={"UCX_MEM_MMAP_HOOK_MODE": chosen} if chosen else None) as server:
        process = Path("/proc", str(server.children()["decode-0"]))
        arguments = (process / "cmdline").read_text().split("\0")
        variables = (process / "environ").read_bytes().split(b"\0")
    assert {"--step-timeout=77", "--require-link=rdma", "--transport=ucx"} <= set(arguments)
    modes = [entry.decode() for entry in variables if entry.startswith(b"UCX_MEM_MMAP_HOOK_MODE")]
    assert modes == [f"UCX_MEM_MMAP_HOOK_MODE={chosen or 'none'}"]


def test_each_killed_process_comes_back_at_its_address():
    with serve("--model", QWEN, "--local-prefill-tokens", 0) as server:
        expected = complete(server).json()["choices"][0]["text"]
        addresses = [worker["address"] for worker in status(server)["workers"]]

        def recovered():
            report = status(server)
            if not report or [link["state"] for link in report["links"]] != ["ready"]:
                return None
            children = server.children()
            current = all(children.get(w["id"]) == w["pid"] for w in report["workers"])
            return report if current and report["healthy"] else None

        for name in ("prefill-0", "decode-0", "router"):
            os.kill(server.children()[name], signal.SIGKILL)
            wait_until(lambda: f"{name} ended on signal 9" in server.log(), "notice")  # noqa: B023
            before = wait_until(recovered, f"{name} to restart")["workers"]
            assert [worker["address"] for worker in before] == addresses
            assert complete(server, cache_salt=name).json()["choices"][0]["text"] == expected
            after = status(server)["workers"]
            assert after[-1]["kv_bytes_received"] > before[-1]["kv_bytes_received"]


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_lets_requests_finish(stop):
    with serve("--model", QWEN) as server:
        children = server.children()
        response = complete(
            server, stream=True, max_tokens=4000, ignore_eos=True, return_token_ids=True
        )
        lines = response.iter_lines(chunk_size=None)
        first = next(lines)
        # Frozen, so that the request is certainly unfinished when the signal comes.
        os.kill(children["decode-0"], signal.SIGSTOP)
        os.killpg(server.process.pid, stop)  # As a terminal sends Ctrl-C.
        wait_until(lambda: "router info: draining" in server.log(), "the router to drain")
        os.kill(children["decode-0"], signal.SIGCONT)

        *events, done = [line.removeprefix(b"data: ") for line in [first, *lines] if line]
        assert done == b"[DONE]"
        assert sum(len(json.loads(event)["choices"][0]["token_ids"]) for event in events) == 4000
        assert server.process.wait(30) == 0
        assert not any(map(is_running, children.values()))
        assert "baton warning" not in server.log()


def test_a_second_signal_does_not_wait():
    with serve("--model", QWEN, "--drain-timeout", 3600) as server:
        children = server.children()
        response = complete(server, stream=True, max_tokens=4000, ignore_eos=True)
        os.kill(children["decode-0"], signal.SIGSTOP)
        server.process.terminate()
        wait_until(lambda: "draining" in server.log(), "draining")
        server.process.terminate()
        assert server.process.wait(30) == 0
        assert "second signal: killing" in server.log()
        assert not any(map(is_running, children.values()))
        response.close()


def test_nothing_survives_sigkill():
    with serve("--model", QWEN) as server:
        children = server.children()
        assert len(children) == 3
        server.process.kill()
        wait_until(lambda: not any(map(is_running, children.values())), "the children to die")
