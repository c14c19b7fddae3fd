"""A worker killed while pages pour from one to the other takes nothing else with it."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.footprint import assert_no_growth, footprint
from faults.support import FULL, StrictFleet, assert_hands_off, fresh_prompt
from harness import wait_until
from harness.answers import ask


@pytest.mark.parametrize("transports", ["all", "tcp"])
@pytest.mark.parametrize(
    ("victim", "survivor"), [("prefill-0", "decode-0"), ("decode-0", "prefill-0")]
)
def test_the_survivor_lets_go_of_everything(slow, slow_combined, victim, survivor, transports):
    # Prefill has both prompts cached and decode has room for one, so it does little but pull.
    prompts = [fresh_prompt(161), fresh_prompt(161)]
    cases = [(prompt, ask(slow_combined, prompt, max_tokens=1)) for prompt in prompts]
    done = threading.Event()

    def keep_asking():
        for prompt, expected in itertools.cycle(cases):
            if done.is_set():
                return
            try:
                answer = ask(fleet, prompt, max_tokens=1)
            except AssertionError as error:
                assert victim == "decode-0" and "decode worker" in str(error)
                done.wait(0.05)
            else:
                assert answer == expected

    def wait_for_traffic():
        def received():
            return fleet.status_of("decode-0")["kv_bytes_received"]

        enough = received() + 16_000_000
        wait_until(lambda: received() > enough, "pages to move")

    fleet = StrictFleet(decode=("--kv-pages", 11), model=slow, environment={"UCX_TLS": transports})
    with fleet, ThreadPoolExecutor(2) as pool:
        pid = fleet.process[survivor].pid
        before = footprint(pid)
        clients = [pool.submit(keep_asking) for _ in range(2)]
        try:
            for _ in range(20 if FULL else 2):
                wait_for_traffic()
                fleet.restart(victim)
                fleet.wait_linked()
        finally:
            done.set()
        for client in clients:
            client.result()
        assert "timeout" not in fleet.fallbacks()
        assert_hands_off(fleet, slow_combined)
        assert_no_growth(pid, before, descriptors=0, shared_mappings=0)
