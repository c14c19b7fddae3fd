"""Speculation at the end of a page, of the context, of the pool and of a character."""

import pytest

from harness.answers import ask, ask_at_once, measure, pages
from harness.checkpoints import copy_model
from speculation.language import CUE, SPLIT_TEXT, text
from speculation.support import DRAFTERS, EAGLE3, LAYERED, SPLIT, counts, speculating

FOUR_DRAFTS = (*SPLIT, "--draft-tokens", 4)
ALONGSIDE = {"prompt": text(20), "max_tokens": 100}


@pytest.mark.parametrize("drafter", LAYERED)
def test_prompts_near_a_page_boundary(servers, plain, drafter):
    cluster = servers(drafter)
    for length in (15, 16, 17, 31, 32, 33, 63, 64, 65):
        prompt = text(length)
        expected = ask(plain, prompt)
        with measure(cluster) as cold:
            assert ask(cluster, prompt, cache_salt="cold") == expected
        cold.assert_handed_off(pages(length))

        # Again, with all but the last page cached on decode.
        ask(cluster, [*prompt[: (pages(length) - 1) * 16], 256], cache_salt="warm", max_tokens=2)
        with measure(cluster) as warm:
            assert ask(cluster, prompt, cache_salt="warm") == expected
        warm.assert_handed_off(1)
        assert counts(warm) == counts(cold)


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_requests_that_fill_the_context(plain, drafter):
    bodies = [{"prompt": text(n), "max_tokens": 256 - n} for n in range(248, 256)]
    expected = ask_at_once(plain, [ALONGSIDE, *bodies])
    with speculating(DRAFTERS[drafter], *FOUR_DRAFTS, "--max-context", 256) as cluster:
        with measure(cluster) as traffic:
            answers = ask_at_once(cluster, [ALONGSIDE, *bodies])
        too_long = cluster.post("/v1/completions", {"prompt": text(250), "max_tokens": 7})
    assert answers == expected
    assert [len(answer.token_ids) for answer in answers[1:]] == list(range(8, 0, -1))
    traffic.assert_handed_off(pages(20) + 8 * 16)
    assert too_long.status_code == 400


def test_a_drafter_with_a_shorter_context_than_the_target(plain, tmp_path):
    short = copy_model(tmp_path / "short", EAGLE3, max_position_embeddings=128)
    bodies = [ALONGSIDE, *({"prompt": text(n), "max_tokens": 256 - n} for n in (120, 200))]
    with (
        speculating(short, *FOUR_DRAFTS, "--max-context", 256) as cluster,
        measure(cluster) as traffic,
    ):
        assert ask_at_once(cluster, bodies) == ask_at_once(plain, bodies)
    assert counts(traffic)["accepted"] > 0


@pytest.mark.parametrize("drafter", ["mtp", "ngram"])
def test_a_pool_that_holds_exactly_the_bound(plain, drafter):
    """135 + 1 + 4 + 4 slots are nine pages."""
    bodies = [{"prompt": text(n), "max_tokens": 135 - n} for n in (1, 64, 127, 128, 134)]
    flags = (*FOUR_DRAFTS, "--max-context", 135)
    with speculating(drafter, *flags, pages=9) as cluster, measure(cluster) as traffic:
        assert ask_at_once(cluster, bodies) == ask_at_once(plain, bodies)
    assert traffic.decode["local_fallbacks"] == 0


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_characters_that_span_steps_are_streamed_once(servers, drafter):
    cluster = servers(drafter)
    fields = {"temperature": 0, "max_tokens": 30}
    chat = {"messages": [{"role": "user", "content": CUE}], **fields}
    with measure(cluster) as traffic:
        completion = list(cluster.stream("/v1/completions", {"prompt": CUE, **fields}))
        deltas = list(cluster.stream("/v1/chat/completions", chat))
    (whole,) = cluster.complete(CUE, **fields)["choices"]
    assert (whole["text"], whole["finish_reason"]) == (SPLIT_TEXT, "stop")
    assert "".join(c["text"] for event in completion for c in event["choices"]) == SPLIT_TEXT
    pieces = [c["delta"].get("content") or "" for event in deltas for c in event["choices"]]
    assert "".join(pieces) == SPLIT_TEXT
    assert counts(traffic)["accepted"] > 0 or drafter == "ngram"  # The text repeats nothing.
