"""Speculation changes no token and no bit of a logprob."""

import pytest

from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure, pages, random_prompt
from speculation.language import text
from speculation.support import COMBINED, DRAFTERS, DRAFTS, SPLIT, TARGET, counts, speculating

SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 0.8, "seed": 7},
    {"temperature": 1.5, "seed": 8, "top_k": 20, "top_p": 0.9, "min_p": 0.01},
    # A verified row is penalised for the drafts before it, and for no draft that was rejected.
    {"temperature": 0.7, "seed": 9, "repetition_penalty": 1.5, "presence_penalty": 0.5},
    {"temperature": 0, "frequency_penalty": 0.3},
    {"temperature": 0, "min_tokens": 17, "stop_token_ids": list(b" ;")},
]
PROMPTS = [text(n) for n in (1, 2, 13, 16, 31, 48, 14, 17, 33, 40, 64, 150)] + [random_prompt(70)]
BODIES = [
    {"prompt": prompt, "max_tokens": 30 + i, **SAMPLINGS[i % len(SAMPLINGS)]}
    for i, prompt in enumerate(PROMPTS)
] + [{"prompt": text(20, n), "max_tokens": n} for n in range(1, 6)]
PAGES = sum(pages(len(body["prompt"])) for body in BODIES)
# Each fits a pool of 12 pages; any two at full length do not.
LONG_BODIES = [{"prompt": text(20, i), "max_tokens": 110, **SAMPLINGS[i]} for i in range(5)]

each_drafter = pytest.mark.parametrize("drafter", DRAFTERS)
each_roles = pytest.mark.parametrize("roles", [SPLIT, COMBINED], ids=["split", "combined"])


@pytest.fixture(scope="module")
def reference(plain):
    return [ask(plain, **body) for body in BODIES]


def salted(salt):
    return [body | {"cache_salt": salt} for body in BODIES]


@each_drafter
@each_roles
def test_fixed_budget_alone_batched_and_cached(servers, reference, drafter, roles):
    cluster = servers(drafter, roles)
    with measure(cluster) as alone:
        assert [ask(cluster, **body) for body in salted("alone")] == reference
    with measure(cluster) as batched:
        assert ask_at_once(cluster, salted("batched")) == reference
    with measure(cluster) as cached:
        assert ask_at_once(cluster, salted("alone")) == reference
    assert 0 < counts(alone)["accepted"] < counts(alone)["proposed"]
    assert counts(alone) == counts(batched) == counts(cached)
    if roles == SPLIT:
        alone.assert_handed_off(PAGES)


@each_drafter
@each_roles
def test_dynamic_budget(reference, drafter, roles):
    flags = (*roles, "--draft-tokens", 5, "--chunk-tokens", 23)
    with speculating(DRAFTERS[drafter], *flags, budget="dynamic") as cluster:
        with measure(cluster) as traffic:
            assert [ask(cluster, **body) for body in BODIES[:6]] == reference[:6]
            assert ask_at_once(cluster, salted("a") + salted("b")) == 2 * reference
        assert cluster.worker("decode")["speculation"]["dynamic"]
    assert counts(traffic)["proposed"] > 0


@pytest.mark.parametrize(
    ("draft", "flags"),
    [
        ("mtp", ("--draft-tokens", 1, "--chunk-tokens", 1)),
        (DRAFTS / "eagle3", ("--draft-tokens", 8, "--chunk-tokens", 7, "--page-size", 48)),
        (DRAFTS / "eagle3-speculators", ()),
        (DRAFTS / "eagle3.1", ()),
    ],
    ids=["one_draft", "eight_drafts", "speculators", "eagle3.1"],
)
def test_other_widths_chunks_and_layouts(reference, draft, flags):
    with speculating(draft, *SPLIT, *flags) as cluster, measure(cluster) as traffic:
        assert ask_at_once(cluster, BODIES) == reference
    assert counts(traffic)["proposed"] > 0
    assert traffic.decode["local_fallbacks"] == 0


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU runs every test in bfloat16")
def test_bfloat16():
    dtype = ("--dtype", "bfloat16")
    with Cluster(*dtype, *COMBINED, "--kv-pages", 400, model=TARGET) as cluster:
        expected = ask_at_once(cluster, BODIES)
    for draft in ("mtp", DRAFTERS["eagle3"]):
        with speculating(draft, *dtype, *SPLIT) as cluster, measure(cluster) as traffic:
            assert ask_at_once(cluster, BODIES) == expected
        assert counts(traffic)["accepted"] > counts(traffic)["proposed"] / 4


@pytest.fixture(scope="module")
def long_answers(plain):
    return ask_at_once(plain, LONG_BODIES)


@pytest.mark.parametrize(
    ("drafter", "budget"), [("mtp", "fixed"), ("eagle3", "dynamic"), ("ngram", "fixed")]
)
def test_preemption(long_answers, drafter, budget):
    with (
        speculating(DRAFTERS[drafter], *SPLIT, budget=budget, pages=12) as cluster,
        measure(cluster) as traffic,
    ):
        assert ask_at_once(cluster, LONG_BODIES) == long_answers
    assert traffic.decode["preemptions"] > 0
    assert counts(traffic)["proposed"] > 0


def stopped(cluster, stop):
    fields = {"temperature": 0, "max_tokens": 20, "logprobs": 1, "return_token_ids": True}
    reply = cluster.complete(text(60), **fields, **stop)
    assert reply["choices"][0]["finish_reason"] == "stop"
    return reply["choices"], reply["usage"]["completion_tokens"]


@pytest.fixture(scope="module")
def stops(plain):
    """Ways to stop at each token in turn, so most fall inside a run of accepted drafts."""
    output = ask(plain, text(60), max_tokens=12).token_ids
    ways = [{"stop_token_ids": [token]} for token in dict.fromkeys(output)]
    ways += [{"stop": bytes(output[end - 3 : end]).decode()} for end in range(3, len(output))]
    ways += [{"stop_token_ids": list(b" ,;"), "min_tokens": n} for n in range(9)]
    return [(stop, stopped(plain, stop)) for stop in ways]


@each_drafter
def test_stops_at_every_place_in_a_run(servers, stops, drafter):
    cluster = servers(drafter)
    with measure(cluster) as traffic:
        for stop, expected in stops:
            assert stopped(cluster, stop) == expected
    assert counts(traffic)["accepted"] > 0
