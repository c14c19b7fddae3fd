"""Baton's speed as an HTTP client sees it. A prompt is new unless the caller gives it."""

import itertools
import re
import statistics
from dataclasses import dataclass
from datetime import datetime

from bench import streams
from harness import Cluster
from harness.answers import random_prompt

_seeds = itertools.count(1)
GREEDY = {"temperature": 0, "ignore_eos": True, "return_token_ids": True}


def _new_prompts(count: int, tokens: int) -> list[list[int]]:
    return [random_prompt(tokens, next(_seeds)) for _ in range(count)]


def _first_token_once(cluster: Cluster, prompt_tokens: int) -> float:
    (prompt,) = _new_prompts(1, prompt_tokens)
    (stream,) = streams.run(cluster, [{"prompt": prompt, "max_tokens": 1}])
    assert stream.cached_tokens == 0
    return stream.times[0] - stream.started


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


@dataclass
class Decoding:
    """While every request of a batch was generating."""

    batch: int
    rate: float  # Tokens a second, of all together.
    context: float  # The mean number of keys that a row attended to.
    first_output: list[int]


def decode(cluster: Cluster, prompts: list[list[int]], tokens: int) -> Decoding:
    """Many prompts must be cached, or the first would end before the last began."""
    results = streams.run(cluster, [{"prompt": p, "max_tokens": tokens} for p in prompts])
    begin = max(stream.times[0] for stream in results)
    end = min(stream.times[-1] for stream in results)
    spans = [(stream.count_until(begin), stream.count_until(end)) for stream in results]
    count = sum(last - first for first, last in spans)
    if count < len(prompts) * tokens / 2:
        raise RuntimeError(f"{len(prompts)} requests did not run together: the pool is too small")
    context = statistics.mean(
        len(prompt) + (first + last) / 2
        for prompt, (first, last) in zip(prompts, spans, strict=True)
    )
    return Decoding(len(prompts), count / (end - begin), context, results[0].token_ids)


def median_of(runs: list[Decoding]) -> Decoding:
    return sorted(runs, key=lambda run: run.rate)[len(runs) // 2]


def decode_alone(cluster: Cluster, prompt_tokens: int, tokens: int) -> Decoding:
    return median_of([decode(cluster, [p], tokens) for p in _new_prompts(3, prompt_tokens)])


def decode_rate(cluster: Cluster, prompt_tokens: int, tokens: int) -> float:
    """Tokens a second of one stream, from its first token to its last."""
    return decode_alone(cluster, prompt_tokens, tokens).rate


def cache(cluster: Cluster, prompts: list[list[int]]) -> None:
    streams.run(cluster, [{"prompt": prompt, "max_tokens": 1} for prompt in prompts])


def throughput(cluster: Cluster, requests: int, prompt_tokens: int, tokens: int) -> float:
    """Output tokens a second for requests sent at once, their prefill included."""
    bodies = [{"prompt": p, "max_tokens": tokens} for p in _new_prompts(requests, prompt_tokens)]
    results = streams.run(cluster, bodies)
    return requests * tokens / (max(stream.times[-1] for stream in results) - results[0].started)


def idle_share(cluster: Cluster, requests: int, prompt_tokens: int, tokens: int) -> float:
    """Of the GPU's time while a batch is sampled with top-p, by the GPU's own clock.

    It reads the decode worker's debug lines for the middle half of the steps.
    """
    prompts = _new_prompts(requests, prompt_tokens)
    cache(cluster, prompts)
    start = len(cluster.log())
    sampling = {"temperature": 0.7, "top_p": 0.9, "max_tokens": tokens}
    streams.run(cluster, [{"prompt": prompt, **sampling} for prompt in prompts])
    pattern = r"decode-0 debug: the device was idle for (\S+) us, then ran a step for (\S+) us"
    steps = re.findall(pattern, cluster.log()[start:])
    middle = steps[len(steps) // 4 : -len(steps) // 4]
    idle, busy = (sum(map(float, column)) for column in zip(*middle, strict=True))
    return idle / (idle + busy)
