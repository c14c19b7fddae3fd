"""The three programs give transformers' answers (see tests/reference)."""

import json

import pytest

from harness import DEVICE, FIXTURES, Cluster
from harness.answers import ask_at_once, measure, pages
from harness.recorded import TOLERANCE, compare, read_cases

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

on_cpu = pytest.mark.skipif(DEVICE != "cpu", reason="float32 is the CPU's")


def check(model, dtype, cases, tolerance):
    """Returns the share of the tokens that came before any near-tie."""
    steps = len(cases[0]["top_ids"])
    bodies = [
        {
            "prompt": case.get("prompt", case["prompt_ids"]),
            "max_tokens": steps,
            "cache_salt": str(i),
        }
        for i, case in enumerate(cases)
    ]
    with (
        Cluster("--dtype", dtype, "--local-prefill-tokens", 0, model=model) as cluster,
        measure(cluster) as traffic,
    ):
        answers = ask_at_once(cluster, bodies)
    traffic.assert_handed_off(sum(pages(len(case["prompt_ids"])) for case in cases))
    assert traffic.prefill["prompt_tokens_computed"] == sum(len(c["prompt_ids"]) for c in cases)
    agreed = [compare(a, case, tolerance) for a, case in zip(answers, cases, strict=True)]
    return sum(agreed) / (steps * len(cases))


@on_cpu
@pytest.mark.parametrize("name", ["llama", "qwen2", "qwen3"])
def test_tiny_checkpoint_in_float32(name):
    cases = read_cases(FIXTURES / name / "expected.jsonl")
    assert check(FIXTURES / name, "float32", cases, TOLERANCE) > 0.9


@pytest.mark.parametrize("name", [pytest.param("llama", marks=on_cpu), "qwen2", "qwen3"])
def test_tiny_checkpoint_in_bfloat16(name):
    cases = read_cases(FIXTURES / name / "expected.jsonl")
    # Two roundings of one model each stray from it; the yardstick is transformers' own.
    tolerance = 2 * max(case["bfloat16_error"] for case in cases)
    assert check(FIXTURES / name, "bfloat16", cases, tolerance) > 0.5


@pytest.fixture(scope="module")
def real_model():
    hub = pytest.importorskip("huggingface_hub")
    try:
        return hub.snapshot_download(REAL_MODEL, allow_patterns=["*.json", "model.safetensors"])
    except OSError as error:
        pytest.skip(f"{REAL_MODEL} did not download: {error}")


@on_cpu
@pytest.mark.timeout(600)
def test_real_model_in_float32(real_model):
    cases = read_cases(FIXTURES / "smollm2-135m-instruct.jsonl")
    assert len(cases) == 20
    assert check(real_model, "float32", cases, TOLERANCE) > 0.9


@on_cpu
@pytest.mark.timeout(600)
def test_real_model_with_a_schema(real_model):
    def ask_for(**properties):
        schema = {"type": "object", "properties": properties, "required": list(properties)}
        body = {"messages": [{"role": "user", "content": "Invent a person, in JSON."}]}
        body["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}
        return cluster.post("/v1/chat/completions", body | {"temperature": 0}).json()

    with Cluster("--local-prefill-tokens", 0, model=real_model, patience=300) as cluster:
        reply = ask_for(name={"type": "string"}, age={"type": "integer", "maximum": 120})
        person = json.loads(reply["choices"][0]["message"]["content"])
        assert list(person) == ["name", "age"]
        assert person["name"].istitle()
        assert 0 < person["age"] <= 120
        # Each mask has to try nearly every token, in ever more ways, so no machine keeps up.
        reply = ask_for(life={"type": "string", "pattern": r"(.|\n|..|...){900}"})
        assert "too slow to enforce" in reply["error"]["message"]
