"""`baton up` adds, removes and replaces processes while it serves."""

import json
import os
import signal

from harness import Cluster, free_port, is_running, wait_until
from lifecycle.support import SAMPLING, Load, http_client, operate, probe, references
from security.guarded import Rpc, open_channel, refused

SMALL = ("--kv-pages", 64, "--threads", 1)


def members(server):
    with open_channel(server.grpc_address) as channel:
        return {member.id: member for member in Rpc(channel)("Admin.GetScale", {}).members}


def grpc_client(channel):
    """It keeps its channel, and never retries."""
    rpc = Rpc(channel)

    def send(prompt, salt):
        fields = SAMPLING | {"token_ids": {"ids": prompt}, "cache_salt": salt}
        replies = rpc("Inference.Generate", {}, **fields)
        return [token for reply in replies for token in reply.token_ids]

    return send


def test_scaling_and_replacing_everything_changes_no_token(combined):
    flags = (*SMALL, "--local-prefill-tokens", 0, "--grpc-connection-age", 1)
    with Cluster(*flags) as server, open_channel(server.grpc_address) as channel:
        clients = [http_client(server, stream) for stream in (True, False, True)]
        with Load({"same": references(combined)}, *clients, grpc_client(channel)) as load:
            for count in (3, 1):
                for role in ("prefill", "decode"):
                    operate(server, "scale", role, count)
                    assert [w["state"] for w in server.workers(role)] == ["ready"] * count
                    load.go_on()
                assert [link["state"] for link in server.status()["links"]] == ["ready"] * count**2
            operate(server, "scale", "router", 2)
            before = members(server)
            assert len(before) == 4
            for name in before:
                operate(server, "drain", name, "--replace")
                load.go_on()
        after = members(server)
        assert sorted(m.role for m in after.values()) == ["decode", "prefill", "router", "router"]
        assert not any(is_running(member.pid) for member in before.values())
        server.wait_clean()
    for name in before:
        assert f"{name} exited with status 0" in server.log()


def test_what_is_removed_stays_away_and_what_is_impossible_changes_nothing(tmp_path):
    targets = tmp_path / "targets.json"
    with (
        Cluster(*SMALL, "--metrics-targets", targets) as server,
        open_channel(server.grpc_address) as channel,
    ):
        rpc = Rpc(channel)
        for code, cause, change in [
            ("INVALID_ARGUMENT", "prefill, decode or router", {"role": "cook", "count": 1}),
            ("INVALID_ARGUMENT", "not -1", {"role": "decode", "count": -1}),
            ("NOT_FOUND", "'prefill-0'", {"role": "decode", "count": 1, "remove": ["prefill-0"]}),
            ("FAILED_PRECONDITION", "without a router", {"role": "router", "count": 0}),
        ]:
            with refused(code) as caught:
                rpc("Admin.SetScale", {}, **change)
            assert cause in caught.value.details()
        scale = rpc("Admin.SetScale", {}, role="prefill", count=0, dry_run=True)
        assert dict(scale.wanted) == {"prefill": 1, "decode": 1, "router": 1}

        rpc("Admin.SetScale", {}, role="prefill", count=0)
        wait_until(lambda: set(members(server)) == {"decode-0", "router"}, "it to go")
        wait_until(lambda: not server.workers("prefill"), "the router to drop it")
        assert len(json.loads(targets.read_text())[0]["targets"]) == 1

        # A router that restarts learns the present workers, not those of its first start.
        os.kill(members(server)["router"].pid, signal.SIGKILL)
        wait_until(lambda: "router ended on signal 9" in server.log(), "`up` to notice")
        wait_until(server.healthy, "the router to come back")
        assert [worker["id"] for worker in server.workers()] == ["decode-0"]


def test_with_no_decode_worker_a_new_router_still_takes_over():
    with Cluster(*SMALL, "--prefill", 0) as server:
        operate(server, "scale", "decode", 0, "--force")
        operate(server, "drain", "router", "--replace")
        assert set(members(server)) == {"router-1"}
        assert not server.healthy()
        operate(server, "scale", "decode", 1)
        assert server.complete("the", max_tokens=1)["usage"]["completion_tokens"] == 1


def test_up_is_probed_and_keeps_its_variables_from_its_children():
    port = free_port()
    server = Cluster(*SMALL, "--probe-port", port, "--drain-delay", 3600)
    # Each would stop a child from starting.
    server.variables = {
        "BATON_DECODE_DNS": "no port",
        "BATON_UCX_PORT_RANGE": "wide",
        "BATON_ADVERTISE_ADDRESS": "here",
    }
    with server:
        wait_until(lambda: "Serving" in server.log(), "`up` to say so")
        assert (probe(port), probe(port, "baton.v1.Inference")) == (True, True)
        (up,) = server.processes
        up.terminate()
        wait_until(lambda: not server.healthy(), "/health to turn bad")
        assert (probe(port), probe(port, "baton.v1.Inference")) == (True, False)
        assert server.complete("the", max_tokens=1)["usage"]["completion_tokens"] == 1
