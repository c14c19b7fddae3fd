"""Prefill on one host and decode on another, with the cable pulled in mid-transfer."""

from concurrent.futures import ThreadPoolExecutor

from faults.namespaces import WITH_OWN_SYSFS, two_hosts
from faults.support import PAIR, StrictFleet, fresh_prompt
from harness import wait_until
from harness.answers import ask, measure, pages


class SplitFleet(StrictFleet):
    """Prefill runs in `far`, and the rest where the caller is."""

    def __init__(self, near, far, *flags, **options):
        super().__init__(*flags, environment={"UCX_TLS": "tcp"}, **options)
        self.far = far
        self.variables["BATON_WORKER_SECRET"] = "partition"
        for name, host in zip(PAIR, (far, near), strict=True):
            self.members[name].host = host.address
            self.members[name].wrapper = WITH_OWN_SYSFS

    def start(self, name):
        if name != "prefill-0":
            return super().start(name)
        with self.far.entered():
            return super().start(name)


def test_partition_in_mid_transfer(slow, slow_combined):
    prompts = [fresh_prompt(length) for length in (100, 1200, 100, 100)]
    before, cut, during, after = ((prompt, ask(slow_combined, prompt)) for prompt in prompts)
    timeout = ("--transfer-timeout", 2)

    def assert_hands_off(prompt, expected):
        with measure(fleet) as traffic:
            assert ask(fleet, prompt) == expected
        traffic.assert_handed_off(pages(len(prompt)))

    def received():
        return fleet.status_of("decode-0")["kv_bytes_received"]

    with (
        two_hosts() as (near, far),
        near.entered(),
        SplitFleet(near, far, (*timeout, "--chunk-tokens", 2), timeout, model=slow) as fleet,
        ThreadPoolExecutor(1) as pool,
    ):
        assert fleet.links()[PAIR]["kind"] == "tcp"
        assert_hands_off(*before)

        start = received()
        answer = pool.submit(ask, fleet, cut[0])
        wait_until(lambda: received() > start, "pages to move")
        far.ip("link", "set", "cable", "down")
        assert answer.result() == cut[1]
        assert fleet.fallbacks() == {"timeout": 1}
        decode = fleet.status_of("decode-0")
        arrived = (decode["kv_bytes_received"] - start) // decode["page_bytes"] * 16
        assert decode["prompt_tokens_computed"] == len(cut[0]) - arrived

        wait_until(lambda: fleet.status_of("prefill-0")["state"] == "down", "prefill to be missed")
        assert ask(fleet, during[0]) == during[1]
        assert fleet.fallbacks() == {"timeout": 1, "no_link": 1}

        far.ip("link", "set", "cable", "up")
        fleet.wait_linked()
        fleet.wait_clean()
        assert_hands_off(*after)
