"""TLS on both front ends."""

import socket
import ssl

import pytest
import requests
from guarded import (
    COMPLETIONS,
    SHORT,
    UP,
    Rpc,
    bearer,
    failure,
    is_alive,
    make_certificate,
    open_channel,
    refused,
    run,
)

from harness import Cluster, wait_until


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    make_certificate(folder, "authority", "DNS:authority.invalid")
    make_certificate(folder, "stranger", "DNS:localhost")
    # It does not name 127.0.0.1, at which `baton up` must reach its router all the same.
    make_certificate(folder, "server", "DNS:localhost", signer="authority")
    return folder


@pytest.fixture(scope="module")
def cluster(folder):
    flags = ["--tls-cert", folder / "server.pem", "--tls-key", folder / "server.key"]
    cluster = Cluster(*flags, "--prefill", 0, "--kv-pages", 64, "--admin-key", "admin")
    cluster.url = f"https://localhost:{cluster.http_port}"
    cluster.grpc_address = f"localhost:{cluster.grpc_port}"
    cluster.authority = str(folder / "authority.pem")
    with cluster:
        wait_until(lambda: " at https://127.0.0.1:" in cluster.log(), "`up` to say it is ready")
        yield cluster


def test_https_carries_large_bodies_and_streams(cluster):
    body = {"prompt": "Say it:", "temperature": 0, "max_tokens": 30, "logprobs": 20}
    whole = cluster.complete(**body, padding="x" * 3_000_000)["choices"][0]["text"]
    assert whole
    assert "".join(e["choices"][0]["text"] for e in cluster.stream(COMPLETIONS, body)) == whole


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_a_connection_serves_several_requests_and_ends_cleanly(cluster, version):
    context = ssl.create_default_context(cafile=cluster.authority)
    context.maximum_version = version
    with (
        socket.create_connection(("127.0.0.1", cluster.http_port), timeout=30) as plain,
        context.wrap_socket(plain, server_hostname="localhost", suppress_ragged_eofs=False) as tls,
    ):
        tls.sendall(b"GET /health HTTP/1.1\r\n\r\nGET /health HTTP/1.0\r\n\r\n")
        assert tls.makefile("rb").read().count(b"HTTP/1.1 200") == 2


def test_plain_text_and_broken_handshakes_are_turned_away(cluster):
    response = requests.post(f"http://127.0.0.1:{cluster.http_port}", json=SHORT, timeout=60)
    assert response.status_code == 400
    assert "https://" in response.text
    with socket.create_connection(("127.0.0.1", cluster.http_port), timeout=30) as client:
        client.sendall(b"\x16\x03\x01\x00\x08nonsense")
        assert client.makefile("rb").read()[:1] == b"\x15"  # An alert.
    with open_channel(cluster.grpc_address) as channel:
        assert not is_alive(channel)
    assert cluster.healthy()


def test_grpc_over_tls_still_checks_keys(cluster, folder):
    with open_channel(cluster.grpc_address, folder / "authority.pem") as channel:
        rpc = Rpc(channel)
        assert rpc.generate({})[-1].usage.completion_tokens > 0
        assert rpc("Admin.GetStatus", bearer("admin")).healthy
        with refused("UNAUTHENTICATED"):
            rpc("Admin.GetStatus", {})


def test_the_commands_check_the_certificate(cluster, folder):
    status = ("baton", "status", "--admin-key", "admin", "--router", cluster.grpc_address)
    assert "healthy" in run(*status, "--tls-ca", cluster.authority).stdout
    assert "healthy" in run(*status, BATON_TLS_CA=cluster.authority).stdout
    assert "needs --tls" in failure(*status)
    assert "certificate" in failure(*status, "--tls")
    assert "certificate" in failure(*status, "--tls-ca", folder / "stranger.pem")
    unnamed = ("--router", f"127.0.0.1:{cluster.grpc_port}")
    assert "certificate" in failure(*status, *unnamed, "--tls-ca", cluster.authority)
    assert "no PEM certificate" in failure(*status, "--tls-ca", folder / "server.key")


@pytest.mark.parametrize(
    ("certificate", "key", "named"),
    [
        ("server.pem", None, "together"),
        ("missing.pem", "server.key", "missing.pem"),
        ("server.key", "server.key", "no usable PEM certificate"),
        ("server.pem", "server.pem", "no unencrypted PEM private key"),
        ("server.pem", "stranger.key", "is not the key of"),
    ],
)
def test_bad_files_stop_the_start(folder, certificate, key, named):
    flags = ["--tls-cert", folder / certificate, *(["--tls-key", folder / key] if key else [])]
    assert named in failure(*UP, *flags)
