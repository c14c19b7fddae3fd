"""The fixtures that reference/make_gemma_fixtures.py writes."""

from typing import Any

from harness import FIXTURES, Cluster
from harness.answers import Answer, ask

DENSE, MOE = "gemma4_dense", "gemma4_moe"
MODELS = [DENSE, MOE]
# Small enough that the tests reuse dirty pages.
POOL = ("--kv-pages", 160, "--max-running", 8, "--threads", 1)
SPLIT = (*POOL, "--local-prefill-tokens", 0)
COMBINED = (*POOL, "--prefill", 0)


def assistant_of(name: str) -> tuple[object, ...]:
    return ("--draft", FIXTURES / f"{name}_assistant", "--draft-budget", "fixed")


def ask_counting(cluster: Cluster, **body: Any) -> tuple[Answer, list[int]]:
    """The answer, and the drafts accepted for it at each depth."""

    def accepted() -> list[int]:
        cluster.wait_clean()
        counts: list[int] = cluster.worker("decode")["speculation"]["accepted_by_depth"]
        return counts

    before = accepted()
    answer = ask(cluster, **body)
    return answer, [new - old for old, new in zip(before, accepted(), strict=True)]
