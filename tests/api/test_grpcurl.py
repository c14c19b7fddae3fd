"""grpcurl against running Baton, with no .proto files."""

import json
import shutil
import subprocess

import pytest
from scripted_model import ANSWER, CALLS, PREAMBLE, REASONING

from harness import ROOT

GRPCURL = shutil.which("grpcurl") or shutil.which(ROOT / ".deps/grpcurl/bin/grpcurl")
pytestmark = pytest.mark.skipif(not GRPCURL, reason="grpcurl is not installed")


def run(cluster, *arguments, body=None):
    data = [] if body is None else ["-d", json.dumps(body)]
    command = [GRPCURL, "-plaintext", *data, cluster.grpc_address, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def call(cluster, method, **body):
    """The messages that came back. Each is printed with its closing brace on a line of its own."""
    result = run(cluster, f"baton.v1.Inference/{method}", body=body)
    assert result.returncode == 0, result.stderr
    return json.loads("[" + result.stdout.replace("\n}\n{", "},{") + "]")


def joined(parts, field):
    return "".join(part.get(field, "") for part in parts)


def test_reflection(scripted):
    assert {"baton.v1.Admin", "baton.v1.Inference"} <= set(run(scripted, "list").stdout.split())
    assert "logit_bias" in run(scripted, "describe", "baton.v1.GenerateRequest").stdout
    assert call(scripted, "ListModels")[0]["models"][0]["name"] == "org/scripted"


def test_choices_and_bias(scripted):
    parts = call(scripted, "Generate", text="21 C", n=2, temperature=0)
    for choice in (0, 1):
        assert joined([p for p in parts if p.get("choice", 0) == choice], "text") == ANSWER
    assert [part["usage"] for part in parts if "usage" in part] == [
        {"prompt_tokens": 4, "completion_tokens": 8}
    ]
    parts = call(scripted, "Generate", text="21 C", max_tokens=3, logit_bias={ord("Z"): 100})
    assert joined(parts, "text") == "ZZZ"


def test_reasoning_and_tool_calls(scripted):
    chat = {
        "messages": [{"role": "user", "content": "Where?"}],
        "tools_json": [json.dumps({"type": "function", "function": {"name": "weather"}})],
        "separate_reasoning": True,
    }
    parts = call(scripted, "Generate", chat=chat, temperature=0)
    assert (joined(parts, "reasoning"), joined(parts, "text")) == (REASONING, PREAMBLE)
    pieces = [piece for part in parts for piece in part.get("tool_calls", [])]
    calls = [[piece for piece in pieces if piece.get("index", 0) == i] for i in (0, 1)]
    assert [(joined(c, "name"), json.loads(joined(c, "arguments_json"))) for c in calls] == CALLS
    assert parts[-1]["finish_reason"] == "FINISH_REASON_TOOL_CALLS"


def test_tokenize_and_detokenize(scripted):
    (tokens,) = call(scripted, "Tokenize", request={"text": "猫"})
    assert tokens["token_ids"] == list("猫".encode())
    assert call(scripted, "Detokenize", token_ids=tokens["token_ids"]) == [{"text": "猫"}]


def test_a_refusal_has_its_code_and_cause(scripted):
    result = run(scripted, "baton.v1.Inference/Generate", body={"text": "a", "n": 129})
    assert "InvalidArgument" in result.stderr
    assert "n must be between 1 and 128" in result.stderr
