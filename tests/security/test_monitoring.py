"""JSON logs, trace context, and the workers' own metrics."""

import json
import re
import socket
from datetime import UTC, datetime, timedelta

import pytest
import requests
from guarded import COMPLETIONS, QWEN, SHORT, Rpc, failure, open_channel

from harness import Cluster, wait_until

GAUGES = ("vllm:num_requests_running", "vllm:num_requests_waiting", "vllm:kv_cache_usage_perc")


@pytest.fixture(scope="module")
def targets(tmp_path_factory):
    return tmp_path_factory.mktemp("monitoring") / "targets.json"


@pytest.fixture(scope="module")
def cluster(targets):
    flags = ["--log-format", "json", "--metrics-targets", targets, "--local-prefill-tokens", 0]
    cluster = Cluster(*flags, "--kv-pages", 64)
    cluster.variables |= {"BATON_LOG_LEVEL": "debug", "TZ": "XYZ-9"}
    with cluster:
        yield cluster


def records(cluster):
    """All but the line that `baton up` writes to standard output, and any unfinished one."""
    lines = cluster.log().split("\n")[:-1]
    return [json.loads(line) for line in lines if not line.startswith("Serving ")]


def await_records(cluster, request_id):
    def from_every_process():
        found = [r for r in records(cluster) if r.get("request_id") == request_id]
        return len({record["process"] for record in found}) == 3 and found

    return wait_until(from_every_process, "the router and both workers to log the request")


def over_http(cluster, headers, prompt):
    body = SHORT | {"prompt": prompt}
    return requests.post(cluster.url + COMPLETIONS, json=body, headers=headers, timeout=60)


def test_a_request_can_be_followed_through_every_process(cluster):
    def traced(digit):
        return {"traceparent": f"00-{digit * 32}-00f067aa0ba902b7-01"}

    def ask(headers, prompt):
        return over_http(cluster, headers, prompt).json()["id"].removeprefix("cmpl-")

    with open_channel(cluster.grpc_address) as channel:
        over_grpc = Rpc(channel).generate(traced("b"), "2 confidential")[0].id
    traces = {
        ask(traced("a"), "1 confidential"): "a" * 32,
        over_grpc: "b" * 32,
        ask(traced("0"), "3 confidential"): None,
    }
    assert over_http(cluster, {}, {"confidential": 4}).status_code == 400
    for request_id, trace in traces.items():
        assert {record.get("trace_id") for record in await_records(cluster, request_id)} == {trace}
    assert "confidential" not in cluster.log()


def test_every_line_is_json_in_utc(cluster):
    for record in records(cluster):
        assert record["level"] in ("debug", "info", "warning", "error")
        assert record["message"]
        assert abs(datetime.now(UTC) - datetime.fromisoformat(record["time"])) < timedelta(hours=1)
    assert {"router", "prefill-0", "decode-0"} <= {r["process"] for r in records(cluster)}


def test_odd_text_stays_inside_its_string():
    odd = 'a"\\\n\x1b猫%v{}'
    error = failure("baton-decode", "--log-format=json", "--device=cpu", "--model", odd + "\udcff")
    assert odd + "\ufffd" in json.loads(error.split("\n")[-2])["message"]


def scrape(address):
    page = requests.get(f"http://{address}/metrics", timeout=60)
    assert page.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    samples = (line.rpartition(" ") for line in page.text.splitlines() if line[0] != "#")
    return {name: float(value) for name, _, value in samples}


def test_each_worker_serves_what_the_router_says_of_it(cluster, targets):
    cluster.complete("A prompt of more than one page, for metrics.", max_tokens=5)
    cluster.wait_clean()
    (group,) = json.loads(targets.read_text())
    assert set(re.findall(r"metrics at http://(\S+)/metrics", cluster.log())) == {*group["targets"]}
    own = {}
    for address in group["targets"]:
        page = scrape(address)
        assert [page[name] for name in GAUGES] == [0, 0, 0]
        assert [v for name, v in page.items() if name.startswith("baton_worker_ready")] == [1]
        own |= {name: v for name, v in page.items() if re.match("baton_worker_(?!ready)", name)}
        assert requests.get(f"http://{address}/health", timeout=60).status_code == 404
        assert requests.post(f"http://{address}/metrics", timeout=60).status_code == 405

    def reported():
        page = scrape(f"127.0.0.1:{cluster.http_port}")
        return {name: value for name, value in page.items() if name.startswith("baton_worker_")}

    wait_until(lambda: reported() == own, "the router to agree with its workers")
    assert any(value for name, value in own.items() if "kv_received" in name)


def test_a_metrics_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert "--metrics-port" in failure("baton-decode", "--model", QWEN, "--metrics-port", port)
