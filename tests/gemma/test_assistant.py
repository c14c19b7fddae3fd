"""The assistant drafts as transformers' does, wherever the target's keys and state came from."""

import pytest

from e2e.test_reference import on_cpu, read_cases
from gemma.support import COMBINED, MODELS, SPLIT, ask_counting, assistant_of
from harness import FIXTURES, Cluster
from harness.answers import measure, random_prompt
from models.support import plan


def cases_of(name):
    return read_cases(FIXTURES / f"{name}_assistant" / "drafts.jsonl")


@on_cpu
@pytest.mark.parametrize("name", MODELS)
def test_it_drafts_as_it_does_in_transformers(name):
    flags = ("--dtype", "float32", *SPLIT, *assistant_of(name))
    with Cluster(*flags, model=FIXTURES / name) as cluster:
        for case in cases_of(name):
            body = {"prompt": case["prompt_ids"], "max_tokens": len(case["output"])}
            answer, accepted = ask_counting(cluster, **body)
            assert answer.token_ids == case["output"]
            assert accepted == case["accepted"]
            assert min(accepted) > 0


@pytest.mark.parametrize("error", ["with_a_narrower_window", "from_an_earlier_position"])
def test_those_counts_would_show_an_error_of_one_position(error):
    assert any(case[error] != case["accepted"] for name in MODELS for case in cases_of(name))


@pytest.mark.parametrize("name", MODELS)
def test_a_split_server_accepts_the_drafts_that_a_combined_one_does(name):
    model, flags = FIXTURES / name, ("--dtype", "bfloat16", *assistant_of(name))
    bodies = [{"prompt": case["prompt_ids"], "max_tokens": 64} for case in cases_of(name)[1:]]
    # Windows of 24 and 40 then begin in a page's last slot, and in its first.
    bodies += [
        {"prompt": random_prompt(length), "max_tokens": 64, "temperature": 2, "seed": length}
        for length in (87, 88)
    ]
    with Cluster(*COMBINED, *flags, model=model) as combined:
        expected = [ask_counting(combined, **body) for body in bodies]
    assert sum(accepted[0] for _, accepted in expected) >= 20

    with Cluster(*SPLIT, *flags, "--chunk-tokens", 50, model=model) as cluster:
        with measure(cluster) as traffic:
            assert [ask_counting(cluster, **body) for body in bodies] == expected
        assert traffic.decode["prompt_tokens_computed"] == 0
        assert [ask_counting(cluster, **body) for body in bodies] == expected  # From the cache.


def test_neither_it_nor_a_shared_layer_owns_a_region():
    report = plan(FIXTURES / "gemma4_dense", *assistant_of("gemma4_dense")[:2])
    owned = sorted((region["owner"], region["layer"]) for region in report["regions"])
    assert owned == [("target", layer) for layer in range(4)]
