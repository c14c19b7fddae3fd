"""Verification hides a bad drafter, so these tests count what is accepted."""

import re

import pytest
import requests

from harness import DEVICE, wait_until
from harness.answers import ask, measure, pages
from speculation.support import COMBINED, DRAFTERS, LAYERED, PREDICTED, SPLIT, counts, speculating

each_layered = pytest.mark.parametrize("drafter", LAYERED)


def count(cluster, case, **fields):
    with measure(cluster) as traffic:
        ask(cluster, case["prompt"], max_tokens=len(case["output"]), **fields)
    assert traffic.decode["local_fallbacks"] == 0
    return counts(traffic)


@pytest.mark.skipif(DEVICE != "cpu", reason="the prediction is for float32")
@each_layered
def test_counts_are_those_of_pytorch(servers, drafter):
    cluster = servers(drafter)
    for case in PREDICTED:
        with measure(cluster) as traffic:
            answer = ask(cluster, case["prompt"], max_tokens=24, cache_salt="pytorch")
        traffic.assert_handed_off(pages(len(case["prompt"])))
        assert answer.token_ids == case["output"]
        assert counts(traffic) == {name: case[drafter][name] for name in ("proposed", "accepted")}


@pytest.mark.parametrize("drafter", DRAFTERS)
def test_split_counts_equal_combined(servers, drafter):
    split, combined = (
        [count(servers(drafter, roles), case, cache_salt="roles") for case in PREDICTED]
        for roles in (SPLIT, COMBINED)
    )
    assert split == combined
    accepted = sum(each["accepted"] for each in split)
    assert accepted > 0
    if drafter in LAYERED:
        # In any dtype, it is nearer to PyTorch's count with the prompt's draft KV than without.
        kept, withheld = (
            sum(case[drafter][name] for case in PREDICTED)
            for name in ("accepted", "accepted_if_withheld")
        )
        assert abs(accepted - kept) < (kept - withheld) / 2


@each_layered
@pytest.mark.parametrize("roles", [SPLIT, COMBINED], ids=["split", "combined"])
def test_a_shared_page_serves_any_next_token(servers, drafter, roles):
    """The cached pages come from a prompt that goes on differently."""
    cluster = servers(drafter, roles)
    for number, case in enumerate(PREDICTED[1::2] + PREDICTED[2:3]):
        prompt, salt = case["prompt"], f"shared {number}"
        cold = count(cluster, case, cache_salt=salt + " cold")
        ask(cluster, [*prompt[: len(prompt) // 16 * 16], ord("#")], cache_salt=salt, max_tokens=5)
        assert count(cluster, case, cache_salt=salt) == cold


@each_layered
def test_pages_written_while_speculating_serve_a_later_turn(servers, drafter):
    """Their draft slots once held guesses, and must now hold what prefill would compute."""
    cluster = servers(drafter, COMBINED)
    for case in PREDICTED[:4]:
        first = ask(cluster, case["prompt"], max_tokens=40, cache_salt="turns")
        turn = case | {"prompt": case["prompt"] + first.token_ids}
        with measure(cluster) as traffic:
            second = ask(cluster, turn["prompt"], max_tokens=24, cache_salt="turns")
        assert second.cached_tokens >= len(case["prompt"]) + 16
        assert counts(traffic) == count(cluster, turn, cache_salt="one turn")


@each_layered
def test_the_first_decode_step_speculates(servers, drafter):
    cluster = servers(drafter)
    with measure(cluster) as traffic:
        ask(cluster, PREDICTED[0]["prompt"], max_tokens=3, cache_salt="first step")
    assert counts(traffic)["proposed"] == 1


@each_layered
def test_drafts_are_sampled_with_the_noise_of_the_target(servers, drafter):
    """At this temperature, drafts with noise of their own would hardly ever be accepted."""
    cluster = servers(drafter)
    with measure(cluster) as traffic:
        ask(cluster, PREDICTED[0]["prompt"], max_tokens=200, temperature=2, seed=1)
    assert counts(traffic)["accepted"] > 40


def test_status_and_metrics_show_acceptance_by_depth():
    def samples(name):
        page = requests.get(cluster.url + "/metrics", timeout=cluster.patience).text
        pattern = rf'^baton_worker_{name}{{.*role="decode".*}} (\d+)$'
        return [int(sample) for sample in re.findall(pattern, page, re.MULTILINE)]

    with speculating("mtp", *SPLIT) as cluster:
        total = count(cluster, PREDICTED[0])
        shown = cluster.worker("decode")["speculation"]
        steps = [23 - total["accepted"]]  # The prompt gives the first of 24 tokens.
        wait_until(lambda: samples("speculation_request_steps_total") == steps, "the metrics", 10)
        for name, number in total.items():
            by_depth = shown[f"{name}_by_depth"]
            assert (len(by_depth), sum(by_depth)) == (3, number)
            assert by_depth == sorted(by_depth, reverse=True)
            assert samples(f"drafts_{name}_total") == by_depth
        assert samples("speculation_budget_tokens") == [shown["budget"]]
    assert (shown["drafter"], shown["dynamic"], shown["batch"]) == ("mtp", False, 1)
