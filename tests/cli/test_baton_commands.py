"""`baton status`, `chat` and `plan`."""

import json
import os
import pty
import re
import shutil
import subprocess

import pytest
from commands import BATON, baton, failure

from harness import FIXTURES, free_port

SAMPLING = {"temperature": 2, "seed": 2**63 - 1, "max_tokens": 200}
SAMPLING_FLAGS = [f"--{key.replace('_', '-')}={value}" for key, value in SAMPLING.items()]


def answer(cluster, *turns, **fields):
    """What HTTP says to the same conversation."""
    messages = [{"role": role, "content": content} for role, content in turns]
    reply = cluster.post("/v1/chat/completions", {"messages": messages, **SAMPLING, **fields})
    return reply.json()["choices"][0]["message"]["content"]


def shown(text):
    return re.sub("[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda m: f"\\x{ord(m[0]):02x}", text) + "\n"


def test_status_json_has_the_documented_fields(cluster):
    cluster.complete("A prompt of more than one page, for status.", max_tokens=2)
    cluster.wait_clean()
    report = cluster.status()
    assert (report["healthy"], report["model"], report["warnings"]) == (True, cluster.model, [])
    (link,) = report["links"]
    assert link.pop("kind") in ("shared_memory", "cuda_ipc", "tcp")
    assert type(link.pop("staged")) is bool
    assert link == {
        "prefill_id": "prefill-0",
        "decode_id": "decode-0",
        "state": "ready",
        "problem": "",
    }
    prefill, decode = report["workers"]
    numbers = ["pid", "requests", "pages_total", "pages_pinned", "prompt_tokens_computed"]
    numbers += ["kv_bytes_sent", "kv_bytes_received", "local_fallbacks"]
    numbers += ["drafts_proposed", "drafts_accepted", "checksum_mismatches", "non_finite_logits"]
    for worker, role in ((prefill, "prefill"), (decode, "decode")):
        assert (worker["id"], worker["role"], worker["state"]) == (f"{role}-0", role, "ready")
        assert all(type(worker[name]) is int for name in numbers)
    assert prefill["kv_bytes_sent"] == decode["kv_bytes_received"] > 0
    assert prefill["local_fallbacks_by_cause"] == {}
    causes = ["no_link", "prefill", "timeout", "transport", "checksum"]
    assert decode["local_fallbacks_by_cause"] == dict.fromkeys(causes, 0)


def test_status_table_has_a_row_for_each_worker(cluster):
    lines = baton("status", "--router", cluster.grpc_address).stdout.splitlines()
    kind = cluster.status()["links"][0]["kind"]
    assert lines[0].startswith(f"{cluster.model}: healthy, 1 of 1 links ready over {kind}")
    assert [line.split()[:3] for line in lines[3:]] == [
        [worker["id"], "ready", str(worker["pid"])] for worker in cluster.workers()
    ]


@pytest.mark.parametrize(
    "command", [["status"], ["status", "--json"], ["doctor"], ["chat", "hello"]]
)
def test_an_unreachable_router_is_one_line(command):
    address = f"127.0.0.1:{free_port()}"
    (line,) = failure(*command, "--router", address).splitlines()
    assert f"no router answers at {address}" in line


def test_the_http_port_is_not_taken_for_a_router(cluster):
    (line,) = failure("status", "--router", f"127.0.0.1:{cluster.http_port}").splitlines()
    assert "gRPC address" in line


def test_chat_takes_an_argument_or_a_pipe(cluster):
    chat = ["chat", "--router", cluster.grpc_address, "--system", "Be brief.", *SAMPLING_FLAGS]
    expected = shown(answer(cluster, ("system", "Be brief."), ("user", "猫?\nWhy?")))
    assert baton(*chat, "猫?\nWhy?").stdout == expected
    assert baton(*chat, stdin="\ufeff猫?\nWhy?\r\n".encode()).stdout == expected


def test_chat_escapes_control_characters(cluster):
    seed = next(s for s in range(500) if "\x1b" in answer(cluster, ("user", "Hi"), seed=s))
    output = baton("chat", "--router", cluster.grpc_address, *SAMPLING_FLAGS, "--seed", seed, "Hi")
    assert output.stdout == shown(answer(cluster, ("user", "Hi"), seed=seed))
    assert "\x1b" not in output.stdout


def test_chat_on_a_terminal_remembers_and_survives_a_refusal(cluster):
    first = answer(cluster, ("user", "One"))
    second = answer(cluster, ("user", "One"), ("assistant", first), ("user", "Two"))
    assert second != answer(cluster, ("user", "Two"))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"One\n\n\xff\nTwo\n\x04")
    command = [BATON, "chat", "--router", cluster.grpc_address, *SAMPLING_FLAGS]
    result = subprocess.run(command, stdin=terminal, capture_output=True, timeout=60, check=True)
    os.close(keyboard)
    os.close(terminal)
    assert result.stdout.decode() == shown(first) + shown(second)
    assert b"not UTF-8" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "no prompt"),
        (["--seed=-1", "Hi"], "--seed"),
        (["--chat-template-kwargs", "{", "Hi"], "JSON"),
        (["x" * 5000], "context"),
    ],
    ids=["empty", "seed", "kwargs", "long"],
)
def test_chat_says_what_is_wrong(cluster, arguments, cause):
    assert cause in failure("chat", "--router", cluster.grpc_address, *arguments)


@pytest.mark.parametrize(("device", "element_bytes"), [("cpu", 4), ("cuda", 2)])
def test_plan_needs_only_the_config(tmp_path, device, element_bytes):
    shutil.copy(FIXTURES / "qwen3" / "config.json", tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    size = 2 * config["num_key_value_heads"] * config["head_dim"] * element_bytes
    layers = config["num_hidden_layers"]
    flags = ["--model", tmp_path, "--device", device, "--max-context", 136, "--prefill", 3]

    plan = json.loads(baton("plan", *flags, "--json").stdout)
    assert plan["regions"] == [
        {"kind": "kv", "owner": "target", "layer": layer, "bytes_per_token": size}
        for layer in range(layers)
    ]
    assert (plan["slots_per_request"], plan["pages_per_request"]) == (137, 9)
    assert re.search(rf"target +kv +0-{layers - 1} .* {size}\n", baton("plan", *flags).stdout)


def test_plan_agrees_with_a_running_worker(cluster):
    worker = cluster.worker("decode")
    device = "cuda" if worker["device"].startswith("cuda") else "cpu"
    plan = json.loads(baton("plan", "--model", cluster.model, "--device", device, "--json").stdout)
    assert plan["page_bytes"] == worker["page_bytes"]
