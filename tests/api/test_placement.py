"""Requests outlive a decode worker that goes before their first token."""

import signal
from concurrent.futures import ThreadPoolExecutor

from harness import wait_until
from harness.fleet import Fleet


def test_a_request_whose_worker_dies_before_answering_goes_to_another():
    with Fleet(prefills=0, decodes=2) as fleet, ThreadPoolExecutor(2) as pool:

        def ask():
            return fleet.complete("Say it:", temperature=0)["choices"][0]["text"]

        expected = ask()
        fleet.process["decode-0"].send_signal(signal.SIGSTOP)
        # The first to be placed goes to the frozen worker, and the second to the other.
        answers = [pool.submit(ask) for _ in range(2)]
        try:
            wait_until(lambda: any(answer.done() for answer in answers), "one answer")
        finally:
            fleet.stop("decode-0", signal.SIGKILL)
        assert [answer.result() for answer in answers] == [expected] * 2
        wait_until(lambda: "placed again, because decode worker decode-0" in fleet.log(), "the log")
