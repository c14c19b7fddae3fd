"""In bfloat16 with each --kv-dtype: the error, and the same bits however a request is served."""

import json
import statistics
from dataclasses import dataclass

import pytest

from e2e.test_reference import read_cases
from gemma.support import COMBINED, DENSE, MOE, SPLIT, assistant_of
from harness import DEVICE, FIXTURES, Cluster
from harness.answers import Answer, ask, ask_at_once, measure, random_prompt
from models.test_handing_off import random_eagle3
from reference.cases import error_of

VARIANTS = [(DENSE, "auto"), (MOE, "fp8")]
if DEVICE == "cuda":
    VARIANTS += [(DENSE, "fp8"), (MOE, "auto")]
SAMPLINGS = [{"temperature": 1.2, "seed": 7, "top_p": 0.9}, {"temperature": 0}]
BODIES = [
    {"prompt": random_prompt(length), "max_tokens": 50, **SAMPLINGS[i % 2]}
    for i, length in enumerate([1, 16, 41, 130, 245])
]


@dataclass
class Served:
    name: str
    kv_dtype: str
    flags: tuple[object, ...]
    combined: Cluster
    reference: list[Answer]  # Each of BODIES alone, cold.


@pytest.fixture(scope="module", params=VARIANTS, ids="-".join)
def served(request):
    name, kv_dtype = request.param
    flags = ("--dtype", "bfloat16", "--kv-dtype", kv_dtype)
    with Cluster(*flags, *COMBINED, "--page-size", 48, model=FIXTURES / name) as combined:
        yield Served(name, kv_dtype, flags, combined, [ask(combined, **body) for body in BODIES])


def test_error_is_within_twice_that_of_transformers(served):
    """The yardstick is transformers in bfloat16, with its cache rounded to the same format."""
    folder, errors = FIXTURES / served.name, []
    for case in read_cases(folder / "expected.jsonl"):
        output = [ids[0] for ids in case["top_ids"]]
        for step in range(len(output)):
            answer = ask(served.combined, case["prompt_ids"] + output[:step], max_tokens=1)
            errors.append(error_of(case, step, answer.token_ids[0], answer.logprobs[0]))
    ours = statistics.mean(errors)
    theirs = json.loads((folder / "errors.json").read_text())[served.kv_dtype]
    print(f"{served.name} {served.kv_dtype} {DEVICE}: mean error {ours:.4f}; transformers {theirs}")
    assert ours <= 2 * theirs


def test_tokens_read_as_a_prompt_equal_those_generated(served):
    body, expected = BODIES[3], served.reference[3]
    longer = body["prompt"] + expected.token_ids[:45]
    answer = ask(served.combined, longer, max_tokens=5, cache_salt="turns")
    assert (answer.token_ids, answer.logprobs) == (expected.token_ids[45:], expected.logprobs[45:])


@pytest.mark.parametrize("drafter", ["none", "assistant", "other"])
def test_split_batched_and_cached_equal_alone(served, tmp_path, drafter):
    draft = assistant_of(served.name) if drafter == "assistant" else ()
    if drafter == "other":
        other = "ngram" if served.name == MOE else random_eagle3(tmp_path, vocabulary=272)
        draft = ("--draft", other, "--draft-budget", "fixed")
    flags = (*served.flags, *SPLIT, *draft, "--chunk-tokens", 37)
    with Cluster(*flags, model=FIXTURES / served.name) as cluster, measure(cluster) as traffic:
        assert ask_at_once(cluster, BODIES) == served.reference
        body = BODIES[-1] | {"cache_salt": "twice"}
        cold, warm = (ask(cluster, **body) for _ in range(2))
    assert cold == warm == served.reference[-1]
    assert (cold.cached_tokens, warm.cached_tokens) == (0, 240)
    assert traffic.decode["kv_bytes_received"] > 0 == traffic.decode["local_fallbacks"]
    assert (traffic.decode["drafts_proposed"] > 0) == (drafter != "none")
