"""Where a worker's pages travel, and flags that cannot be used."""

import socket
from pathlib import Path

import pytest

from faults.namespaces import WITH_OWN_SYSFS, two_hosts
from faults.support import StrictFleet
from harness.answers import ask, measure, pages, random_prompt
from security.guarded import QWEN, run


def listening():
    """The IPv4 addresses and ports in this thread's network namespace."""
    rows = (line.split() for line in Path("/proc/thread-self/net/tcp").read_text().splitlines())
    ends = (row[1].split(":") for row in rows if row[3] == "0A")
    return {(socket.inet_ntoa(bytes.fromhex(ip)[::-1]), int(port, 16)) for ip, port in ends}


def test_ucx_listens_only_where_it_is_told_and_says_when_no_port_is_left():
    class Unlinked(StrictFleet):
        def healthy(self):
            return "--ucx-port-range 20000-20001 is free" in self.log()

    with two_hosts() as (near, _), near.entered():
        flags = ("--advertise-address", near.address, "--ucx-port-range", "20000-20001")
        fleet = Unlinked(flags, flags, environment={"UCX_TLS": "tcp"})
        fleet.variables["BATON_WORKER_SECRET"] = "secret"
        for member in fleet.members.values():
            member.host, member.wrapper = near.address, WITH_OWN_SYSFS
        taken = [socket.create_server((near.address, port)) for port in (20000, 20001)]
        with fleet:
            for server in taken:
                server.close()
            fleet.wait_linked()
            with measure(fleet) as traffic:
                ask(fleet, random_prompt(40))
            traffic.assert_handed_off(pages(40))
            ours = {fleet.http_port, fleet.grpc_port, *(m.port for m in fleet.members.values())}
            others = {(ip, port) for ip, port in listening() if port not in ours}
            assert others == {(near.address, 20000), (near.address, 20001)}


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("baton-decode --advertise-address pod", "--advertise-address: 'pod' is not an IP"),
        ("baton-decode --advertise-address 192.0.2.9", "no interface of this machine has"),
        ("baton-prefill --ucx-port-range 9-3", "--ucx-port-range: '9-3' is not FIRST-LAST"),
        ("baton-router --decode-dns workers", "--decode-dns: 'workers' is not NAME:PORT"),
        ("baton-router --decode 127.0.0.1:1 --decode-dns a:1", "--decode-dns or --decode, not"),
        ("baton-router", "--decode needs at least one HOST:PORT, or give --decode-dns"),
    ],
)
def test_a_bad_flag_is_named(command, named):
    result = run(*command.split(), "--model", QWEN)
    assert result.returncode in (1, 2)
    (line,) = result.stderr.splitlines()
    assert named in line
