"""Requests whose answers can be compared bit for bit, and the traffic that they must cause."""

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.cluster import Cluster, Json

COUNTERS = (
    "prompt_tokens_computed",
    "tokens_generated",
    "preemptions",
    "kv_bytes_sent",
    "kv_bytes_received",
    "local_fallbacks",
    "drafts_proposed",
    "drafts_accepted",
)


@dataclass
class Answer:
    """Equal only if every token and every bit of every logprob is."""

    token_ids: list[int]
    logprobs: list[float]
    top_logprobs: list[dict[str, float]]
    cached_tokens: int = field(compare=False)


def random_prompt(length: int, seed: int = 0) -> list[int]:
    """Prompts of different lengths or seeds share no page."""
    rng = random.Random(f"{length} {seed}")
    return [rng.randrange(256) for _ in range(length)]


def ask(cluster: Cluster, prompt: str | list[int], **fields: Any) -> Answer:
    """Greedy and 20 tokens long, unless `fields` say otherwise."""
    defaults = {"temperature": 0, "max_tokens": 20, "ignore_eos": True, "logprobs": 5}
    reply = cluster.complete(prompt, return_token_ids=True, **(defaults | fields))
    (choice,) = reply["choices"]
    return Answer(
        choice["token_ids"],
        choice["logprobs"]["token_logprobs"],
        choice["logprobs"]["top_logprobs"],
        reply["usage"]["prompt_tokens_details"]["cached_tokens"],
    )


def ask_at_once(cluster: Cluster, bodies: list[Json]) -> list[Answer]:
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: ask(cluster, **body), bodies))


def pages(tokens: int, page_size: int = 16) -> int:
    return -(-tokens // page_size)


@dataclass
class Traffic:
    """How far each role's counters moved, summed over its workers."""

    prefill: dict[str, int] = field(default_factory=dict)
    decode: dict[str, int] = field(default_factory=dict)
    page_bytes: int = 0

    def assert_handed_off(self, page_count: int) -> None:
        """Exactly these pages moved, and no prompt fell back to the decode worker."""
        assert self.decode["kv_bytes_received"] == page_count * self.page_bytes
        assert self.prefill["kv_bytes_sent"] == page_count * self.page_bytes
        assert self.decode["local_fallbacks"] == 0
        if self.decode["preemptions"] == 0:
            assert self.decode["prompt_tokens_computed"] == 0


@contextmanager
def measure(cluster: Cluster) -> Iterator[Traffic]:
    """Fills in the result when the block ends and the workers are clean."""
    before = cluster.workers()
    traffic = Traffic(page_bytes=before[0]["page_bytes"])
    yield traffic
    cluster.wait_clean()
    after = cluster.workers()
    for role, moved in (("prefill", traffic.prefill), ("decode", traffic.decode)):
        for name in COUNTERS:
            old, new = (sum(w[name] for w in ws if w["role"] == role) for ws in (before, after))
            moved[name] = new - old
