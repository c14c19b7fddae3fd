"""The workers' secret, listening beyond loopback, and the limits on connections."""

import socket
from contextlib import ExitStack

import pytest
import requests
from guarded import (
    COMPLETIONS,
    QWEN,
    SHORT,
    UP,
    bearer,
    failure,
    is_alive,
    open_channel,
    refused,
    run,
)

from faults.namespaces import WITH_OWN_SYSFS, two_hosts
from harness import Cluster, free_port, wait_until
from harness.answers import ask, measure, random_prompt
from harness.fleet import Fleet

SECRET = "BATON_WORKER_SECRET"
STATUS = ["Worker/GetStatus", "Worker/WatchStatus", "Worker/WatchCache", "Worker/DescribeHost"]
METHODS = {
    "decode": [*STATUS, "Decode/Link", "Decode/MeasureLink", "Decode/Generate"],
    "prefill": [*STATUS, "Prefill/Compute", "Transfer/Handshake", "Transfer/Session"],
}


def test_workers_answer_only_those_with_their_secret():
    fleet = Fleet(decode=("--local-prefill-tokens", 0))
    fleet.variables[SECRET] = "ours"
    with fleet:
        with measure(fleet) as traffic:
            ask(fleet, random_prompt(40))
        traffic.assert_handed_off(3)

        for member in fleet.members.values():
            with open_channel(f"127.0.0.1:{member.port}") as channel:
                assert is_alive(channel)
                status = channel.unary_unary("/baton.v1.Worker/GetStatus")
                assert status(b"", metadata=tuple(bearer("ours").items()), timeout=30)
                for method in METHODS[member.role]:
                    for metadata in ((), tuple(bearer("our").items())):
                        call = channel.unary_stream(f"/baton.v1.{method}")
                        with refused("UNAUTHENTICATED"):
                            next(call(b"", metadata=metadata, timeout=30))


def test_status_says_that_the_secrets_differ():
    class Mismatched(Fleet):
        def healthy(self):
            result = run("baton", "status", "--router", self.grpc_address)
            return f"does not have this worker's {SECRET}" in result.stdout

    fleet = Mismatched(prefills=0, environment={SECRET: "theirs"})
    fleet.variables[SECRET] = "ours"
    with fleet:
        assert not fleet.status()["healthy"]


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        (UP, "BATON_API_KEY"),
        (("baton-router", "--model", QWEN, "--decode", f"127.0.0.1:{free_port()}"), "--api-key"),
        (("baton-prefill", "--model", QWEN), SECRET),
        (("baton-decode", "--model", QWEN), SECRET),
    ],
)
def test_an_open_server_stays_on_loopback(command, remedy):
    # An address for documentation, which no machine has. The admin key guards only Admin.
    error = failure(*command, "--host", "192.0.2.1", BATON_ADMIN_KEY="admin")
    assert remedy in error
    assert "add --allow-unauthenticated" in error


def test_a_secret_that_cannot_be_sent_is_refused():
    for command in (UP, ("baton-decode", "--model", QWEN)):
        assert f"{SECRET} must be" in failure(*command, **{SECRET: "pasted\n"})


@pytest.mark.parametrize("flags", [("--allow-unauthenticated",), ("--api-key", "key")])
def test_a_key_or_the_flag_opens_it_to_another_host(flags):
    with two_hosts() as (near, far), near.entered():
        flags += ("--host", "0.0.0.0", "--prefill", 0, "--kv-pages", 64)
        with Cluster(*flags) as cluster, far.entered(), requests.Session() as session:
            session.trust_env = False
            url = f"http://{near.address}:{cluster.http_port}{COMPLETIONS}"
            assert session.post(url, json=SHORT, headers=bearer("key"), timeout=60).ok


def test_the_flag_opens_a_worker_too():
    with two_hosts() as (near, _), near.entered():
        fleet = Fleet(decode=("--allow-unauthenticated",), prefills=0)
        fleet.members["decode-0"].host = near.address
        fleet.members["decode-0"].wrapper = WITH_OWN_SYSFS
        with fleet:
            assert fleet.complete("the", max_tokens=1)["usage"]["completion_tokens"] == 1


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def test_connections_are_bounded():
    def answers():
        with open_channel(cluster.grpc_address) as channel:
            return is_alive(channel)

    with Cluster("--prefill", 0, "--kv-pages", 64, "--max-connections", 3) as cluster:
        wait_until(lambda: "Serving" in cluster.log(), "`up` to be done with its own connection")
        with ExitStack() as held:
            for port in (cluster.http_port, cluster.grpc_port) * 3:
                held.enter_context(connect(port))
            with connect(cluster.http_port) as extra:
                assert b"too many connections" in extra.makefile("rb").read()
            assert not answers()
        wait_until(lambda: cluster.healthy() and answers(), "closed connections to make room")


def test_idle_connections_are_closed():
    # HTTP/2's preface, empty settings, and an acknowledgement of the server's.
    opening = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + bytes.fromhex("000000040000000000")
    with Cluster("--prefill", 0, "--kv-pages", 64, "--idle-timeout", 1) as cluster:
        ports = (cluster.http_port, cluster.grpc_port, cluster.grpc_port)
        with ExitStack() as held:
            http, silent, greeted = (held.enter_context(connect(port)) for port in ports)
            greeted.sendall(opening + bytes.fromhex("000000040100000000"))
            assert http.recv(1) == b""
            silent.makefile("rb").read()  # Each would time out if it were kept open.
            assert b"idle" in greeted.makefile("rb").read()  # The reason in the GOAWAY.
        assert cluster.status()["healthy"]
