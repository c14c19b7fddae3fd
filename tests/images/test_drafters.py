"""Verification hides a drafter that misses an image, so these tests count what is accepted."""

import pytest

from e2e.test_reference import TOLERANCE, compare
from harness import DEVICE, Cluster
from harness.answers import ask, ask_at_once, measure
from images.support import COMBINED, IMAGE_ID, IMAGES, SPLIT, body_of, cases_of, read_lines
from models.test_handing_off import accepted_with_one_draft
from speculation.support import counts

DRAFTS = {case["drafter"]: case for case in read_lines(IMAGES / "kimi" / "drafts.jsonl")}
CASES = cases_of("kimi")


@pytest.mark.parametrize(("name", "draft"), [("mtp", "mtp"), ("eagle3", IMAGES / "kimi_eagle3")])
def test_an_image_across_chunks_beside_text(name, draft):
    """Scenario 13, and the same with an EAGLE-3 head on latent attention."""
    assert CASES["A"]["prompt_ids"].count(IMAGE_ID) == 64
    flags = ("--draft", draft, "--draft-budget", "fixed", "--draft-tokens", 1)
    pair = [CASES["A"], CASES["text"]]
    results = []
    for roles in ((*SPLIT, "--chunk-tokens", 32), COMBINED):
        with Cluster(*flags, *roles, model=IMAGES / "kimi") as cluster:
            pids = [worker["pid"] for worker in cluster.workers()]
            with measure(cluster) as together:
                answers = ask_at_once(cluster, [body_of(case, max_tokens=16) for case in pair])
            with measure(cluster) as alone:
                answer = ask(cluster, **body_of(CASES["A"], max_tokens=64, cache_salt="alone"))
            assert [worker["pid"] for worker in cluster.workers()] == pids
        assert together.decode["local_fallbacks"] == 0
        results.append((answers, answer, counts(together), counts(alone)))
    assert results[0] == results[1]
    accepted = counts(alone)["accepted"]
    assert accepted > 0
    if DEVICE == "cpu":  # In float32.
        for each, case in zip(answers, pair, strict=True):
            assert compare(each, case, TOLERANCE) == 16
        case = DRAFTS[name]
        blind = case | {"drafts": case["drafts_without_image_rows"]}
        assert answer.token_ids == case["output"]
        assert accepted == accepted_with_one_draft(case) != accepted_with_one_draft(blind)
