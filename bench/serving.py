"""Baton's speed as an HTTP client sees it. Every prompt is new, so none is cached."""

import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

from harness import Cluster
from harness.answers import random_prompt

_seeds = itertools.count(1)
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}


def first_token_seconds(cluster: Cluster, prompt_tokens: int) -> float:
    times = []
    for _ in range(9):
        prompt = random_prompt(prompt_tokens, next(_seeds))
        start = time.perf_counter()
        reply = cluster.complete(prompt, max_tokens=1, temperature=0)
        times.append(time.perf_counter() - start)
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    return statistics.median(times[2:])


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
