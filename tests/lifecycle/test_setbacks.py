"""`baton up` keeps serving when a change cannot finish, or crosses a signal."""

import json
import os
import signal

import pytest

from harness import Cluster, wait_until
from harness.checkpoints import copy_model
from incident.support import Operator
from lifecycle.support import ONE_SEAT, occupied
from security.guarded import Rpc, open_channel

SMALL = ("--prefill", 0, "--kv-pages", 64, "--threads", 1)


def members(server, role):
    return {m["id"]: m for m in server.status()["scale"]["members"] if m["role"] == role}


def states(server, role):
    return {name: member["state"] for name, member in members(server, role).items()}


def test_a_replacement_that_cannot_start_is_withdrawn_without_an_outage(tmp_path):
    model = copy_model(tmp_path / "model")
    weights, hidden = model / "model.safetensors", tmp_path / "hidden"
    with Cluster(*SMALL, model=model) as server:
        operator = Operator(server.grpc_address)
        wait_until(lambda: "Serving" in server.log(), "`up` to say so")
        before = members(server, "decode")

        def wait_as_before():
            wait_until(lambda: members(server, "decode") == before, "the replacement to go", 60)
            assert server.status()["scale"]["wanted"] == {"prefill": 0, "decode": 1, "router": 1}
            server.complete("the", max_tokens=1)

        weights.rename(hidden)
        result = operator.run("drain", "decode-0", "--replace", "--timeout", 0)
        assert result.returncode == 7 and "decode is back at 1" in result.stderr
        wait_as_before()

        for undo in (("scale", "decode", 1), ("drain", "decode-3", "--force")):
            operator.text("drain", "decode-0", "--replace", "--no-wait")
            assert "decode-0 (ready), decode-" in operator.text("status")
            assert "gives that up" in operator.error(6, "drain", "decode-0", "--force")
            assert operator.run(*undo).returncode == 0
            wait_as_before()

        # Until a replacement is ready, the one that it replaces is still restarted.
        operator.text("drain", "decode-0", "--replace", "--no-wait")
        os.kill(before["decode-0"]["pid"], signal.SIGKILL)
        wait_until(lambda: "signal 9 (Killed); restarting" in server.log(), "a restart", 60)
        hidden.rename(weights)
        wait_until(lambda: states(server, "decode") == {"decode-4": "ready"}, "the takeover", 60)


@pytest.mark.parametrize("then", ["drain", "signal"])
def test_a_signalled_router_is_not_relied_on(roomy, then):
    with Cluster("--prefill", 0, *ONE_SEAT, model=roomy) as server:
        operator = Operator(server.grpc_address)
        with occupied(server):
            assert operator.run("scale", "router", 2).returncode == 0
            before = members(server, "router")
            os.kill(before["router"]["pid"], signal.SIGTERM)
            wait_until(lambda: states(server, "router")["router"] == "down", "`up` to know", 60)
            assert len(operator.json("requests")["requests"]) == 1
            if then == "signal":
                os.kill(before["router-1"]["pid"], signal.SIGTERM)
                # Somebody answers, if only to refuse, and the next one serves.
                wait_until(lambda: server.log().count("draining for up to") == 2, "its drain", 60)
                wait_until(server.healthy, "router-1 to be back", 60)
                return
            assert "add --force" in operator.error(6, "drain", "router-1")
            operator.text("drain", "router-1", "--force", "--no-wait")
            assert states(server, "router") == {"router": "down", "router-1": "ready"}
            assert server.healthy()
        wait_until(lambda: "router-1 exited with status 0" in server.log(), "the handover", 60)
        assert server.healthy()


def test_a_draining_worker_is_not_relied_on(roomy):
    with Cluster("--prefill", 0, *ONE_SEAT, model=roomy) as server:
        operator = Operator(server.grpc_address)
        with occupied(server):
            assert operator.run("scale", "decode", 2).returncode == 0
            os.kill(members(server, "decode")["decode-0"]["pid"], signal.SIGTERM)
            wait_until(lambda: server.workers()[0]["state"] == "draining", "its drain", 60)

            def noticed():
                operator.run("drain", "decode-1", "--dry-run")
                return states(server, "decode")["decode-0"] == "down"

            wait_until(noticed, "`up` to ask it", 60)
            assert "add --force" in operator.error(6, "drain", "decode-1")
            server.complete("the", max_tokens=1)


def test_the_metrics_targets_are_replaced_whole(tmp_path):
    targets, link = tmp_path / "targets.json", tmp_path / "link.json"
    targets.touch(0o600)
    link.symlink_to(targets)
    with Cluster(*SMALL, "--metrics-targets", link) as server, targets.open() as reader:
        Operator(server.grpc_address).text("scale", "decode", 0, "--force", "--no-wait")
        wait_until(lambda: json.loads(link.read_text()) == [{"targets": []}], "the change", 60)
        assert len(json.load(reader)[0]["targets"]) == 1
    assert link.is_symlink() and targets.stat().st_mode & 0o777 == 0o600
    assert sorted(tmp_path.iterdir()) == [link, targets]


def test_fingerprints_are_those_of_earlier_releases():
    """A stream moves only between workers that agree on them, so an upgrade must keep them."""
    with Cluster(*SMALL) as server, open_channel(server.grpc_address) as channel:
        (worker,) = Rpc(channel)("Admin.GetStatus", {}).workers
    assert worker.status.model.weights_fingerprint == "2b62e7bbf79ac9625d62f8335447f25c"
    assert worker.status.model.config_fingerprint == "22872964863bc5f6"
