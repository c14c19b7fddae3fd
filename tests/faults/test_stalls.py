"""Pages that come late or never are neither leaked nor written over, and nothing deadlocks."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from faults.relay import Relay
from faults.support import FULL, PAIR, StrictFleet, abandoned, assert_hands_off, fresh_prompt
from harness import wait_until
from harness.answers import ask, ask_at_once, measure, pages

pytestmark = pytest.mark.timeout(900 if FULL else 180)
PATIENCE = 30


def diverted(relay, kv_pages, timeout=30, **counts):
    flags = ("--kv-pages", kv_pages, "--transfer-timeout", timeout)
    fleet = StrictFleet(flags, flags, **counts)
    relay.divert(fleet)
    return fleet


def test_requests_cancelled_on_a_stalled_link_leak_nothing(relay, combined):
    with diverted(relay, kv_pages=64, timeout=2) as fleet:
        for _ in range(20 if FULL else 5):
            fleet.wait_linked()
            with relay.data.stalled(), abandoned(fleet, fresh_prompt(512)):
                assert relay.data.holding.wait(PATIENCE)
            fleet.wait_clean(timeout=5)

        # Nor does the link have to come back for the pages to.
        fleet.wait_linked()
        with relay.data.stalled():
            with abandoned(fleet, fresh_prompt(512)):
                assert relay.data.holding.wait(PATIENCE)
            fleet.wait_clean(timeout=5)
            fleet.wait_broken()
        fleet.wait_linked()
        assert_hands_off(fleet, combined, 900, max_tokens=8)


def test_transfers_that_time_out_leak_nothing(relay, combined):
    with diverted(relay, kv_pages=64, timeout=2) as fleet:
        for count in range(1, 21 if FULL else 3):
            prompt = fresh_prompt(512)
            with relay.data.stalled(at="pages" if count % 2 else "anything"):
                assert ask(fleet, prompt) == ask(combined, prompt)
                fleet.wait_clean(timeout=5)
                assert fleet.fallbacks() == {"timeout": count}
                assert "--transfer-timeout" in fleet.wait_broken()["problem"]
            fleet.wait_linked()
        assert_hands_off(fleet, combined, 900, max_tokens=8)


@pytest.mark.parametrize("outlasts_timeout", [False, True], ids=["delayed", "timed_out"])
def test_late_pages_never_reach_their_next_owner(relay, combined, outlasts_timeout):
    """The pool holds one prompt, so the second request gets the pages of the cancelled one."""
    runs = (100 if FULL else 5) if not outlasts_timeout else (20 if FULL else 2)
    delay = 2 if FULL else 0.3
    fleet = diverted(relay, kv_pages=40, timeout=2 if outlasts_timeout else 30)
    with fleet, ThreadPoolExecutor(1) as pool:
        for _ in range(runs):
            prompt = fresh_prompt(512)
            expected = ask(combined, prompt, max_tokens=120)
            with relay.data.stalled(at="pages"):
                with abandoned(fleet, fresh_prompt(512)):
                    assert relay.data.holding.wait(PATIENCE)
                answer = pool.submit(ask, fleet, prompt, max_tokens=120)
                if outlasts_timeout:
                    answer.result()
                    fleet.wait_broken()
                else:
                    wait([answer], delay)
            assert answer.result() == expected

            # Had the late bytes landed after the last token, they would be in the cache now.
            fleet.wait_linked()
            again = ask(fleet, prompt, max_tokens=120)
            assert again == expected
            assert again.cached_tokens > 0 or outlasts_timeout
            fleet.wait_clean()
        if not outlasts_timeout:
            assert fleet.fallbacks() == {}
            assert fleet.links()[PAIR]["state"] == "ready"


def test_prefill_never_holds_pages_for_a_request_that_decode_has_no_room_for(relay, combined):
    """So one pair cannot admit two requests in opposite orders, however late messages are."""
    prompts = [fresh_prompt(480), fresh_prompt(480)]
    fleet = diverted(relay, kv_pages=40)
    with fleet, ThreadPoolExecutor(2) as pool, measure(fleet) as traffic:
        with relay.data.stalled():
            with relay.control.stalled():
                answers = [pool.submit(ask, fleet, prompt, max_tokens=16) for prompt in prompts]
                wait_until(lambda: fleet.worker("decode")["requests"] == 2, "both to arrive")
            assert relay.data.holding.wait(PATIENCE)
            assert fleet.worker("decode")["requests_waiting"] == 1
            assert fleet.worker("prefill")["requests"] == 1
        for prompt, answer in zip(prompts, answers, strict=True):
            assert answer.result() == ask(combined, prompt, max_tokens=16)
    traffic.assert_handed_off(2 * pages(480))


def test_full_pools_admitting_in_opposite_orders_do_not_deadlock(relay, combined):
    prompts = [fresh_prompt(480), fresh_prompt(480)]
    fleet = diverted(relay, kv_pages=40, decodes=2)
    with Relay() as late, ThreadPoolExecutor(2) as pool:
        late.divert(fleet, "decode-0")
        with fleet, measure(fleet) as traffic:
            with relay.data.stalled():
                with late.control.stalled():
                    answers = [pool.submit(ask, fleet, prompts[0], max_tokens=16)]
                    wait_until(lambda: fleet.status_of("decode-0")["pages_pinned"], "the first")
                    answers += [pool.submit(ask, fleet, prompts[1], max_tokens=16)]
                    assert relay.data.holding.wait(PATIENCE)
                # Prefill is full of the second, and the first waits there.
                wait_until(lambda: fleet.worker("prefill")["requests_waiting"], "prefill's queue")
                assert all(worker["pages_pinned"] >= pages(480) for worker in fleet.workers())
            for prompt, answer in zip(prompts, answers, strict=True):
                assert answer.result() == ask(combined, prompt, max_tokens=16)
    traffic.assert_handed_off(2 * pages(480))


@pytest.mark.parametrize("decodes", [1, 2])
def test_a_burst_through_pools_that_hold_one_prompt(combined, decodes):
    bodies = [{"prompt": fresh_prompt(480), "max_tokens": 16} for _ in range(32)]
    flags = ("--kv-pages", 40)
    with StrictFleet(flags, flags, decodes=decodes) as fleet, measure(fleet) as traffic:
        answers = ask_at_once(fleet, bodies)
    assert answers == ask_at_once(combined, bodies)
    traffic.assert_handed_off(32 * pages(480))
