"""Each architecture in bfloat16 with each --kv-dtype: its error, its pages, and rule 3."""

import json
import statistics
from dataclasses import dataclass

import pytest

from e2e.test_reference import read_cases
from harness import DEVICE, FIXTURES, Cluster
from harness.answers import Answer, ask, ask_at_once, measure, pages, random_prompt
from models.support import COMBINED, SPLIT, plan
from reference.cases import error_of

# A token's bytes, worked out from each config: values of two bytes, or of one or half of one
# beside their scales.
TOKEN_BYTES = {
    ("qwen3_moe", "auto"): 3 * 2 * 64 * 2,
    ("qwen3_moe", "fp8"): 3 * 2 * (64 + 4),
    ("deepseek_v3", "auto"): 3 * (40 + 16) * 2,
    ("deepseek_v3", "fp8"): 3 * (48 + 16 + 16 * 2),
    ("deepseek_v32", "auto"): 3 * (40 + 16) * 2 + 3 * 32 * 2,
    ("deepseek_v32", "fp8"): 3 * (48 + 16 + 16 * 2) + 3 * (32 + 4),
    ("glm_moe_dsa", "auto"): 4 * (40 + 16) * 2 + 2 * 32 * 2,
    ("glm_moe_dsa", "fp8"): 4 * (48 + 16 + 16 * 2) + 2 * (32 + 4),
    ("minimax_m3_vl", "auto"): 5 * 4 * 64 * 2 + 3 * 64 * 2,
    ("minimax_m3_vl", "fp8"): 5 * 4 * (64 + 4) + 3 * (64 + 4),
    ("minimax_m3_vl", "nvfp4"): 3 * 4 * (32 + 4 + 4) + 2 * 4 * (64 + 4) + 3 * (64 + 4),
}
# The CPU's ops treat a region alike in every model, so there one model stands for each format.
GPU_ONLY = [("qwen3_moe", "fp8"), ("deepseek_v3", "fp8"), ("glm_moe_dsa", "fp8")]
VARIANTS = [variant for variant in TOKEN_BYTES if DEVICE == "cuda" or variant not in GPU_ONLY]
LENGTHS = [1, 16, 47, 130, 210, 370]
SAMPLINGS = [{"temperature": 1.2, "seed": 7, "top_p": 0.9}, {"temperature": 0}]
BODIES = [
    {"prompt": random_prompt(length), "max_tokens": 40, **SAMPLINGS[i % 2]}
    for i, length in enumerate(LENGTHS)
]


@dataclass
class Served:
    name: str
    kv_dtype: str
    split: Cluster
    combined: Cluster  # With other chunks and pages.
    reference: list[Answer]  # Each of BODIES alone on `combined`, cold.


@pytest.fixture(scope="module", params=VARIANTS, ids="-".join)
def served(request):
    name, kv_dtype = request.param
    flags = ("--dtype", "bfloat16", "--kv-dtype", kv_dtype)
    with (
        Cluster(*flags, *SPLIT, "--chunk-tokens", 37, model=FIXTURES / name) as split,
        Cluster(*flags, *COMBINED, "--page-size", 48, model=FIXTURES / name) as combined,
    ):
        yield Served(name, kv_dtype, split, combined, [ask(combined, **body) for body in BODIES])


def salted(salt):
    return [body | {"cache_salt": salt} for body in BODIES]


def test_error_is_within_twice_that_of_transformers(served):
    """The yardstick is transformers in bfloat16, with its cache rounded to the same format."""
    folder, errors = FIXTURES / served.name, []
    for case in read_cases(folder / "expected.jsonl"):
        output = [ids[0] for ids in case["top_ids"]]
        for step in range(len(output)):
            answer = ask(served.split, case["prompt_ids"] + output[:step], max_tokens=1)
            errors.append(error_of(case, step, answer.token_ids[0], answer.logprobs[0]))
    ours = statistics.mean(errors)
    theirs = json.loads((folder / "errors.json").read_text())[served.kv_dtype]
    print(f"{served.name} {served.kv_dtype} {DEVICE}: mean error {ours:.4f}; transformers {theirs}")
    assert ours <= 2 * theirs


def test_split_equals_combined_and_moves_every_region(served):
    with measure(served.split) as traffic:
        assert [ask(served.split, **body) for body in salted("alone")] == served.reference
    traffic.assert_handed_off(sum(map(pages, LENGTHS)))
    page_bytes = 16 * TOKEN_BYTES[served.name, served.kv_dtype]
    assert [worker["page_bytes"] for worker in served.split.workers()] == [page_bytes] * 2
    assert plan(FIXTURES / served.name, "--kv-dtype", served.kv_dtype)["page_bytes"] == page_bytes


def test_batched_equals_alone(served):
    for cluster in (served.split, served.combined):
        assert ask_at_once(cluster, salted("together")) == served.reference


def test_cached_and_evicted_equal_cold(served):
    body, expected = BODIES[-1] | {"cache_salt": "twice"}, served.reference[-1]
    cold, warm = (ask(served.split, **body) for _ in range(2))
    for seed in range(5):
        ask(served.split, random_prompt(260, seed), max_tokens=2)
    evicted = ask(served.split, **body)
    assert cold == warm == evicted == expected
    assert [answer.cached_tokens for answer in (cold, warm, evicted)] == [0, 368, 0]


def test_tokens_read_as_a_prompt_equal_those_generated(served):
    body, expected = BODIES[3], served.reference[3]
    assert body["temperature"] == 0
    longer = body["prompt"] + expected.token_ids[:30]
    answer = ask(served.split, longer, max_tokens=10, cache_salt="turns")
    assert (answer.token_ids, answer.logprobs) == (expected.token_ids[30:], expected.logprobs[30:])
