"""A prompt's logprobs are those that its tokens would have had as output, however it is run."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.answers import ask, measure, random_prompt
from speculation.language import text
from speculation.support import COMBINED, EAGLE3, speculating

START = text(5)


@pytest.fixture(scope="module")
def generated(plain):
    return ask(plain, START, temperature=1.5, seed=1, max_tokens=300)


def check_echo(server, generated, length=290):
    """Echoes the start of that output as a prompt, and goes on with the rest."""
    prompt = START + generated.token_ids[:length]
    echoed = ask(server, prompt, echo=True, temperature=1.5, seed=1, max_tokens=300 - length)
    assert echoed.logprobs[0] is echoed.top_logprobs[0] is None
    assert echoed.logprobs[len(START) :] == generated.logprobs
    assert echoed.top_logprobs[len(START) :] == generated.top_logprobs
    assert echoed.cached_tokens == 0


def test_on_a_worker_that_has_it_cached(plain, generated):
    check_echo(plain, generated)


@pytest.mark.parametrize("drafter", ["mtp", "ngram"])
def test_across_the_hand_off(servers, generated, drafter):
    with measure(servers(drafter)) as traffic:
        for _ in range(2):
            check_echo(servers(drafter), generated)
    assert traffic.decode["prompt_tokens_computed"] == traffic.decode["local_fallbacks"] == 0


def test_in_small_chunks_beside_requests_that_draft_and_preempt(generated):
    server = speculating(EAGLE3, *COMBINED, "--chunk-tokens", 7, pages=30)
    with server, ThreadPoolExecutor(12) as pool:
        jobs = []
        for i in range(6):
            jobs.append(pool.submit(ask, server, random_prompt(8, i), max_tokens=250))
            jobs.append(pool.submit(check_echo, server, generated, 280 + i))
        for job in jobs:
            job.result()
        server.wait_clean()


def test_with_no_output(plain):
    reply = plain.complete("the é", echo=True, logprobs=0, max_tokens=0)
    (choice,) = reply["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("the é", "length")
    assert choice["logprobs"]["tokens"] == [*"the ", "bytes:\\xc3", "bytes:\\xa9"]
    assert choice["logprobs"]["text_offset"] == [0, 1, 2, 3, 4, 4]
    assert reply["usage"]["completion_tokens"] == 0
