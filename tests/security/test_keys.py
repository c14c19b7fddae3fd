"""API keys, their limits and salts, and the admin key."""

import json
import shutil
import socket
from pathlib import Path

import pytest
import requests
from guarded import (
    COMPLETIONS,
    QWEN,
    SHORT,
    UP,
    Rpc,
    bearer,
    failure,
    is_alive,
    open_channel,
    refused,
    run,
    write_keys,
)

from harness import Cluster, wait_until

ALICE, BOB, SINGLE, METERED, ADMIN = (f"sk-test-{number}" for number in range(5))
ENDLESS = {"max_tokens": 90_000, "ignore_eos": True}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")
    model = shutil.copytree(QWEN, folder / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 100_000}))
    keys = write_keys(
        folder,
        {"name": "bob", "key": BOB},
        {"name": "single", "key": SINGLE, "max_concurrent": 1},
        {"name": "metered", "key": METERED, "requests_per_minute": 2},
    )
    flags = ["--api-key", ALICE, "--api-keys-file", keys, "--admin-key", ADMIN, "--kv-pages", 6500]
    with Cluster(*flags, "--protect-metrics", model=model) as running:
        yield running


@pytest.fixture(scope="module")
def rpc(cluster):
    with open_channel(cluster.grpc_address) as channel:
        yield Rpc(channel)


def post(cluster, headers, body=SHORT, route=COMPLETIONS, **options):
    return requests.post(cluster.url + route, json=body, headers=headers, timeout=60, **options)


@pytest.mark.parametrize("headers", [bearer(ALICE), bearer(BOB), {"x-api-key": ALICE}])
def test_a_key_opens_both_front_ends(cluster, rpc, headers):
    assert post(cluster, headers).json()["usage"]["completion_tokens"] > 0
    assert requests.get(cluster.url + "/v1/models", headers=headers, timeout=60).ok
    assert rpc.generate(headers)[-1].usage.completion_tokens > 0
    ids = rpc("Inference.Tokenize", headers, request={"text": "猫 ab"}).token_ids
    assert rpc("Inference.Detokenize", headers, token_ids=ids).text == "猫 ab"


@pytest.mark.parametrize(
    "headers",
    [{}, bearer(ALICE[:-1]), bearer(ALICE + "0"), bearer(ADMIN), {"authorization": ALICE}],
)
def test_anything_else_opens_neither(cluster, rpc, headers):
    for route in (COMPLETIONS, "/v1/chat/completions", "/v1/messages", "/tokenize", "/no-such"):
        response = post(cluster, headers, route=route)
        assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer")
        assert "API key" in response.json()["error"]["message"]
        assert "sk-test" not in response.text
    assert requests.get(cluster.url + "/v1/models", headers=headers, timeout=60).status_code == 401
    with refused("UNAUTHENTICATED") as caught:
        rpc.generate(headers)
    assert "API key" in caught.value.details()
    for method in ("ListModels", "Tokenize", "Detokenize"):
        with refused("UNAUTHENTICATED"):
            rpc(f"Inference.{method}", headers)


def test_a_refusal_does_not_wait_for_the_body(cluster):
    with socket.create_connection(("127.0.0.1", cluster.http_port), timeout=30) as client:
        client.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n")
        assert client.makefile("rb").read().startswith(b"HTTP/1.1 401")


def test_health_needs_no_key(cluster, rpc):
    assert cluster.healthy()
    assert is_alive(rpc.channel)


def test_only_the_admin_key_opens_admin_and_protected_metrics(cluster, rpc):
    def scrape(headers):
        return requests.get(cluster.url + "/metrics", headers=headers, timeout=60).status_code

    for headers in ({}, bearer(ALICE)):
        assert scrape(headers) == 401
        for method in ("GetStatus", "Diagnose"):
            with refused("UNAUTHENTICATED"):
                rpc(f"Admin.{method}", headers)
    assert scrape(bearer(ADMIN)) == 200
    assert rpc("Admin.GetStatus", bearer(ADMIN)).healthy


def test_the_commands_present_their_keys(cluster):
    router = ("--router", cluster.grpc_address)
    for command in ("status", "doctor"):
        assert "--admin-key" in failure("baton", command, *router, BATON_API_KEY=ALICE)
    assert "healthy" in run("baton", "status", *router, BATON_ADMIN_KEY=ADMIN).stdout
    assert "is usable" in run("baton", "doctor", *router, "--admin-key", ADMIN).stdout
    chat = ("baton", "chat", "Hello", "--max-tokens", 3, *router)
    assert "--api-key" in failure(*chat)
    assert run(*chat, BATON_API_KEY=BOB).returncode == 0
    assert run(*chat, "--api-key", BOB, BATON_API_KEY="stale").returncode == 0


def test_without_an_admin_key_admin_is_closed():
    cluster = Cluster("--prefill", 0, "--kv-pages", 64)
    cluster.variables["BATON_API_KEY"] = ALICE
    with cluster, open_channel(cluster.grpc_address) as channel:
        assert post(cluster, bearer(ALICE)).ok
        assert post(cluster, {}).status_code == 401
        assert requests.get(cluster.url + "/metrics", timeout=60).ok
        for headers in ({}, bearer(ALICE)):
            with refused("UNAUTHENTICATED"):
                Rpc(channel)("Admin.GetStatus", headers)


def test_the_limit_on_concurrent_requests_spans_both_front_ends(cluster, rpc):
    key = bearer(SINGLE)
    for _ in range(10):  # One after another, they never overlap.
        assert post(cluster, key).ok
        assert post(cluster, key, SHORT | {"stream": True}).ok
        assert post(cluster, key, {"prompt": 1}).status_code == 400
        assert rpc.generate(key)

    with post(cluster, key, SHORT | ENDLESS | {"stream": True}, stream=True) as held:
        assert held.ok
        response = post(cluster, key)
        assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
        with refused("RESOURCE_EXHAUSTED"):
            rpc.generate(key)
        assert post(cluster, bearer(BOB)).ok
    wait_until(lambda: post(cluster, key).ok, "a closed connection to free its place")

    call = rpc("Inference.Generate", key, text="the", **ENDLESS)
    next(call)
    assert post(cluster, key).status_code == 429
    call.cancel()
    wait_until(lambda: post(cluster, key).ok, "a cancelled call to free its place")


def test_the_limit_on_requests_a_minute_says_how_long_to_wait(cluster, rpc):
    key = bearer(METERED)
    assert rpc.generate(key)
    assert post(cluster, key).ok
    response = post(cluster, key)
    assert response.status_code == 429
    assert 1 <= int(response.headers["Retry-After"]) <= 30
    with refused("RESOURCE_EXHAUSTED") as caught:
        rpc.generate(key)
    hint = dict(caught.value.trailing_metadata())
    assert 1 <= int(hint["retry-after"]) <= 30
    assert int(hint["grpc-retry-pushback-ms"]) == 1000 * int(hint["retry-after"])


def test_keys_share_no_cached_prefix(cluster, rpc):
    prompt = "Several pages of text that only one of the keys has sent before."

    def cached(key):
        usage = post(cluster, bearer(key), SHORT | {"prompt": prompt}).json()["usage"]
        return usage["prompt_tokens_details"]["cached_tokens"]

    assert cached(ALICE) == 0
    assert cached(ALICE) >= 48
    assert cached(BOB) == 0
    assert rpc.generate(bearer(BOB), prompt)[-1].usage.cached_tokens >= 48


def test_no_child_shows_a_secret(cluster, rpc):
    up = cluster.processes[0].pid
    children = Path(f"/proc/{up}/task/{up}/children").read_text().split()
    assert len(children) == 3
    for child in children:
        command = Path(f"/proc/{child}/cmdline").read_text()
        environment = Path(f"/proc/{child}/environ").read_text()
        secret = environment.partition("BATON_WORKER_SECRET=")[2].partition("\0")[0]
        assert len(secret) == 64
        assert secret not in command + cluster.log()
        assert "sk-test" not in command + cluster.log()
        assert ("sk-test" in environment) == ("baton-router" in command)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ([], "at least one key"),
        ([BOB], "keys[0]"),
        ([{"name": "a", "key": ""}], "key must be"),
        ([{"name": "a", "key": BOB + "\n"}], "line break"),
        ([{"name": "a", "key": BOB, "max_concurent": 1}], "max_concurent"),
        ([{"name": "a", "key": BOB, "requests_per_minute": 0}], "requests_per_minute"),
        ([{"name": "a", "key": BOB}, {"name": "a", "key": ALICE}], "two API keys are named 'a'"),
        ([{"name": "a", "key": BOB}, {"name": "b", "key": BOB}], "'b' must differ"),
        ([{"name": "a", "key": ADMIN}], "admin key"),
    ],
)
def test_a_bad_keys_file_stops_the_start(tmp_path, keys, named):
    error = failure(*UP, "--api-keys-file", write_keys(tmp_path, *keys), BATON_ADMIN_KEY=ADMIN)
    assert named in error
    assert "sk-test" not in error


def test_a_broken_keys_file_is_not_quoted(tmp_path):
    path = tmp_path / "keys.json"
    path.write_text(f'{{"keys": [{{"name": "a", "key": "{BOB}')
    error = failure(*UP, "--api-keys-file", path)
    assert "invalid JSON" in error
    assert "sk-test" not in error
