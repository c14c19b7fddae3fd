"""`baton plan --rate`."""

import json

import pytest

from harness import DEVICE, FIXTURES, Cluster, free_port
from scale.support import refusal, report, started

QWEN3_8B = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 151936,
    "hidden_size": 4096,
    "intermediate_size": 12288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40960,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-6,
    "tie_word_embeddings": False,
}
# A prompt of 1,000 tokens takes a second, and a step 10 ms and 1 ms for each request.
COSTS = {
    "step_seconds": [[1, 0.011], [100, 0.11], [1000, 1]],
    "seconds_per_key_read": 0,
    "seconds_per_row_and_key": 0,
    "pool_tokens": 1_000_000,
}


def load(rate=20, input_tokens=8192, output_tokens=256, ttft=1, itl=0.02):
    lengths = ("--input-tokens", input_tokens, "--output-tokens", output_tokens)
    return ("--rate", rate, *lengths, "--ttft", ttft, "--itl", itl)


@pytest.fixture
def plan(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_8B))
    return ("plan", "--model", tmp_path)


def text(*arguments):
    with started(*arguments) as run:
        return run.finish()


def test_the_measured_model_gets_counts_and_the_old_output_stays(plan):
    with_load = report(*plan, *load())
    workers = with_load.pop("workers")
    assert with_load == report(*plan, "--gpu-memory", 140, "--prompt-tokens", 8192)
    assert (workers["prefill"], workers["decode"]) == (6, 3)
    assert workers["combined"] > 9 and not workers["combined_is_better"]
    assert not workers["extrapolated"] and "H200" in workers["costs"]
    # docs/performance.md has 107 ms.
    short = report(*plan, *load(input_tokens=4096))["workers"]
    assert short["prompt_seconds"] == pytest.approx(0.107, rel=0.02)


@pytest.mark.parametrize(
    "variables",
    [
        {"BATON_TTFT": 5, "BATON_ITL": 0.03},
        {"BATON_RATE": 5},
        {"BATON_RATE": "1,2,inf", "BATON_INPUT_TOKENS": "64-512", "BATON_OUTPUT_TOKENS": "8-16"},
        {f"BATON_{name}": 10**6 for name in ("RATE", "INPUT_TOKENS", "OUTPUT_TOKENS")}
        | {"BATON_TTFT": 5, "BATON_ITL": 0.03},
    ],
)
def test_the_variables_of_other_commands_change_nothing(plan, variables):
    variables = variables | {"BATON_ROUTER": f"127.0.0.1:{free_port()}"}
    for flags in ((), load()):
        assert report(*plan, *flags, env=variables) == report(*plan, *flags)


def test_variables_complete_a_load(plan):
    rest = load()[2:]
    assert report(*plan, *rest, env={"BATON_RATE": 20}) == report(*plan, *load())
    assert "BATON_RATE is '1,2'" in refusal(1, *plan, *rest, env={"BATON_RATE": "1,2"})


def test_a_smaller_cache_or_batch_needs_more_decode_workers(plan):
    roomy = report(*plan, *load())["workers"]
    for flags, limit in ((("--gpu-memory", 30), "cache"), (("--max-running", 8), "seats")):
        workers = report(*plan, *load(), *flags)["workers"]
        assert workers["decode"] > roomy["decode"] and workers["decode_limit"] == limit
        assert workers["prefill"] == roomy["prefill"]


def test_it_says_when_combined_workers_would_do_better(plan):
    assert "BETTER: 1 would do in place of 2" in text(*plan, *load(5, 1024, 128))
    assert "BETTER" not in text(*plan, *load())


def test_another_model_is_labelled_as_extrapolated(plan, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(QWEN3_8B | {"num_hidden_layers": 72}))
    assert "EXTRAPOLATED" in text(*plan, *load())
    workers = report(*plan, *load(ttft=2))["workers"]
    assert workers["extrapolated"] and workers["prefill"] >= 10


def test_costs_can_be_given(plan, tmp_path):
    path = tmp_path / "costs.json"
    path.write_text("\ufeff" + json.dumps(COSTS, indent=1), newline="\r\n")
    flags = (*plan, "--device", "cuda", "--costs", path)
    workers = report(*flags, *load(8.5, 1000, 201, ttft=60, itl=0.1))["workers"]
    # 8.5 s of prompts and 1.7 s of tokens come each second.
    assert workers["prompt_seconds"] == pytest.approx(1)
    assert (workers["prefill"], workers["decode"]) == (10, 2)
    assert report(*flags, *load(8.5, 1000, 201, ttft=60, itl=0.05))["workers"]["decode"] == 3
    for change, named in (
        ({"step_seconds": [[1, 0.01]]}, "step_seconds"),
        ({"step_seconds": [[1, 0.02], [8, 0.01]]}, "step_seconds"),
        ({"seconds_per_key_read": "fast"}, "seconds_per_key_read"),
        ({"pool_tokens": 0}, "pool_tokens"),
    ):
        path.write_text(json.dumps(COSTS | change))
        line = refusal(1, *flags, *load())
        assert named in line and str(path) in line


def test_costs_can_be_measured_and_saved(tmp_path):
    path = tmp_path / "costs.json"
    shape = ("--device", DEVICE, "--max-context", 512, "--max-running", 8)
    plan = ("plan", "--model", FIXTURES / "qwen3", *shape)
    easy = load(0.001, 100, 20, ttft=3600, itl=3600)
    with Cluster(*shape[2:], "--kv-pages", 300, "--threads", 1) as server:
        router = ("--measure", "--router", server.grpc_address)
        measured = report(*plan, *easy, *router, "--save-costs", path)["workers"]
        assert server.worker("prefill")["prompt_tokens_computed"] > 3 * 448
        other = ("plan", "--model", FIXTURES / "llama", *shape)
        assert "not the one planned for" in refusal(1, *other, *easy, *router)
    assert measured["costs"].startswith("measured for") and not measured["extrapolated"]
    assert measured["pool_tokens"] == 300 * 16 and measured["prompt_seconds"] > 0
    again = report(*plan, *easy, "--costs", path)["workers"]
    assert again == measured | {"costs": f"{path}: {measured['costs']}"}


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        (("--rate", 5, "--ttft", 1), "also give --input-tokens --output-tokens --itl"),
        (("--costs", "/no/such.json"), "also give --rate"),
        (load(rate="nan"), "--rate must be"),
        (load(rate=0), "--rate must be"),
        (load(output_tokens=1.5), "--output-tokens must be"),
        (load(ttft=0.1), "no number of workers meets --ttft 0.1"),
        (load(itl=0.001), "no number of workers meets --itl 0.001"),
        (load(rate=1e6), "more than 4096 prefill workers"),
        (load(input_tokens=50000), "the context is 40960"),
        ((*load(), "--gpu-memory", 8), "no room for a cache"),
        ((*load(), "--device", "cpu"), "--measure"),
        ((*load(), "--device", "cuda", "--costs", "/no/such.json"), "/no/such.json"),
        ((*load(), "--save-costs", "/no/such.json"), "--save-costs needs"),
    ],
)
def test_what_cannot_be_planned_is_explained(plan, flags, named):
    assert named in refusal(1, *plan, *flags)


def test_an_unreachable_router_is_named(plan):
    address = f"127.0.0.1:{free_port()}"
    line = refusal(1, *plan, *load(), "--device", "cuda", "--measure", "--router", address)
    assert f"no router answers at {address}" in line
