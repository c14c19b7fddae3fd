"""The real programs, with the rendered manifests' arguments, environment, user and volumes.

The tests add one setting, HF_ENDPOINT: a hub on loopback that has a tiny model under the name that
the manifests ask for.
"""

import base64
import json
import re
import signal
from contextlib import contextmanager

import pytest
import requests

from cli.mock_hub import MockHub
from deploy.manifests import Site, selects
from deploy.node import node_for
from harness import FIXTURES, ROOT, wait_until
from ranks.models import divisible

ON_THE_CPU = {"BATON_DEVICE": "cpu", "BATON_REQUIRE_LINK": "", "BATON_THREADS": "2"}
GROUP_PORT = 29500
# Prometheus adds these.
TARGET_LABELS = {"namespace", "pod", "job"}


@contextmanager
def deployed(kube, folder, prefix, overlay, components=(), settings=None, model=FIXTURES / "qwen3"):
    hub = MockHub("")
    try:
        settings = {"HF_ENDPOINT": hub.url} | (settings or {})
        site = Site.write(kube, folder, overlay, components, settings)
        site.apply(["--validate=strict"])
        site.await_router_role()
        files = {path.name: path.read_bytes() for path in model.iterdir()}
        hub.publish(files, model=model_of(site))
        with node_for(site, prefix, [server.server_port for server in hub._servers]) as node:
            yield node
    finally:
        hub.close()


def model_of(site):
    (model,) = (
        m["data"]["BATON_MODEL"] for m in site.all("ConfigMap") if "BATON_MODEL" in m["data"]
    )
    return model


def chat(node, key=None):
    site = node.site
    data = site.kube.call("GET", site.path("secrets/baton"))["data"]
    key = base64.b64decode(data["api-key"]).decode() if key is None else key
    body = {"model": model_of(site), "temperature": 0, "max_tokens": 64}
    body["messages"] = [{"role": "user", "content": "Say it:"}]
    url = f"http://{node.pods['router'].reach('http')}/v1/chat/completions"
    return requests.post(url, json=body, headers={"x-api-key": key}, timeout=120)


def metrics(pod, port="http", path="/metrics"):
    page = requests.get(f"http://{pod.reach(port)}{path}", timeout=60)
    assert page.ok
    return page.text


def check_serving(node):
    for pod in node.pods.values():
        if "readinessProbe" in pod.container:
            pod.await_probes()
    router = node.pods["router"]
    wait_until(lambda: 'links{state="ready"} 1' in metrics(router), "the link", 120)
    reply = chat(node)
    assert reply.json()["choices"][0]["message"]["content"] == "猫 é雨🙂x"
    handed_over = re.compile(r"kv_received_bytes_total\{.*\} [1-9]")
    wait_until(lambda: handed_over.search(metrics(router)), "the hand-off to be counted")


@pytest.fixture(scope="module")
def node(kube, tmp_path_factory, installed):
    with deployed(kube, tmp_path_factory.mktemp("cpu"), installed, "cpu", ["autoscale"]) as node:
        router = node.pods["router"]
        router.start()
        # Kubernetes must neither restart a router that has no workers, nor send it requests.
        router.await_probes("startup", "liveness")
        assert not router.passes("readiness")
        for role in ("prefill", "decode"):
            node.pods[role].start()
        check_serving(node)
        yield node


def test_it_serves_only_with_the_key_that_it_made(node):
    assert chat(node).ok
    assert chat(node, key="").status_code == 401


def test_workers_go_by_their_pods_names(node):
    for role in ("prefill", "decode"):
        pod = node.pods[role]
        assert f'worker="{pod.name}"' in metrics(node.pods["router"])
        assert re.search(r"baton_worker_ready\{.*\} 1", metrics(pod, "metrics"))


def test_a_router_fetches_no_weights(node):
    names = {path.name for path in node.pods["router"].folder.glob("*/hub/*/snapshots/*/*")}
    assert "tokenizer.json" in names
    assert "model.safetensors" not in names


def test_the_policy_admits_the_fleets_connections_and_no_others(node):
    site, labels_at = node.site, {pod.address: pod.labels for pod in node.pods.values()}
    used = set()
    for role in ("prefill", "decode"):
        pod = node.pods[role]
        ports, connections = pod.sockets()
        for source, port in connections:
            if source in labels_at:
                assert site.admits(pod.labels, port, labels_at[source])
                used.add(port)
        for port in ports:
            assert not site.admits(pod.labels, port, {})
            assert not site.admits(pod.labels, port, pod.labels, "elsewhere")
            assert site.admits(pod.labels, port, {}, "monitoring") == (port == 9400)
    assert used - {50052}, "UCX's connections are among them"
    for port in (8000, 50051):
        assert site.admits(node.pods["router"].labels, port, {}, "elsewhere")


def test_the_autoscaler_changes_replicas_with_its_own_account(node):
    site, pod = node.site, node.pods["autoscale"]
    scale = f"/apis/apps/v1/namespaces/{site.namespace}/deployments/baton-prefill/scale"
    site.kube.call("PATCH", scale, {"spec": {"replicas": 0}})
    site.kube.wait_allowed(site.namespace, "patch", "deployments/scale")
    pod.start()

    def restored():
        assert pod.process.poll() is None, pod.log()
        return site.kube.call("GET", scale)["spec"].get("replicas")

    wait_until(restored, "the least number of prefill workers", 120)
    pod.signal(signal.SIGTERM)
    assert pod.process.wait(60) == 0


def test_alerts_and_panels_ask_only_for_what_is_served(node, tmp_path):
    site = Site.write(node.site.kube, tmp_path, "cpu", ["monitoring"])
    (monitor,) = (each["spec"] for each in site.all("PodMonitor"))
    (pod,) = (pod for pod in node.pods.values() if selects(monitor["selector"], pod.labels))
    (endpoint,) = monitor["podMetricsEndpoints"]
    served = {}
    page = metrics(pod, endpoint["port"], endpoint["path"])
    for name, labels in re.findall(r"^([\w:]+)(\{.*\})? ", page, re.MULTILINE):
        served.setdefault(name, set()).update(re.findall(r'(\w+)="([^"]*)"', labels))

    (rules,) = (each["spec"]["groups"][0]["rules"] for each in site.all("PrometheusRule"))
    (text,) = (m["data"]["baton.json"] for m in site.all("ConfigMap") if "baton.json" in m["data"])
    targets = [target for panel in json.loads(text)["panels"] for target in panel["targets"]]
    assert rules and targets
    for query in (each["expr"] for each in rules + targets):
        series = re.findall(r"((?:baton_|vllm:)\w+)(\{.*?\})?", query)
        assert series, query
        for name, selector in series:
            assert name in served, query
            for label, values in re.findall(r'(\w+)=~?"(.*?)"', selector):
                if label not in TARGET_LABELS:
                    assert {(label, v) for v in values.split("|")} <= served[name], query
        labels = {label for name, _ in series for label, _ in served[name]} | TARGET_LABELS
        for group in re.findall(r"(?:by|on|without) \((.*?)\)", query):
            assert set(group.split(", ")) <= labels, query
    runbook = (ROOT / "docs" / "operations.md").read_text()
    assert [rule["alert"] for rule in rules if rule["alert"] not in runbook] == []


@pytest.mark.parametrize("overlay", ["gpu-rdma", "same-node"])
def test_a_gpu_overlay_serves_once_it_is_told_to_use_the_cpu(kube, tmp_path, installed, overlay):
    with deployed(kube, tmp_path, installed, overlay, settings=ON_THE_CPU) as node:
        for name in sorted(node.pods, key=lambda name: name != "router"):
            node.pods[name].start()
        check_serving(node)
        for name, pod in node.pods.items():
            pod.signal(signal.SIGTERM)
            if name == "router":  # It stays for --drain-delay.
                wait_until(lambda p=pod: not p.passes("readiness"), "the router's drain")
            else:
                assert pod.process.wait(60) == 0


def test_groups_span_two_networks_and_drain_as_one(kube, tmp_path, installed):
    settings = ON_THE_CPU | {"BATON_THREADS": "1", "BATON_TP": "2", "BATON_DP_ATTENTION": "false"}
    model = divisible("qwen3", tmp_path)
    with deployed(kube, tmp_path, installed, "multi-host", (), settings, model) as node:
        pods = node.pods
        for name in ("router", "prefill", "prefill-1", "decode-1", "decode"):
            pods[name].start()
        check_serving(node)

        labels_at = {pod.address: pod.labels for pod in pods.values()}
        for pod in pods.values():
            for source, port in pod.sockets()[1]:
                assert source not in labels_at or node.site.admits(
                    pod.labels, port, labels_at[source]
                )
        for source, allowed in (("decode-1", True), ("router", False)):
            assert (
                node.site.admits(pods["decode"].labels, GROUP_PORT, pods[source].labels) == allowed
            )

        # Kubernetes may tell either pod first.
        for role, told in (("prefill", "prefill-1"), ("decode", "decode")):
            pods[told].signal(signal.SIGTERM)
            assert [pods[name].process.wait(60) for name in (role, f"{role}-1")] == [0, 0]
