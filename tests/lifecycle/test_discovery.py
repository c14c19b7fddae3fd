"""A router follows DNS, through the system's resolver, as workers come and go."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.footprint import assert_no_growth, footprint
from faults.support import router_metric
from harness import Cluster, wait_until
from harness.answers import ask, measure, pages, random_prompt
from harness.checkpoints import copy_model, read_tensors, write_tensors
from lifecycle.dns import WORKER_PORT, DnsFleet, has_ipv6
from lifecycle.support import ONE_SEAT, Load, http_client, occupied, references

PROMPT = random_prompt(50)


@pytest.fixture(scope="module")
def expected(combined):
    """Asked before a test moves into its namespace."""
    return ask(combined, PROMPT)


@pytest.fixture(scope="module")
def retrained(tmp_path_factory):
    folder = copy_model(tmp_path_factory.mktemp("retrained") / "qwen3")
    tensors = read_tensors(folder)
    first, second = (f"model.layers.{layer}.mlp.down_proj.weight" for layer in (0, 1))
    write_tensors(folder, tensors | {first: tensors[second], second: tensors[first]})
    return folder


@pytest.fixture(scope="module")
def versions(combined, retrained):
    with Cluster("--prefill", 0, "--kv-pages", 64, model=retrained) as server:
        return {"old": references(combined), "new": references(server)}


def addresses(fleet):
    return {worker["address"] for worker in fleet.workers()}


def test_a_router_that_starts_first_waits_only_for_one_decode_worker(expected, zone):
    with DnsFleet(zone) as fleet:
        status = fleet.status()
        assert (status["healthy"], status["workers"], status["warnings"]) == (False, [], [])

        # Two pods that never come up.
        zone.addresses = {"prefill": {"127.0.1.1"}, "decode": {"127.0.1.2"}}
        fleet.add("decode-0")
        wait_until(fleet.healthy, "/health")
        assert ask(fleet, PROMPT) == expected

        zone.addresses = {"prefill": set(), "decode": {fleet.members["decode-0"].host}}
        fleet.add("prefill-0", host="::1" if has_ipv6() else "")
        fleet.wait_settled()
        with measure(fleet) as traffic:
            assert ask(fleet, PROMPT, cache_salt="again") == expected
        traffic.assert_handed_off(pages(len(PROMPT)))

        zone.failing = True
        wait_until(lambda: len(fleet.status()["warnings"]) == 2, "both lookups to fail")
        assert "cannot resolve 'decode.test'" in fleet.status()["warnings"][0]
        with measure(fleet) as traffic:
            assert ask(fleet, PROMPT, cache_salt="stale") == expected
        traffic.assert_handed_off(pages(len(PROMPT)))

        # With no prefill worker left it is a combined server, which counts no fallback.
        zone.failing = False
        fleet.remove("prefill-0")
        fleet.wait_settled()
        with measure(fleet) as traffic:
            assert ask(fleet, PROMPT, cache_salt="alone") == expected
        assert traffic.decode["local_fallbacks"] == 0


def test_a_worker_that_leaves_the_name_keeps_its_requests(expected, roomy, zone):
    with DnsFleet(zone, model=roomy) as fleet, ThreadPoolExecutor(1) as pool:
        fleet.add("decode-0", *ONE_SEAT)
        fleet.wait_settled()
        with occupied(fleet):
            waiting = pool.submit(ask, fleet, PROMPT)
            wait_until(lambda: fleet.worker("decode")["requests"] == 2, "the request to queue")
            fleet.add("decode-1")
            fleet.withdraw("decode-0")
            wait_until(lambda: fleet.status_of("decode-0")["problem"], "the router to notice")
            fleet.process["decode-0"].terminate()
            states = {"decode-0": "draining", "decode-1": "ready"}
            wait_until(lambda: {w["id"]: w["state"] for w in fleet.workers()} == states, "both")
            assert ask(fleet, PROMPT) == expected
            assert not waiting.done()
        assert waiting.result() == expected
        assert fleet.process["decode-0"].wait(30) == 0
        fleet.wait_settled()
        assert fleet.worker("decode")["tokens_generated"] == len(expected.token_ids)
        assert router_metric(fleet, "baton_router_failovers_total") == 0


def test_a_router_forgets_the_addresses_that_have_gone(zone):
    def churn(rounds):
        for number in rounds:
            hosts = {f"127.1.{number}.{last}" for last in range(1, 26)}
            zone.addresses["decode"] = hosts
            listed = {f"{host}:{WORKER_PORT}" for host in hosts}
            wait_until(lambda listed=listed: addresses(fleet) == listed, "the new addresses")

    with DnsFleet(zone) as fleet:
        churn(range(2))
        before = footprint(fleet.process["router"].pid)
        churn(range(2, 8))
        assert_no_growth(fleet.process["router"].pid, before, descriptors=4)


def test_a_roll_to_another_checkpoint_and_back_loses_no_request(versions, retrained, zone):
    with DnsFleet(zone) as fleet:
        fleet.add("prefill-0")
        fleet.add("decode-0")
        fleet.wait_settled()
        with Load(versions, *(http_client(fleet, stream) for stream in (True, False) * 2)) as load:
            for old, (version, model) in enumerate([("new", retrained), ("old", fleet.model)]):
                new = old + 1
                # Each side is first in one of the two rolls.
                for role in ("prefill", "decode")[:: 1 if old == 0 else -1]:
                    fleet.add(f"{role}-{new}", "--model", model)
                    fleet.wait_settled()
                    load.go_on()
                assert {pair: link["state"] for pair, link in fleet.links().items()} == {
                    (f"prefill-{p}", f"decode-{d}"): "ready" if p == d else "refused"
                    for p in (old, new)
                    for d in (old, new)
                }
                fleet.remove(f"prefill-{old}")
                load.go_on()
                fleet.remove(f"decode-{old}")
                load.go_on(version)
                fleet.wait_settled()
        fleet.wait_clean()
        prefill, decode = fleet.worker("prefill"), fleet.worker("decode")
        assert prefill["kv_bytes_sent"] == decode["kv_bytes_received"] > 0


def test_each_router_keeps_to_the_workers_with_its_tokenizer(expected, zone, tmp_path):
    model = copy_model(tmp_path / "retokenized")
    tokenizer = json.loads((model / "tokenizer.json").read_text())
    tokenizer["added_tokens"][0]["content"] = "<|another|>"
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    with DnsFleet(zone) as old, DnsFleet(zone, model=model) as new:
        old.add("decode-0")
        old.wait_settled()
        wait_until(
            lambda: any("tokenizer_fingerprint" in w["problem"] for w in new.workers()), "a refusal"
        )
        assert (old.healthy(), new.healthy()) == (True, False)

        # It needs no prefill worker of its kind, and the old ones need not go first.
        old.add("decode-1", "--model", model)
        wait_until(new.healthy, "the new router")
        old.wait_settled()
        for router, name in ((old, "decode-0"), (new, "decode-1")):
            assert ask(router, PROMPT) == expected
            assert router.status_of(name)["tokens_generated"] == len(expected.token_ids)
