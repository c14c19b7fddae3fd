"""What the tests of running groups share."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from faults.test_failover import COMMON, WORDS, read
from harness import Cluster
from harness.answers import random_prompt
from harness.cluster import Json
from images.support import body_of, cases_of

# Whatever makes a step unusual, for tests/fixtures/images/kimi.
_SETTINGS: list[Json] = [
    {"temperature": 0},
    {"temperature": 1, "ignore_eos": False, "response_format": WORDS},
    {"temperature": 1, "echo": True},
    {"temperature": 1.3, "repetition_penalty": 1.4, "logit_bias": {"97": 3, "32": -100}},
    {"temperature": 1, "n": 2},
    body_of(cases_of("kimi")["A"], temperature=0),
    body_of(cases_of("kimi")["two"], temperature=1),
]
MIXED = [
    COMMON | {"prompt": random_prompt(5 + 9 * i), "seed": i, "max_tokens": 8 + 2 * i} | settings
    for i, settings in enumerate(_SETTINGS)
]


def read_at_once(server: Cluster, bodies: list[Json]) -> list[Any]:
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: read(server, body), bodies))
