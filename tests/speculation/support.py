"""What the speculation tests share."""

import json
from pathlib import Path

from harness import FIXTURES, Cluster
from harness.answers import Traffic
from harness.cluster import Json

DRAFTS = FIXTURES / "drafts"
TARGET, EAGLE3 = DRAFTS / "target", DRAFTS / "eagle3"
# The value of --draft for each drafter, and those of them that have a layer in the cache.
DRAFTERS: dict[str, object] = {"mtp": "mtp", "eagle3": EAGLE3, "ngram": "ngram"}
LAYERED = ["mtp", "eagle3"]
SPLIT = ("--local-prefill-tokens", 0)
COMBINED = ("--prefill", 0)
# Greedy requests, with PyTorch's output and its counts for three drafts a step.
PREDICTED: list[Json] = [
    json.loads(line) for line in (DRAFTS / "counts.jsonl").read_text().splitlines()
]


def speculating(
    draft: object, *flags: object, budget: str = "fixed", pages: int = 400, model: Path = TARGET
) -> Cluster:
    drafting = ("--draft", draft, "--draft-budget", budget)
    return Cluster(*drafting, "--kv-pages", pages, *flags, model=model)


def counts(traffic: Traffic) -> dict[str, int]:
    return {name: traffic.decode[f"drafts_{name}"] for name in ("proposed", "accepted")}
