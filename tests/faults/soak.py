"""Seeded load in rounds, each with its own workers killed or frozen in the middle of it."""

import json
import random
import signal
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import requests

from harness import Cluster
from harness.answers import Answer, ask_at_once, random_prompt
from harness.cluster import Json
from harness.fleet import Fleet

CLIENTS = 10


class Case(NamedTuple):
    body: Json
    expected: Answer


class Faults(NamedTuple):
    killed: tuple[str, ...] = ()
    frozen: tuple[str, ...] = ()
    seconds: float = 0  # Until they are started again, or thawed.


def make_cases(rng: random.Random, reference: Cluster, count: int) -> list[Case]:
    """Greedy and sampled requests of up to 500 tokens, which share four prefixes."""
    bodies = []
    for number in range(count):
        prefix = random_prompt(200, seed=number % 4)[: rng.randrange(200)]
        bodies.append(
            {
                "prompt": prefix + random_prompt(rng.randrange(1, 200), seed=number),
                "max_tokens": rng.randrange(1, 100),
                "temperature": rng.choice([0, 0.8]),
                "seed": number,
            }
        )
    return list(map(Case, bodies, ask_at_once(reference, bodies)))


def play(fleet: Fleet, case: Case, salt: str, hang_up_after: int | None) -> str:
    """Checks each token as it comes. Returns "finished", "cancelled" or the server's error."""
    body = case.body | {"ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    body |= {"cache_salt": salt, "stream": hang_up_after != 0}
    if hang_up_after == 0:
        with suppress(requests.Timeout):
            requests.post(fleet.url + "/v1/completions", json=body, timeout=(fleet.patience, 0.01))
        return "cancelled"

    expected = list(zip(case.expected.token_ids, case.expected.logprobs, strict=True))
    received: list[tuple[int, float]] = []
    with fleet.post("/v1/completions", body, stream=True) as response:
        if response.status_code != 200:
            return response.text
        for line in response.iter_lines(chunk_size=None):
            if line == b"data: [DONE]":
                assert received == expected
                return "finished"
            if not line.startswith(b"data: "):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                return str(event["error"])
            (choice,) = event["choices"]
            if choice["token_ids"]:
                logprobs = choice["logprobs"]["token_logprobs"]
                received += zip(choice["token_ids"], logprobs, strict=True)
            assert received == expected[: len(received)]
            if hang_up_after is not None and len(received) >= hang_up_after:
                return "cancelled"
    raise AssertionError("the stream ended with neither [DONE] nor an error")


def run_round(
    fleet: Fleet, rng: random.Random, cases: list[Case], count: int, faults: Faults
) -> Counter[str]:
    """Starts and ends with a whole, idle fleet, so a failure can be put down to these faults."""
    with ThreadPoolExecutor(CLIENTS) as pool:

        def send(count: int) -> list[Future[str]]:
            return [
                pool.submit(
                    play,
                    fleet,
                    rng.choice(cases),
                    salt=str(rng.randrange(3)),
                    hang_up_after=rng.choice([0, 1, 10, *[None] * 12]),
                )
                for _ in range(count)
            ]

        # Half meet the faults, a quarter the recovery, and the rest a fleet that has recovered.
        exposed = send(count // 2)
        exposed[rng.randrange(count // 8)].result()
        with ExitStack() as thaw:
            for name in faults.frozen:
                thaw.enter_context(fleet.frozen(name))
            for name in faults.killed:
                assert fleet.stop(name, signal.SIGKILL) == -signal.SIGKILL
            time.sleep(faults.seconds)
        for name in faults.killed:
            fleet.start(name)
        exposed += send(count // 4)
        outcomes = [future.result() for future in exposed]
        fleet.wait_linked()
        afterwards = [future.result() for future in send(count - len(exposed))]

    assert set(outcomes + afterwards) <= {"finished", "cancelled"}, faults
    fleet.wait_clean()
    fleet.wait_linked()
    return Counter(outcomes + afterwards)
