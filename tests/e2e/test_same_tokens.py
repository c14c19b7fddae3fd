"""Rule 3: a request's tokens and logprobs do not depend on how it was served."""

import pytest

from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure, pages, random_prompt

SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1.5, "seed": 7},
    {"temperature": 2.0, "seed": 8, "top_k": 20, "top_p": 0.9, "min_p": 0.01},
    {"temperature": 1.2, "seed": 9, "repetition_penalty": 1.3, "presence_penalty": 0.5},
    {"temperature": 0, "frequency_penalty": 1.0, "min_tokens": 30, "stop_token_ids": [32]},
]
LENGTHS = [1, 5, 16, 31, 48, 70, 129, 255, 300, 600]
BODIES = [
    {"prompt": random_prompt(length), "max_tokens": 40, **SAMPLINGS[i % len(SAMPLINGS)]}
    for i, length in enumerate(LENGTHS)
]
SPLIT = ("--local-prefill-tokens", 0, "--kv-pages", 400)


@pytest.fixture(scope="module", params=["float32", "bfloat16"] if DEVICE == "cpu" else ["bfloat16"])
def dtype(request):
    return ("--dtype", request.param)


@pytest.fixture(scope="module")
def reference(dtype):
    """Each request alone, on a combined worker with a cold cache."""
    with Cluster(*dtype, "--prefill", 0, "--kv-pages", 400) as cluster, measure(cluster) as traffic:
        answers = [ask(cluster, **body) for body in BODIES]
    assert traffic.decode["prompt_tokens_computed"] == sum(LENGTHS)
    assert traffic.decode["local_fallbacks"] == 0
    return answers


@pytest.fixture(scope="module")
def split(dtype):
    with Cluster(*dtype, *SPLIT) as cluster:
        yield cluster


def salted(salt):
    return [body | {"cache_salt": salt} for body in BODIES]


def test_split_equals_combined(split, reference):
    with measure(split) as traffic:
        assert [ask(split, **body) for body in salted("alone")] == reference
    traffic.assert_handed_off(sum(map(pages, LENGTHS)))
    assert traffic.prefill["prompt_tokens_computed"] == sum(LENGTHS)


def test_batched_equals_alone(split, reference):
    with measure(split) as traffic:
        assert ask_at_once(split, salted("a") + salted("b") + salted("c")) == 3 * reference
    traffic.assert_handed_off(3 * sum(map(pages, LENGTHS)))


def test_cached_equals_cold(split, reference):
    cold = ask_at_once(split, salted("twice"))
    with measure(split) as traffic:
        warm = ask_at_once(split, salted("twice"))
    assert cold == warm == reference
    assert [answer.cached_tokens for answer in cold] == [0] * len(LENGTHS)
    hits = [(length - 1) // 16 * 16 for length in LENGTHS]
    assert [answer.cached_tokens for answer in warm] == hits
    assert traffic.prefill["prompt_tokens_computed"] == sum(LENGTHS) - sum(hits)
    traffic.assert_handed_off(sum(length % 16 != 0 for length in LENGTHS))


def test_pages_written_by_decode_equal_those_of_prefill(split, reference):
    """A later turn reuses generated pages on decode; prefill computes them as a prompt."""
    body, expected = BODIES[5] | {"cache_salt": "turns"}, reference[5]
    assert body["temperature"] == 0
    ask(split, **body)
    longer = body["prompt"] + expected.token_ids[:30]
    with measure(split) as traffic:
        answer = ask(split, **body | {"prompt": longer, "max_tokens": 10})
    assert (answer.token_ids, answer.logprobs) == (expected.token_ids[30:], expected.logprobs[30:])
    traffic.assert_handed_off(1)


@pytest.mark.parametrize(("chunk", "page_size"), [(1, 16), (7, 16), (64, 48), (1000, 256)])
def test_any_chunk_and_page_size(dtype, reference, chunk, page_size):
    flags = ("--chunk-tokens", chunk, "--page-size", page_size)
    with Cluster(*dtype, *SPLIT, *flags) as cluster, measure(cluster) as traffic:
        assert ask_at_once(cluster, BODIES) == reference
    traffic.assert_handed_off(sum(pages(length, page_size) for length in LENGTHS))


def test_prompts_batched_with_decoding_on_one_worker(dtype, reference):
    with Cluster(*dtype, "--prefill", 0, "--chunk-tokens", 33, "--kv-pages", 400) as cluster:
        assert ask_at_once(cluster, salted("a") + salted("b")) == 2 * reference


def test_preempted_equals_not(dtype):
    # Each fits the pool of 40 pages; any two at full length do not.
    bodies = [
        {"prompt": random_prompt(20, i), "max_tokens": 500, **SAMPLINGS[i % 4]} for i in range(8)
    ]
    with Cluster(*dtype, "--local-prefill-tokens", 0, "--kv-pages", 40) as cluster:
        with measure(cluster) as traffic:
            alone = [ask(cluster, **body, cache_salt="alone") for body in bodies]
        assert traffic.decode["preemptions"] == 0
        with measure(cluster) as traffic:
            assert ask_at_once(cluster, bodies) == alone
    assert traffic.decode["preemptions"] > 0
    traffic.assert_handed_off(2 * len(bodies))


def test_several_workers_of_each_role(dtype, reference):
    with Cluster(*dtype, *SPLIT, "--prefill", 2, "--decode", 2) as cluster:
        with measure(cluster) as traffic:
            assert ask_at_once(cluster, salted("a") + salted("b")) == 2 * reference
        traffic.assert_handed_off(2 * sum(map(pages, LENGTHS)))
        assert all(worker["tokens_generated"] > 0 for worker in cluster.workers())


def test_short_prompts_stay_on_decode(dtype, reference):
    flags = ("--local-prefill-tokens", 48, "--kv-pages", 400)
    with Cluster(*dtype, *flags) as cluster, measure(cluster) as traffic:
        assert ask_at_once(cluster, BODIES) == reference
    assert traffic.decode["prompt_tokens_computed"] == sum(n for n in LENGTHS if n < 48)
    assert traffic.prefill["prompt_tokens_computed"] == sum(n for n in LENGTHS if n >= 48)
    assert traffic.decode["local_fallbacks"] == 0


def test_seeds_matter(split, reference):
    assert ask(split, **BODIES[1] | {"seed": 1234}).token_ids != reference[1].token_ids
    unseeded = BODIES[1] | {"seed": None}
    assert ask(split, **unseeded).token_ids != ask(split, **unseeded).token_ids
