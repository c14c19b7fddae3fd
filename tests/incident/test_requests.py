"""`baton requests`, `trace` and `cancel`."""

import json
import signal
from datetime import UTC, datetime, timedelta

import pytest
import requests

from harness import free_port, wait_until
from harness.answers import ask, random_prompt
from incident.support import Operator, endless, events_of

CANCELLED = "an operator cancelled the request"
COMMANDS = [
    ["requests"],
    ["trace", "x"],
    ["cancel", "x"],
    ["cache", "flush"],
    ["log-level"],
    ["top"],
]


def test_a_trace_tells_the_way_of_a_request_and_none_of_its_text(fleet, operator):
    body = {"prompt": "A confidential prompt. Say it:", "temperature": 0.8, "seed": 2**63 + 5}
    body |= {"max_tokens": 30, "ignore_eos": True, "priority": -3}
    headers = {"traceparent": f"00-{'c' * 32}-00f067aa0ba902b7-01"}
    reply = requests.post(fleet.url + "/v1/completions", json=body, headers=headers, timeout=60)
    name = reply.json()["id"]
    trace = operator.json("trace", name)
    assert trace == trace | {
        "id": reply.headers["x-request-id"],
        "phase": "done",
        "result": "OK",
        "prefill_ids": ["prefill-0"],
        "decode_ids": ["decode-0"],
        "prompt_tokens": len(body["prompt"]),
        "output_tokens": 30,
        "priority": -3,
        "seed": body["seed"],
        "trace_id": "c" * 32,
        "failovers": 0,
    }
    assert trace["sampling"]["temperature"] == 0.8
    assert abs(datetime.now(UTC) - datetime.fromisoformat(trace["arrived_at"])) < timedelta(hours=1)
    steps = [(kind, "decode-0") for kind in ("placed", "accepted", "first_token", "finished")]
    assert events_of(trace) == [("tokenized", ""), *steps, ("ended", "")]
    times = [event["seconds"] for event in trace["events"]]
    assert times == sorted(times) and times[-1] == trace["age_seconds"] > 0

    text = operator.text("trace", name)
    assert ["Seed", str(body["seed"])] in [line.split() for line in text.splitlines()]
    assert "with prefill on prefill-0" in text
    for private in ("confidential", reply.json()["choices"][0]["text"][:12]):
        assert private not in text + json.dumps(trace, ensure_ascii=False)


def test_the_seed_that_the_router_chose_repeats_the_reply(fleet, operator):
    fields = {"temperature": 2, "max_tokens": 50, "n": 2, "ignore_eos": True}
    first = fleet.chat("the", return_token_ids=True, **fields)
    trace = operator.json("trace", first["id"])
    assert [e["choice"] for e in trace["events"] if e["kind"] == "placed"] == [0, 1]
    # Through a double, as jq and JavaScript would pass it on.
    again = fleet.chat("the", return_token_ids=True, seed=int(float(trace["seed"])), **fields)
    assert again["choices"] == first["choices"]


def test_a_refused_request_has_a_trace_that_does_not_quote_it(fleet, operator):
    message = {"max_tokens": 1, "messages": [{"role": "user", "content": "the"}]}
    name = fleet.post("/v1/messages", message).json()["id"]
    assert name.startswith("msg_") and operator.json("trace", name)["result"] == "OK"

    refusal = fleet.post("/v1/messages", message | {"model": "confidential"})
    assert "confidential" in refusal.text
    name = refusal.headers["request-id"]
    trace = operator.json("trace", name)
    assert trace["result"].startswith("NOT_FOUND")
    assert (trace["seed"], trace["sampling"]) == (None, None)
    assert "confidential" not in operator.text("trace", name)


def test_a_queue_is_shown_and_a_cancel_frees_a_seat(fleet, operator):
    assert operator.text("requests") == "No live requests.\n"
    with endless(fleet, n=2, stream=True) as first:
        running = operator.wait_for_request(phase="decode")
        wait_until(lambda: fleet.worker("decode")["requests"] == 2, "both choices")
        with endless(fleet, "waiting") as second:
            queued = operator.wait_for_request(
                prompt_tokens=7, phase="queued", waits_for="decode-0: a seat (--max-running)"
            )
            assert queued["output_tokens"] == 0
            header, *rows = (line.split() for line in operator.text("requests").splitlines())
            assert header[:3] == ["ID", "PHASE", "AGE"]
            assert [row[0] for row in rows] == [running["id"], queued["id"]]
            assert operator.json("trace", queued["id"])["waits_for"] == queued["waits_for"]
            assert fleet.status()["router"]["requests"] == 2

            # As the worker's log names its second choice.
            assert operator.json("cancel", running["id"] + "-1")["cancelled"]
            last = json.loads(first.getresponse().read().split(b"data: ")[-1])
            assert last["error"]["message"] == CANCELLED

            operator.wait_for_request(id=queued["id"], phase="decode", waits_for="")
            assert operator.text("cancel", "cmpl-" + queued["id"]).startswith("Cancelled ")
            reply = second.getresponse()
            assert reply.status == 499
            assert json.load(reply)["error"]["message"] == CANCELLED
            fleet.wait_clean(60)
    assert operator.json("requests") == {"requests": [], "problems": []}
    assert operator.json("trace", queued["id"])["result"] == f"CANCELLED: {CANCELLED}"
    assert "no live request" in operator.error(5, "cancel", queued["id"])


def test_a_failover_is_shown_while_it_waits_and_afterwards(fleet, operator):
    with endless(fleet):
        name = operator.wait_for_request(phase="decode")["id"]

        def trace_with(kind, count):
            trace = operator.json("trace", name)
            return [e["kind"] for e in trace["events"]].count(kind) >= count and trace

        wait_until(lambda: trace_with("first_token", 1), "a token")
        fleet.stop("decode-0", signal.SIGKILL)
        wait_until(lambda: trace_with("waiting", 1), "the router to miss the worker")
        stranded = operator.wait_for_request(phase="failover")
        fleet.start("decode-0")
        trace = wait_until(lambda: trace_with("first_token", 2), "the request to go on", 120)
    kinds = [kind for kind, _ in events_of(trace)]
    assert kinds[:5] == ["tokenized", "placed", "accepted", "first_token", "lost"]
    assert kinds[-3:] == ["placed", "failover", "first_token"]
    assert f"after {stranded['output_tokens']} tokens" in trace["events"][-3]["detail"]
    assert (trace["failovers"], trace["result"]) == (1, "")


def test_status_counts_the_routers_requests_and_the_workers_work(fleet, operator):
    before = fleet.status()
    ask(fleet, random_prompt(40))
    assert fleet.post("/v1/completions", {"prompt": "a", "model": "other"}).status_code == 404
    with endless(fleet, timeout=0.01) as late:
        assert late.getresponse().status == 504
    after = fleet.status()
    router = after["router"]
    counts = ("requests_finished", "requests_failed")
    assert [router[name] - before["router"][name] for name in counts] == [1, 1]
    for latency in (router["first_token_seconds"], router["between_tokens_seconds"]):
        assert 0 < latency["p50"] <= latency["p95"] <= latency["p99"]
    for old, new in zip(before["workers"], after["workers"], strict=True):
        assert new["prompt_tokens_received"] - old["prompt_tokens_received"] >= 40
        assert (new["release"], new["protocol_version"] > 0) == (router["release"], True)
        assert new["busy_seconds"] > old["busy_seconds"]


@pytest.mark.parametrize("command", ["trace", "cancel"])
def test_a_bad_id_is_one_line(operator, command):
    assert "'a\\x0a\\x1b[2Jb'" in operator.error(5, command, "a\n\x1b[2Jb")
    assert "no live" in operator.error(5, command, "f" * 20_000)
    assert "empty" in operator.error(2, command, "")
    assert "UTF-8" in operator.error(2, command, "\udcff")


@pytest.mark.parametrize("command", COMMANDS, ids=" ".join)
def test_an_unreachable_router_is_one_line(command):
    address = f"127.0.0.1:{free_port()}"
    assert f"no router answers at {address}" in Operator(address).error(3, *command)


def test_a_workers_port_is_not_taken_for_a_routers(fleet):
    worker = Operator(f"127.0.0.1:{fleet.members['decode-0'].port}")
    assert "no router" in worker.error(1, "requests")
