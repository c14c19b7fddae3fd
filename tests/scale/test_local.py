"""`baton scale` and `baton drain` on real processes: under `baton up`, and started by hand."""

import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from faults.support import StrictFleet, fresh_prompt
from harness import Cluster, free_port, is_running, wait_until
from harness.answers import ask, ask_at_once
from scale.support import refusal, report, started


@pytest.fixture(scope="module")
def server():
    """Each test leaves it with one process of each role."""
    with Cluster("--kv-pages", 300, "--threads", 1) as running:
        running.flag = ("--router", running.grpc_address)
        yield running


def pids(server, role):
    return {w["id"]: w["pid"] for w in server.workers(role) if w["state"] == "ready"}


def test_the_least_loaded_go_and_are_not_started_again(server):
    (first,) = pids(server, "decode")
    assert report("scale", "decode", 3, "--dry-run", *server.flag)["done"] is False
    assert len(server.workers("decode")) == 1
    grown = report("scale", "decode", 3, *server.flag)
    before = pids(server, "decode")
    assert grown["done"] and set(before) == {first, *grown["added"]} and len(before) == 3

    # Of idle workers the newest would go, so leave it alone with a cache that is worth keeping.
    *others, newest = first, *grown["added"]

    def newest_is_used():
        ask_at_once(server, [{"prompt": fresh_prompt(40), "max_tokens": 200} for _ in range(6)])
        server.wait_clean()
        return any(w["pages_cached"] for w in server.workers() if w["id"] == newest)

    wait_until(newest_is_used, "a request to reach the newest", 120)
    for name in others:
        report("cache", "flush", "--worker", name, *server.flag)
    with started("scale", "decode", 1, *server.flag) as run:
        assert run.finish() == f"Scaled decode to 1; drained {', '.join(others)}\n"
    assert pids(server, "decode") == {newest: before[newest]}
    for name in others:
        assert not is_running(before[name])
        assert f"{name} exited with status 0" in server.log()
    assert report("scale", "decode", 1, *server.flag)["added"] == []


def test_the_last_decode_worker_can_be_replaced_but_needs_force_to_go(server):
    (old,) = pids(server, "decode")
    prompt = fresh_prompt(40)
    expected = ask(server, prompt)
    for command in (("drain", old), ("scale", "decode", 0), ("drain", old, "--dry-run")):
        assert "add --force" in refusal(6, *command, *server.flag)

    outcome = report("drain", old, "--replace", *server.flag)
    (new,) = pids(server, "decode")
    assert (outcome["to"], outcome["added"], outcome["removed"]) == (1, [new], [old])
    assert ask(server, prompt) == expected

    assert report("drain", new, "--force", *server.flag)["to"] == 0
    assert pids(server, "decode") == {}
    report("scale", "decode", 1, *server.flag)
    assert ask(server, prompt) == expected


def test_routers_come_and_go_behind_one_port(server):
    (added,) = report("scale", "router", 2, *server.flag)["added"]
    chosen = report("scale", "router", 1, "--dry-run", *server.flag)["chosen"]
    assert chosen == [{"id": added, "ready": True, "requests": 0}]
    assert report("drain", "router", *server.flag)["removed"] == ["router"]
    assert ask(server, fresh_prompt(20)).token_ids
    # Without a router, nothing could scale it up again.
    assert "--force" not in refusal(6, "scale", "router", 0, *server.flag)


def test_bad_input(server):
    for count in (-1, "+1", "two", 1.5, 10**10):
        assert f"cannot scale decode to {count};" in refusal(
            2, "scale", "decode", count, *server.flag
        )
    assert "prefill,decode,router" in refusal(2, "scale", "encode", 1, *server.flag)
    line = refusal(5, "drain", "nobody\n\x1b[2J", *server.flag)
    assert "name one of prefill-0, decode-" in line and "\x1b" not in line
    nobody = f"127.0.0.1:{free_port()}"
    for command in (("scale", "decode", 2), ("drain", "decode-0")):
        assert f"no router answers at {nobody}" in refusal(3, *command, "--router", nobody)


def test_the_admin_key_is_needed():
    guarded = Cluster("--prefill", 0, "--kv-pages", 300, "--admin-key", "the-key")
    with guarded:
        scale = ("scale", "decode", 2, "--dry-run", "--router", guarded.grpc_address)
        refusal(4, *scale)
        assert report(*scale, env={"BATON_ADMIN_KEY": "the-key"})["to"] == 2


def test_a_drained_prefill_worker_exits_only_after_its_last_transfer(server, relay):
    """Scenario 16, on workers that no `baton up` runs."""
    patient = ("--transfer-timeout", 600, "--drain-timeout", 600, "--threads", 1)
    fleet = StrictFleet(patient, patient, prefills=2)
    relay.divert(fleet)
    prompts = [fresh_prompt(40) for _ in range(9)]
    with fleet, ThreadPoolExecutor(len(prompts)) as pool, ExitStack() as held:
        fleet.wait_linked()
        router = ("--router", fleet.grpc_address)
        assert "no `baton up` runs" in refusal(6, "scale", "prefill", 1, *router)
        assert "no `baton up` runs" in refusal(6, "drain", "prefill-0", "--replace", *router)
        assert "add --force" in refusal(6, "drain", "decode-0", *router)
        assert "name one of" in refusal(5, "drain", "prefill-9", *router)

        def computed():
            return {w["id"]: w["prompt_tokens_computed"] for w in fleet.workers("prefill")}

        with relay.data.stalled("pages"):
            answers = [pool.submit(ask, fleet, prompt) for prompt in prompts[:8]]
            wait_until(lambda: sum(computed().values()) == 8 * 40, "eight transfers to be open")
            before = computed()
            other, drained = sorted(before, key=before.get)
            with started("drain", drained, "--timeout", 0, "--json", *router) as run:
                assert json.loads(run.finish(7))["done"] is False
            answers.append(pool.submit(ask, fleet, prompts[8]))
            wait_until(lambda: computed()[other] == before[other] + 40, "new work to go elsewhere")
            assert fleet.process[drained].poll() is None
            waiting = held.enter_context(started("drain", drained, "--json", *router))
            waiting.wait_for(f"{drained} to drain")

        assert json.loads(waiting.finish())["removed"] == [drained]
        assert fleet.process[drained].wait(60) == 0
        assert [a.result() for a in answers] == [ask(server, prompt) for prompt in prompts]
        assert fleet.fallbacks() == {}
