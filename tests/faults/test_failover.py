"""Clients do not notice a worker that dies, hangs or is drained in mid-stream."""

import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from faults.support import StrictFleet, router_metric
from harness import FIXTURES, Cluster, wait_until
from harness.answers import random_prompt
from harness.checkpoints import slow_model
from harness.fleet import Fleet

WORD = {"type": "string", "pattern": "[a-z]{9}"}
WORDS = {
    "type": "json_schema",
    "json_schema": {"schema": {"type": "array", "items": WORD, "minItems": 12}},
}
SETTINGS = [
    {"temperature": 1},
    {"temperature": 0.8, "top_p": 0.9, "presence_penalty": 1, "frequency_penalty": 0.5},
    {"temperature": 1.3, "repetition_penalty": 1.4, "logit_bias": {"97": 3, "32": -100}},
    {"temperature": 1, "n": 3},
    # It ends as soon as it may, which is after the failover.
    {"temperature": 0, "min_tokens": 90, "stop_token_ids": [7], "logit_bias": {"7": 100}},
    {"temperature": 1, "ignore_eos": False, "response_format": WORDS},
    {"temperature": 1, "echo": True},
]
COMMON = {"max_tokens": 100, "ignore_eos": True, "logprobs": 2, "return_token_ids": True}
BODIES = [
    COMMON | SETTINGS[i % len(SETTINGS)] | {"prompt": random_prompt(5 + 3 * i), "seed": i}
    for i in range(32)
]
FLAGS = ("--kv-pages", 700, "--threads", 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return slow_model(tmp_path_factory.mktemp("models") / "slow", layers=8)


def read(server, body, on_first_event=lambda: None):
    """All that a client sees, but for how it was cut into events and what was cached."""
    body = body | {"stream": True, "stream_options": {"include_usage": True}}
    choices, usage = {}, None
    with server.post("/v1/completions", body, stream=True) as response:
        assert response.status_code == 200, response.text
        for line in response.iter_lines(chunk_size=None):
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            assert "error" not in event, event
            if not choices:
                on_first_event()
            usage = event["usage"]
            for choice in event["choices"]:
                seen = choices.setdefault(choice["index"], {"text": "", "ids": [], "tokens": []})
                seen["ids"] += choice["token_ids"]
                seen["text"] += choice["text"]
                seen["tokens"] += zip(*choice["logprobs"].values(), strict=True)
                seen["finish"] = choice["finish_reason"]
    return choices, usage["prompt_tokens"], usage["completion_tokens"]


@pytest.fixture(scope="module")
def undisturbed(model):
    with Cluster(*FLAGS, "--prefill", 0, model=model) as server, ThreadPoolExecutor(32) as pool:
        answers = list(pool.map(lambda body: read(server, body), BODIES))
    assert answers[4][2] == 91
    return answers


@contextmanager
def stopped(pids):
    for pid in pids:
        os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        for pid in pids:
            os.kill(pid, signal.SIGCONT)


@contextmanager
def in_flight(server, expected, share=0.5):
    """The block runs once over `share` of the streams have begun, and must not change them.

    It races the workers, so it gets every advantage: they start on all requests together, and no
    reader competes with it for the interpreter.
    """
    begun = [threading.Event() for _ in expected]
    disturbed = threading.Event()

    def follow(body, event):
        return read(server, body, lambda: (event.set(), disturbed.wait()))

    pids = [worker["pid"] for worker in server.workers()]
    with ThreadPoolExecutor(len(expected)) as pool, ExitStack() as stack:
        stack.callback(disturbed.set)
        with stopped(pids):
            answers = [pool.submit(follow, *pair) for pair in zip(BODIES, begun, strict=False)]
            time.sleep(0.2)
        wait_until(lambda: sum(e.is_set() for e in begun) > share * len(begun), "streams to begin")
        yield
        disturbed.set()
        assert [answer.result() for answer in answers] == expected


def failovers(server):
    return router_metric(server, "baton_router_failovers_total")


@pytest.mark.parametrize("draft", ["none", "ngram"])
def test_a_killed_decode_worker(model, undisturbed, draft):
    flags = (*FLAGS, "--draft", draft)
    with Fleet(flags, flags, prefills=2, decodes=2, model=model) as fleet:
        with in_flight(fleet, undisturbed):
            fleet.stop("decode-1", signal.SIGKILL)
        assert failovers(fleet) >= 8
        fleet.wait_clean()


def test_a_killed_prefill_worker(model, undisturbed):
    flags = (*FLAGS, "--chunk-tokens", 8)
    with Fleet(flags, (*FLAGS, "--local-prefill-tokens", 0), model=model) as fleet:
        with in_flight(fleet, undisturbed, share=0):
            fleet.stop("prefill-0", signal.SIGKILL)
        assert fleet.worker("decode")["local_fallbacks"] > 0


def test_the_only_decode_worker_is_killed_and_restarted(model, undisturbed):
    with Cluster(*FLAGS, model=model) as cluster:
        pid = cluster.worker("decode")["pid"]
        with in_flight(cluster, undisturbed):
            os.kill(pid, signal.SIGKILL)
        assert failovers(cluster) >= 16


def test_drains_are_not_held_against_a_request(model):
    body, flags = BODIES[1] | {"max_tokens": 2500}, (*FLAGS, "--drain-timeout", 0)
    with StrictFleet((), flags, prefills=0, model=model) as fleet, ThreadPoolExecutor(1) as pool:
        answer = pool.submit(read, fleet, body)
        for _ in range(2):
            wait_until(lambda: fleet.worker("decode")["tokens_generated"], "a token")
            fleet.restart("decode-0", signal.SIGTERM)
            fleet.wait_linked()
        assert answer.result() == read(fleet, body)
        assert failovers(fleet) == 2


def test_a_frozen_decode_worker(model, undisturbed):
    with Fleet(FLAGS, FLAGS, prefills=0, decodes=2, model=model) as fleet:
        with in_flight(fleet, undisturbed[:16]):
            fleet.process["decode-1"].send_signal(signal.SIGSTOP)
        fleet.stop("decode-1", signal.SIGKILL)
        assert failovers(fleet) > 0


class ImpatientFleet(Fleet):
    def router_flags(self):
        return [*super().router_flags(), "--failover-timeout", 3]


def test_a_request_does_not_go_on_with_other_weights(model):
    body = {"prompt": [1], "max_tokens": 4000, "ignore_eos": True, "stream": True}
    with ImpatientFleet(FLAGS, FLAGS, prefills=0, model=model) as fleet:
        with fleet.post("/v1/completions", body, stream=True) as response:
            fleet.model = str(FIXTURES / "qwen3")
            fleet.restart("decode-0")
            last = json.loads(response.content.split(b"data: ")[-1])
        assert "no worker with the same weights took over" in last["error"]["message"]
        fleet.wait_linked()
        assert fleet.worker("decode")["tokens_generated"] == 0
