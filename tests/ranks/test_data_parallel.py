"""Data-parallel attention on four ranks, with MTP."""

import pytest

from e2e.test_reference import TOLERANCE, compare, on_cpu
from faults.test_failover import read
from harness import Cluster
from harness.answers import ask, ask_at_once, measure, random_prompt
from images.support import body_of, cases_of, image_counts
from ranks.models import divisible
from ranks.test_lockstep import MIXED, read_at_once

RANKS, PAGES, PAGE_SIZE = 4, 16, 16
FLAGS = ("--prefill", 0, "--decode-tp", RANKS, "--dp-attention", "decode", "--draft", "mtp")
FLAGS += ("--kv-pages", PAGES, "--max-running", 4, "--chunk-tokens", 64, "--threads", 1)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    model = divisible("images/kimi", tmp_path_factory.mktemp("models"))
    with Cluster(*FLAGS, model=model) as running:
        yield running


def by_rank(cluster, field):
    cluster.wait_clean()
    return [rank[field] for rank in cluster.worker("decode")["data_parallel_ranks"]]


def filling(seed):
    """A request that takes a rank's whole pool, and leaves all but a page of it cached."""
    return {"prompt": random_prompt((PAGES - 1) * PAGE_SIZE + 1, seed), "max_tokens": 6}


def test_it_holds_four_times_the_tokens_and_a_rank_may_idle(cluster):
    assert cluster.worker("decode")["pages_total"] == RANKS * PAGES
    bodies = [filling(seed) for seed in range(RANKS)]
    with measure(cluster) as traffic:
        answers = ask_at_once(cluster, bodies[:3])
        assert sorted(by_rank(cluster, "tokens_generated")) == [0, 6, 6, 6]
        answers.append(ask(cluster, **bodies[3]))
    assert by_rank(cluster, "pages_cached") == [PAGES - 1] * RANKS
    assert traffic.decode["drafts_proposed"] > 0

    with measure(cluster) as traffic:
        again = ask_at_once(cluster, bodies)
    assert again == answers
    assert [answer.cached_tokens for answer in again] == [(PAGES - 1) * PAGE_SIZE] * RANKS
    assert by_rank(cluster, "tokens_generated") == [12] * RANKS
    assert traffic.decode["preemptions"] == 0


def test_a_request_larger_than_one_rank_is_refused(cluster):
    response = cluster.post("/v1/completions", {"prompt": random_prompt(PAGES * PAGE_SIZE)})
    assert response.status_code == 400
    assert "context" in response.json()["error"]["message"]


@on_cpu
def test_it_matches_transformers(cluster):
    cases = list(cases_of("kimi").values())
    answers = ask_at_once(cluster, [body_of(case, max_tokens=16) for case in cases])
    assert [compare(*pair, TOLERANCE) for pair in zip(answers, cases, strict=True)] == [16] * 4


def test_the_rank_and_its_neighbours_change_no_bit(cluster):
    images = sum(image_counts(cluster, "decode"))
    alone = [read(cluster, body | {"cache_salt": "alone"}) for body in MIXED]
    assert sum(image_counts(cluster, "decode")) == images + 3  # Of whichever ranks.
    assert read_at_once(cluster, MIXED[::-1]) == alone[::-1]
    assert by_rank(cluster, "pages_pinned") == [0] * RANKS
