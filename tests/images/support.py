"""The fixtures that reference/make_image_fixtures.py writes, and requests for them."""

import json
from pathlib import Path
from typing import Any

from harness import FIXTURES, Cluster
from images.pictures import url_of

Json = dict[str, Any]

IMAGES = FIXTURES / "images"
MODELS = ["kimi", "minimax", "gemma_dense", "gemma_moe"]
IMAGE_ID = 259
POOL = ("--kv-pages", 200, "--max-running", 16, "--threads", 1)
SPLIT = (*POOL, "--local-prefill-tokens", 0)
COMBINED = (*POOL, "--prefill", 0)


def read_lines(path: Path) -> list[Json]:
    return [json.loads(line) for line in path.read_text().splitlines()]


def cases_of(model: str) -> dict[str, Json]:
    """By name: text; A and B, which differ only in their picture; and two."""
    return {case["name"]: case for case in read_lines(IMAGES / model / "expected.jsonl")}


def body_of(case: Json, **fields: Any) -> Json:
    """The prompt is text, with one placeholder for each picture."""
    return {"prompt": case["prompt"], "images": list(map(url_of, case["pictures"]))} | fields


def image_counts(cluster: Cluster, role: str) -> tuple[int, int]:
    """Encoded, and reused."""
    worker = cluster.worker(role)
    return worker["images_encoded"], worker["images_reused"]
