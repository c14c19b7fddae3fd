"""A client that hangs up, in any phase, leaves nothing running and nothing pinned."""

import http.client
import itertools
import json
from contextlib import closing

import pytest

from harness import Cluster, wait_until
from harness.answers import ask, measure, random_prompt

PROMPT_TOKENS, MAX_TOKENS = 2000, 1000
salts = itertools.count()


@pytest.fixture(scope="module")
def narrow(slow):
    """One request at a time. Pages are large, so that prefill runs a while before any moves."""
    flags = ("--max-running", 1, "--chunk-tokens", 2, "--page-size", 512, "--kv-pages", 16)
    with Cluster(*flags, "--local-prefill-tokens", 0, "--threads", 1, model=slow) as cluster:
        yield cluster


def send(cluster, streamed, prompt_tokens=PROMPT_TOKENS, max_tokens=MAX_TOKENS):
    body = {"prompt": random_prompt(prompt_tokens), "max_tokens": max_tokens, "stream": streamed}
    body |= {"ignore_eos": True, "cache_salt": str(next(salts))}
    connection = http.client.HTTPConnection("127.0.0.1", cluster.http_port)
    connection.request("POST", "/v1/completions", json.dumps(body))
    return closing(connection)


def wait_for_more(cluster, role, counter, than):
    start = than[role][counter]
    wait_until(lambda: cluster.worker(role)[counter] > start, f"{role}'s {counter} to rise", 120)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("phase", ["queued", "prefill", "transfer", "decode"])
def test_disconnect(narrow, slow_combined, phase, streamed):
    before = {worker["role"]: worker for worker in narrow.workers()}
    with measure(narrow) as traffic:
        if phase == "queued":
            with send(narrow, streamed):
                wait_for_more(narrow, "prefill", "requests", before)
                with send(narrow, streamed):
                    wait_for_more(narrow, "decode", "requests_waiting", before)
                wait_until(lambda: narrow.worker("decode")["requests_waiting"] == 0, "no queue", 2)
                assert narrow.worker("decode")["requests"] == 1
        else:
            role, counter = {
                "prefill": ("prefill", "prompt_tokens_computed"),
                "transfer": ("decode", "kv_bytes_received"),
                "decode": ("decode", "tokens_generated"),
            }[phase]
            with send(narrow, streamed):
                wait_for_more(narrow, role, counter, before)
        narrow.wait_clean(timeout=2)

    # It stopped in the phase that it was in.
    if phase == "decode":
        assert 0 < traffic.decode["tokens_generated"] < MAX_TOKENS - 1
    else:
        assert traffic.prefill["prompt_tokens_computed"] < PROMPT_TOKENS
        assert traffic.decode["tokens_generated"] == 0
    assert traffic.decode["local_fallbacks"] == traffic.decode["prompt_tokens_computed"] == 0

    # The counters move for the next request alone.
    prompt = random_prompt(30, next(salts))
    with measure(narrow) as traffic:
        assert ask(narrow, prompt) == ask(slow_combined, prompt)
    traffic.assert_handed_off(1)
    assert traffic.prefill["prompt_tokens_computed"] == 30
    assert traffic.decode["tokens_generated"] == 19
