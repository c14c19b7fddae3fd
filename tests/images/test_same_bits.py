"""Rule 3 with images, in bfloat16, with each kind of drafter and with none."""

import json
import statistics
from dataclasses import dataclass

import pytest

from faults.support import router_metric
from faults.test_failover import read
from harness import DEVICE, FIXTURES, Cluster
from harness.answers import Answer, ask, ask_at_once, measure
from harness.fleet import Fleet
from images.support import COMBINED, IMAGE_ID, IMAGES, MODELS, body_of, cases_of
from models.support import plan
from reference.cases import error_of

BFLOAT16 = ("--dtype", "bfloat16")
DRAFTERS = {
    "kimi": ["mtp", IMAGES / "kimi_eagle3"],
    "minimax": ["none"],
    "gemma_dense": [FIXTURES / "gemma4_dense_assistant"],
    "gemma_moe": ["none", FIXTURES / "gemma4_moe_assistant"],
}
SAMPLINGS = [{"temperature": 0}, {"temperature": 1.2, "seed": 7, "top_p": 0.9}]
CONTEXT = 400
# Requests must overlap for a preemption, and be under way for a failover. Every try is checked.
TRIES = 20


def bodies_of(name, **fields):
    cases = list(cases_of(name).values())
    if name == "kimi":  # Only its prompts can begin and end in an image.
        whole_pages = [IMAGE_ID] * 64 + [7] * 16 + [IMAGE_ID] * 64
        cases.append({"prompt": whole_pages, "pictures": ["A", "B"]})
    return [body_of(case, **SAMPLINGS[i % 2], **fields) for i, case in enumerate(cases)]


def long_bodies(name, **fields):
    """Each with pictures, and nearly as long as a pool can hold."""
    return bodies_of(name, max_tokens=CONTEXT - 175, **fields)[1:]


def stream_body(name):
    return long_bodies(name, ignore_eos=True, logprobs=2, return_token_ids=True)[-1]


@dataclass
class Reference:
    """From one worker without a drafter: each request alone, cold and in one chunk."""

    short: list[Answer]
    long: list[Answer]
    stream: tuple
    mean_error: float


def mean_error(cluster, name):
    errors = []
    for case in cases_of(name).values():
        body, output = body_of(case, max_tokens=1), [ids[0] for ids in case["top_ids"]]
        for step in range(len(output)):
            answer = ask(cluster, **body | {"prompt": case["prompt_ids"] + output[:step]})
            errors.append(error_of(case, step, answer.token_ids[0], answer.logprobs[0]))
    return statistics.mean(errors)


@pytest.fixture(scope="module")
def references():
    known = {}

    def reference(name):
        if name not in known:
            with Cluster(*BFLOAT16, *COMBINED, "--page-size", 48, model=IMAGES / name) as cluster:
                short, long = (
                    [
                        ask(cluster, **body, cache_salt=f"{i} {kind}")
                        for i, body in enumerate(bodies)
                    ]
                    for kind, bodies in enumerate((bodies_of(name), long_bodies(name)))
                )
                stream = read(cluster, stream_body(name))
                known[name] = Reference(short, long, stream, mean_error(cluster, name))
        return known[name]

    return reference


@pytest.mark.parametrize("name", MODELS)
def test_error_is_within_twice_that_of_transformers(references, name):
    ours = references(name).mean_error
    theirs = json.loads((IMAGES / name / "errors.json").read_text())["bfloat16"]
    print(f"{name} {DEVICE}: mean error {ours:.4f}; transformers {theirs}")
    assert ours <= 2 * theirs


@pytest.fixture(
    scope="module",
    params=[(name, draft) for name, drafts in DRAFTERS.items() for draft in drafts],
    ids=lambda pair: f"{pair[0]}-{getattr(pair[1], 'name', pair[1])}",
)
def served(request):
    """Chunks end inside the pictures, and the cache of encoded ones is as small as it can be."""
    name, draft = request.param
    flags = (*BFLOAT16, "--draft", draft, "--max-context", CONTEXT, "--chunk-tokens", 27)
    flags += ("--max-running", 8, "--threads", 1, "--image-cache-mib", 0)
    flags += () if draft == "none" else ("--draft-budget", "fixed")
    pages = plan(IMAGES / name, *flags)["pages_per_request"]
    decode = (*flags, "--kv-pages", pages + 4, "--local-prefill-tokens", 0)
    with Fleet(flags, decode, model=IMAGES / name) as fleet:
        fleet.wait_linked()
        yield name, draft, fleet


def test_handed_off_in_chunks_cold_and_cached(served, references):
    name, draft, fleet = served
    with measure(fleet) as traffic:
        for i, (body, expected) in enumerate(
            zip(bodies_of(name), references(name).short, strict=True)
        ):
            cold, warm = (ask(fleet, **body, cache_salt=f"alone {i}") for _ in range(2))
            assert cold == warm == expected
            assert cold.cached_tokens == 0 < warm.cached_tokens
    assert traffic.decode["prompt_tokens_computed"] == 0 < traffic.decode["kv_bytes_received"]
    assert draft == "none" or traffic.decode["drafts_proposed"] > 0


def test_in_a_mixed_batch(served, references):
    name, _, fleet = served
    assert ask_at_once(fleet, bodies_of(name, cache_salt="together")) == references(name).short


def test_preempted(served, references):
    name, _, fleet = served
    for attempt in range(TRIES):
        with measure(fleet) as traffic:
            answers = ask_at_once(fleet, long_bodies(name, cache_salt=f"crowded {attempt}"))
        assert answers == references(name).long
        if traffic.decode["preemptions"] > 0:
            return
    pytest.fail("nothing was preempted")


def test_failed_over(served, references):
    name, _, fleet = served
    for _ in range(TRIES):
        answer = read(fleet, stream_body(name), lambda: fleet.restart("decode-0"))
        assert answer == references(name).stream
        fleet.wait_linked()
        if router_metric(fleet, "baton_router_failovers_total") > 0:
            return
    pytest.fail("nothing failed over")
