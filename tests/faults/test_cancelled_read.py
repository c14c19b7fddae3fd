"""Cancelling a request lets prefill reuse pages that decode may still be reading."""

from concurrent.futures import ThreadPoolExecutor

from faults.support import StrictFleet, abandoned, fresh_prompt
from harness import wait_until
from harness.answers import ask


def test_pages_reused_after_a_cancellation_do_not_break_the_link(relay, combined):
    fleet = StrictFleet(("--kv-pages", 20))  # Too few to keep both prompts.
    relay.divert(fleet)
    first, second = fresh_prompt(250), fresh_prompt(250)

    def prefill_has_computed(tokens):
        return lambda: fleet.worker("prefill")["prompt_tokens_computed"] == tokens

    with fleet, ThreadPoolExecutor(1) as pool:
        with relay.data.stalled():
            with abandoned(fleet, first):
                wait_until(prefill_has_computed(250), "the first prompt")
                assert relay.data.holding.wait(30)
            answer = pool.submit(ask, fleet, second)
            wait_until(prefill_has_computed(500), "its pages to be overwritten")
        assert answer.result() == ask(combined, second)
        fleet.wait_clean()
        assert fleet.worker("decode")["checksum_mismatches"] == 0
        assert fleet.fallbacks() == {}
