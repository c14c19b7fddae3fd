"""A bit that flips on the way is caught, and the answer is still right."""

import math

import pytest

from faults.support import PAIR, StrictFleet, abandoned, assert_hands_off, fresh_prompt
from harness import wait_until
from harness.answers import ask, measure, pages


@pytest.fixture
def fleet(relay):
    fleet = StrictFleet(("--chunk-tokens", 64))
    relay.divert(fleet)
    with fleet:
        yield fleet


def test_one_flipped_bit_is_read_again(fleet, relay, combined):
    prompt = fresh_prompt(200)
    relay.data.flips_left = 1
    with measure(fleet) as traffic:
        assert ask(fleet, prompt) == ask(combined, prompt)
    assert relay.data.flips_left == 0
    traffic.assert_handed_off(pages(200))
    assert fleet.worker("decode")["checksum_mismatches"] == 1
    assert fleet.links()[PAIR]["state"] == "ready"


def test_a_link_that_keeps_flipping_bits_is_not_used_until_it_stops(fleet, relay, combined):
    def mismatches():
        return fleet.worker("decode")["checksum_mismatches"]

    prompt, other = fresh_prompt(200), fresh_prompt(200)
    relay.data.flips_left = math.inf
    assert ask(fleet, prompt) == ask(combined, prompt)
    assert fleet.fallbacks() == {"checksum": 1}
    assert "checksum" in fleet.wait_broken()["problem"]

    # The request's two reads, and then two for each of two trials.
    wait_until(lambda: mismatches() >= 6, "trials to fail")
    with measure(fleet) as traffic:
        assert ask(fleet, other) == ask(combined, other)
    assert traffic.prefill["prompt_tokens_computed"] == 0
    assert fleet.fallbacks() == {"checksum": 1, "no_link": 1}
    assert fleet.worker("decode")["kv_bytes_received"] == 0
    assert "checksum" in fleet.wait_broken()["problem"]

    # What decode cached is what it computed, not what it was sent.
    longer = prompt + fresh_prompt(20)
    answer = ask(fleet, longer)
    assert answer == ask(combined, longer)
    assert answer.cached_tokens == 192

    relay.data.flips_left = 0
    fleet.wait_linked()
    before = mismatches()
    assert_hands_off(fleet, combined, 200)
    assert mismatches() == before


def test_damaged_pages_of_a_cancelled_request_are_not_cached(fleet, relay, combined):
    prompt = fresh_prompt(200)
    with relay.data.stalled(at="pages"):
        with abandoned(fleet, prompt):
            assert relay.data.holding.wait(30)
        relay.data.flips_left = 1
        wait_until(lambda: fleet.worker("prefill")["requests"] == 0, "the cancellation")
    fleet.wait_clean()
    assert relay.data.flips_left == 0
    assert fleet.worker("decode")["pages_cached"] == 0

    with measure(fleet) as traffic:
        assert ask(fleet, prompt) == ask(combined, prompt)
    traffic.assert_handed_off(pages(200))
