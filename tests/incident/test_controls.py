"""`baton cache flush` and `log-level`, and Admin.DrainWorker."""

import json
import re
import signal
from itertools import permutations

import pytest

from harness import wait_until
from harness.answers import ask, random_prompt
from incident.support import ROOMY, Operator, PatientFleet, endless
from security.guarded import Rpc, open_channel, refused


def test_a_flush_empties_the_caches_and_changes_no_token(fleet, operator):
    prompt = random_prompt(100)
    answer = ask(fleet, prompt)
    assert ask(fleet, prompt).cached_tokens == 96
    fleet.wait_clean(60)
    cached = {worker["id"]: worker["pages_cached"] for worker in fleet.workers()}
    assert all(cached.values())

    (flushed,) = operator.json("cache", "flush", "--worker", "decode-0")["workers"]
    assert flushed == {"id": "decode-0", "pages": cached["decode-0"], "problem": ""}
    rows = [line.split() for line in operator.text("cache", "flush").splitlines()[1:]]
    assert rows == [["prefill-0", str(cached["prefill-0"])], ["decode-0", "0"]]
    assert [worker["pages_cached"] for worker in fleet.workers()] == [0, 0]
    again = ask(fleet, prompt)
    assert (again, again.cached_tokens) == (answer, 0)
    assert "'nobody'" in operator.error(5, "cache", "flush", "--worker", "nobody")


def test_the_device_times_steps_only_at_the_debug_level(fleet, operator):
    def timed_steps(level):
        operator.text("log-level", level, "--process", "decode-0")
        start = len(fleet.log())
        ask(fleet, "the", max_tokens=8)
        pattern = r"decode-0 debug: the device was idle for (\S+) us, then ran a step for (\S+) us"
        return re.findall(pattern, fleet.log()[start:])

    steps = timed_steps("debug")
    assert len(steps) >= 6  # Prefill made one token, and the first step has none before it.
    assert all(float(idle) >= 0 and float(busy) > 0 for idle, busy in steps)
    assert timed_steps("info") == []


def test_log_levels_change_at_run_time(fleet, operator):
    def levels(*arguments):
        processes = operator.json("log-level", *arguments)["processes"]
        return {one["id"]: (one["previous"], one["level"]) for one in processes}

    def logged():
        name = fleet.complete("the", max_tokens=1)["id"].removeprefix("cmpl-")
        return {line.split()[1] for line in fleet.log().splitlines() if name in line}

    everyone = [fleet.status()["router"]["id"], "prefill-0", "decode-0"]
    levels("info")
    assert levels() == dict.fromkeys(everyone, ("info", "info"))
    assert logged() == {everyone[0]}
    assert levels("debug", "--process", "prefill-0") == {"prefill-0": ("info", "debug")}
    assert levels("error", "--process", everyone[0]) == {everyone[0]: ("info", "error")}
    assert logged() == {"prefill-0"}
    assert levels("debug")["prefill-0"] == ("debug", "debug")
    assert logged() == set(everyone)
    assert operator.text("log-level", "info").count("info (was debug)") == 3

    assert "'nobody'" in operator.error(5, "log-level", "warn", "--process", "nobody")
    assert operator.run("log-level", "loud").returncode == 2
    with open_channel(fleet.grpc_address) as channel, refused("INVALID_ARGUMENT"):
        Rpc(channel)("Admin.SetLogLevel", {}, level="loud")
    assert levels() == dict.fromkeys(everyone, ("info", "info"))


def test_a_worker_that_is_down_is_named_and_the_rest_obey(fleet, operator):
    fleet.stop("prefill-0", signal.SIGKILL)
    try:
        wait_until(lambda: fleet.status_of("prefill-0")["state"] == "down", "the loss")
        for command, key in ((["cache", "flush"], "workers"), (["log-level"], "processes")):
            result = operator.run(*command, "--json")
            assert result.returncode == 3 and "prefill-0: it is down" in result.stderr
            problems = [one["problem"] for one in json.loads(result.stdout)[key]]
            assert problems[-2:] == ["it is down", ""]
    finally:
        fleet.start("prefill-0")


@pytest.fixture(scope="module")
def pair(model):
    flags = (*ROOMY, "--drain-timeout", 3600)
    with PatientFleet((), flags, prefills=0, decodes=2, model=model) as running:
        yield running


@pytest.mark.parametrize(("flushed", "other"), list(permutations(["decode-0", "decode-1"])))
def test_placement_forgets_a_flushed_prefix(pair, flushed, other):
    operator, prompt = Operator(pair.grpc_address), random_prompt(1025, flushed)
    sampling = {"top_p": 1, "repetition_penalty": 1}
    request = {"prompt": prompt, "max_tokens": 1, "sampling": sampling}
    for member in pair.members.values():
        with open_channel(f"127.0.0.1:{member.port}") as channel:
            list(Rpc(channel)("Decode.Generate", {}, request=request))

    # An index lags a little, and a request that it misplaces fills the cache again.
    def goes_to_the_other():
        operator.text("cache", "flush", "--worker", flushed)
        pair.status()
        name = pair.complete(prompt, max_tokens=1)["id"]
        return operator.json("trace", name)["decode_ids"] == [other]

    wait_until(goes_to_the_other, "the router to forget the prefix", 60)


def test_a_drained_worker_finishes_its_requests_and_exits(pair):
    operator = Operator(pair.grpc_address)
    with open_channel(pair.grpc_address) as channel:
        rpc = Rpc(channel)
        with endless(pair):
            request = operator.wait_for_request(phase="decode")
            (busy,) = request["decode_ids"]
            (idle,) = pair.members.keys() - {busy}
            rpc("Admin.DrainWorker", {}, id=busy)
            wait_until(lambda: pair.status_of(busy)["state"] == "draining", "the drain")
            rpc("Admin.DrainWorker", {}, id=busy)
            with refused("FAILED_PRECONDITION"):
                rpc("Admin.DrainWorker", {}, id=idle)
            operator.wait_for_request(id=request["id"], decode_ids=[busy], waits_for="")
        assert pair.process[busy].wait(60) == 0
        rpc("Admin.DrainWorker", {}, id=idle, force=True)
        assert pair.process[idle].wait(60) == 0
        with refused("UNIMPLEMENTED"):
            rpc("Admin.GetScale", {})
    for name in pair.members:
        pair.start(name)
    pair.wait_linked()
