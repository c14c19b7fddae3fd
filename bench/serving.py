"""Baton's speed as an HTTP client sees it. Every prompt is new, so none is cached."""

import itertools
import re
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

from harness import Cluster
from harness.answers import random_prompt

_seeds = itertools.count(1)
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}


def _first_token_once(cluster: Cluster, prompt_tokens: int) -> float:
    prompt = random_prompt(prompt_tokens, next(_seeds))
    start = time.perf_counter()
    reply = cluster.complete(prompt, max_tokens=1, temperature=0)
    elapsed = time.perf_counter() - start
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return elapsed


def first_token_seconds(cluster: Cluster, prompt_tokens: int) -> float:
    return statistics.median([_first_token_once(cluster, prompt_tokens) for _ in range(9)][2:])


def hand_off_seconds(cluster: Cluster, threshold: int) -> tuple[float, float]:
    """All that a hand-off adds to the first token, and that token's time without one.

    `threshold` is the cluster's --local-prefill-tokens: a prompt one token shorter stays on the
    decode worker. The two alternate, so that the card's clock drifts alike for both.
    """
    pairs = [
        (_first_token_once(cluster, threshold), _first_token_once(cluster, threshold - 1))
        for _ in range(22)
    ][2:]
    added = statistics.median(remote - local for remote, local in pairs)
    return added, statistics.median(local for _, local in pairs)


def gap_seconds(cluster: Cluster, prompt_tokens: int) -> float:
    """From the end of prefill's last step until decode has launched its first.

    It reads the step loops' debug lines, which carry one machine's clock.
    """

    def times(log: str, event: str) -> list[datetime]:
        return [datetime.fromisoformat(text) for text in re.findall(rf"(\S+) {event}", log)]

    gaps = []
    for _ in range(12):
        start = len(cluster.log())
        prompt = random_prompt(prompt_tokens, next(_seeds))
        cluster.complete(prompt, max_tokens=2, temperature=0, ignore_eos=True)
        log = cluster.log()[start:]
        (launched,) = times(log, "decode-0 debug: launched a step")
        gaps.append((launched - times(log, "prefill-0 debug: finished a step")[-1]).total_seconds())
    return statistics.median(gaps[2:])


def decode_rate(cluster: Cluster, prompt_tokens: int, tokens: int) -> float:
    """Tokens a second of one stream, from its first event to its last."""
    rates = []
    for _ in range(3):
        body = {
            "prompt": random_prompt(prompt_tokens, next(_seeds)),
            "max_tokens": tokens,
            **GREEDY,
        }
        events = [
            (time.perf_counter(), len(event["choices"][0]["token_ids"]))
            for event in cluster.stream("/v1/completions", body)
        ]
        assert sum(count for _, count in events) == tokens
        rates.append((tokens - events[0][1]) / (events[-1][0] - events[0][0]))
    return statistics.median(rates)


def throughput(cluster: Cluster, requests: int, prompt_tokens: int, tokens: int) -> float:
    """Output tokens a second for requests sent at once, their prefill included."""
    prompts = [random_prompt(prompt_tokens, next(_seeds)) for _ in range(requests)]
    start = time.perf_counter()
    with ThreadPoolExecutor(requests) as pool:
        replies = list(
            pool.map(lambda p: cluster.complete(p, max_tokens=tokens, **GREEDY), prompts)
        )
    elapsed = time.perf_counter() - start
    return float(sum(reply["usage"]["completion_tokens"] for reply in replies) / elapsed)
