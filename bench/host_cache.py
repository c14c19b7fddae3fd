"""A prompt's first token when it is computed, restored from host memory, and found in the pool."""

import itertools
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import Cluster, wait_until
from harness.answers import Answer, ask, pages, random_prompt

PROMPTS, WARM_UP = 9, 2
STREAM_TOKENS = 256


def _least_saved(cluster: Cluster) -> int:
    return int(min(worker["host_cache"]["pages_saved"] for worker in cluster.workers()))


def _timed(cluster: Cluster, prompt: list[int], cached: int) -> tuple[Answer, float]:
    start = time.perf_counter()
    answer = ask(cluster, prompt, max_tokens=1)
    seconds = time.perf_counter() - start
    if answer.cached_tokens != cached:
        sys.exit(f"WRONG: {answer.cached_tokens} tokens were cached, not {cached}")
    return answer, seconds


def _gaps(cluster: Cluster, seed: int) -> list[float]:
    """The seconds between the events of one stream."""
    body = {"prompt": random_prompt(8, seed), "max_tokens": STREAM_TOKENS, "ignore_eos": True}
    times = [time.perf_counter() for _ in cluster.stream("/v1/completions", body)]
    return [later - earlier for earlier, later in itertools.pairwise(times)]


def _gaps_beside(cluster: Cluster, prompts: list[list[int]], seed: int) -> str:
    """Of a stream, while these prompts are sent one after another."""
    done = threading.Event()

    def send() -> None:
        for prompt in itertools.takewhile(lambda _: not done.is_set(), itertools.cycle(prompts)):
            ask(cluster, prompt, max_tokens=1)

    with ThreadPoolExecutor(1) as pool:
        sender = pool.submit(send)
        try:
            gaps = _gaps(cluster, seed)
        finally:
            done.set()
        sender.result()
    return f"{1000 * statistics.mean(gaps):.1f} / {1000 * max(gaps):.1f} ms"


def _measure(cluster: Cluster, tokens: int, prefill_restores: bool) -> list[str]:
    # The last token is always computed, so there is one more.
    prompts = [random_prompt(tokens + 1, seed) for seed in range(PROMPTS)]
    computed: list[tuple[Answer, float]] = []
    for prompt in prompts:
        computed.append(_timed(cluster, prompt, 0))
        wait_until(lambda: _least_saved(cluster) >= len(computed) * pages(tokens), "saves")
    restored, found = [], []
    for prompt in prompts:
        restored.append(_timed(cluster, prompt, tokens))
        found.append(_timed(cluster, prompt, tokens))
    if [answer for answer, _ in restored] != [answer for answer, _ in computed]:
        sys.exit("WRONG: restored prompts give other logprobs than computed ones")
    count = PROMPTS * pages(tokens)
    for worker in cluster.workers():
        expected = count if worker["role"] == "decode" or prefill_restores else 0
        if (given := worker["host_cache"]["pages_restored"]) != expected:
            sys.exit(f"WRONG: {worker['id']} restored {given} pages, not {expected}")
    worker = cluster.worker("decode")
    speed = count * worker["page_bytes"] / worker["host_cache"]["restore_seconds"]

    slow, fast, fastest = (
        statistics.median(seconds for _, seconds in runs[WARM_UP:])
        for runs in (computed, restored, found)
    )
    return [
        *(f"{1000 * seconds:.1f} ms" for seconds in (slow, fast, fastest)),
        f"{slow / fast:.1f}",
        f"{speed / 1e9:.1f} GB/s",
        _gaps_beside(cluster, prompts[-1:], seed=1),
        _gaps_beside(cluster, prompts, seed=2),
    ]


def run(folder: Path, device: str, tokens: int, mib: int) -> None:
    """`mib` must hold all the prompts, and four times the pool."""
    pool = 2 * pages(tokens) + pages(STREAM_TOKENS) + 8
    columns = []
    for prefills, local_tokens in ((0, 0), (1, 128), (1, 0)):
        flags = ("--device", device, "--prefill", prefills, "--local-prefill-tokens", local_tokens)
        sizes = ("--kv-pages", pool, "--host-cache-mib", mib)
        with Cluster(*flags, *sizes, model=folder, patience=300, quiet=True) as cluster:
            columns.append(_measure(cluster, tokens, prefill_restores=local_tokens == 0))
    names = [
        f"First token, {tokens:,} tokens computed",
        "Restored from host memory",
        "Found in the pool",
        "Computed over restored (the target is 4)",
        "The copies alone",
        "Between a stream's tokens, mean / most, beside hits in the pool",
        "The same beside restores",
    ]
    print("Restored prompts equal computed ones, bit for bit\n")
    print("| | Combined | Split | Split, the rest handed off |\n|---|---|---|---|")
    for row in zip(names, *columns, strict=True):
        print(f"| {' | '.join(row)} |", flush=True)
