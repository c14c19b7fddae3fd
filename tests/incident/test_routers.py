"""The incident commands reach every router."""

import json
import signal
import subprocess

import pytest

from harness import Cluster, wait_until
from incident.support import ENDLESS, ROOMY, Operator, PatientFleet, endless
from security.guarded import Rpc, bearer, make_certificate, open_channel, refused

SECOND = "127.0.0.2"


@pytest.fixture
def own_hosts(tmp_path):
    """A prefix for a command, to which alone routers.test is two loopback addresses."""
    hosts = tmp_path / "hosts"
    hosts.write_text(f"127.0.0.1 routers.test\n{SECOND} routers.test\n")
    script = 'mount --bind "$0" /etc/hosts && RESOLV_MULTI=on exec "$@"'
    wrapper = ("unshare", "--map-root-user", "--mount", "sh", "-c", script, hosts)
    if subprocess.run([*wrapper, "true"], capture_output=True, timeout=60).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    return wrapper


def test_every_address_of_a_name(model, own_hosts):
    with PatientFleet((), ROOMY, prefills=0, model=model) as fleet:
        flags = (*fleet.process["router"].args[1:], "--host", SECOND, "--id", "second")
        second = fleet.spawn("baton-router", *flags)
        alone = Operator(f"{SECOND}:{fleet.grpc_port}")
        wait_until(lambda: ": healthy" in alone.run("status").stdout, "the second router", 60)
        first = fleet.status()["router"]["id"]
        operator = Operator(f"routers.test:{fleet.grpc_port}", wrapper=own_hosts)

        levels = operator.json("log-level", "warn")["processes"]
        assert [(one["id"], one["previous"]) for one in levels][2:] == [("decode-0", "info")]
        assert [(one["id"], one["level"]) for one in levels][:2] == [
            (first, "warn"),
            ("second", "warn"),
        ]
        with endless(fleet, host=SECOND):
            older = operator.wait_for_request(router_id="second")["id"]
            with endless(fleet):
                newer = operator.wait_for_request(router_id=first)["id"]
                rows = [line.split()[:2] for line in operator.text("requests").splitlines()]
                assert sorted(rows[1:]) == sorted([[older, "second"], [newer, first]])
                routers = operator.json("top", "--interval", 0.1)["routers"]
                assert {one["id"]: one["requests"] for one in routers} == {first: 1, "second": 1}
                operator.text("cancel", older)
                assert operator.json("trace", older)["result"].startswith("CANCELLED")

                # What a missing router might know is not reported as unknown.
                second.send_signal(signal.SIGKILL)
                second.wait(60)
                assert SECOND in operator.error(3, "trace", older)
                assert operator.json("trace", newer)["router_id"] == first
                partial = operator.run("requests", "--json")
                assert partial.returncode == 3 and "1 of 2 routers" in partial.stderr
                assert [one["id"] for one in json.loads(partial.stdout)["requests"]] == [newer]


def test_every_router_of_baton_up_under_tls_and_keys(model, tmp_path):
    # It does not name 127.0.0.1, at which each router is reached.
    certificate, key = make_certificate(tmp_path, "server", "DNS:localhost")
    flags = ("--tls-cert", certificate, "--tls-key", key, "--admin-key", "admin")
    cluster = Cluster(*ROOMY, *flags, "--prefill", 0, model=model)
    cluster.url, cluster.authority = f"https://localhost:{cluster.http_port}", str(certificate)
    address = f"localhost:{cluster.grpc_port}"
    operator = Operator(address, "--tls-ca", certificate, "--admin-key", "admin")
    with cluster, open_channel(address, certificate) as public:
        for command in (["requests"], ["cancel", "x"], ["cache", "flush"], ["log-level"], ["top"]):
            assert "admin key" in Operator(address, "--tls-ca", certificate).error(4, *command)

        assert operator.run("scale", "router", 2).returncode == 0
        members = Rpc(public)("Admin.GetScale", bearer("admin")).members
        routers = {member.id: member for member in members if member.role == "router"}
        assert len(routers) == 2
        for name, member in routers.items():
            own = member.grpc_address.replace("127.0.0.1", "localhost")
            with open_channel(own, certificate) as channel:
                stream = Rpc(channel)("Inference.Generate", {}, text="the", **ENDLESS)
                request = next(stream).id
                operator.wait_for_request(id=request, router_id=name)
                operator.text("cancel", request)
                with refused("CANCELLED"):
                    list(stream)
                assert stream.details() == "an operator cancelled the request"
        listed = [one["id"] for one in operator.json("log-level")["processes"]]
        assert listed == [*routers, "decode-0"]
