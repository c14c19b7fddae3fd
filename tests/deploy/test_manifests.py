"""deploy/ on a real API server. No pod runs here."""

import base64
import copy
import re
import subprocess

import pytest

from deploy.manifests import DEPLOY, OVERLAYS, STRICT, Site, selects
from harness import BIN
from harness.kube import isolated

KEYS = {"api-key", "admin-key", "worker-secret"}


def create_pod(kube, namespace, template, account=None):
    pod = copy.deepcopy(template)
    pod["metadata"]["generateName"] = "pod-"
    if account:
        pod["spec"]["serviceAccountName"] = account
    kube.call("POST", f"/api/v1/namespaces/{namespace}/pods?fieldValidation=Strict", pod)


def check_wiring(site):
    pods = site.templates()
    assert len({c["image"] for pod in pods.values() for c in containers(pod)}) == 1
    maps = {each["metadata"]["name"] for each in site.all("ConfigMap")}
    sources = [s for pod in pods.values() for c in containers(pod) for s in c.get("envFrom", [])]
    assert {source["configMapRef"]["name"] for source in sources} <= maps
    for kind in ("Service", "PodDisruptionBudget"):
        for each in site.all(kind):
            selector = each["spec"]["selector"]
            selector = {"matchLabels": selector} if kind == "Service" else selector
            pod, *others = (p for p in pods.values() if selects(selector, p["metadata"]["labels"]))
            # A budget covers a group's other pods too.
            assert len(others) == (kind != "Service" and "subdomain" in pod["spec"])
            ports = pod["spec"]["containers"][0]["ports"]
            for port in each["spec"].get("ports", []):
                assert any(port.get("targetPort", port["port"]) in p.values() for p in ports)
    (settings,) = (m["data"] for m in site.all("ConfigMap") if "BATON_MODEL" in m["data"])
    for name in pods.keys() - {"autoscale"}:
        spec = pods[name]["spec"]
        delay = re.search(r"--drain-delay=(\d+)|$", " ".join(spec["containers"][0]["args"]))[1]
        needed = int(delay or 0) + int(settings["BATON_DRAIN_TIMEOUT"]) + 5
        assert spec["terminationGracePeriodSeconds"] > needed


def containers(pod):
    return pod["spec"].get("initContainers", []) + pod["spec"]["containers"]


@pytest.mark.parametrize("overlay", [name for name in OVERLAYS if name != "gpu-rdma"])
def test_an_overlay_and_its_pods_are_admitted_at_the_restricted_level(kube, tmp_path, overlay):
    components = {"gpu": ["autoscale", "shared-models"], "same-node": ["shared-models"]}
    site = Site.write(kube, tmp_path, overlay, components.get(overlay, []))
    assert site.apply() == ""
    labels = kube.call("GET", f"/api/v1/namespaces/{site.namespace}")["metadata"]["labels"]
    assert labels["pod-security.kubernetes.io/enforce"] == "restricted"
    for template in site.templates().values():
        create_pod(kube, site.namespace, template)
    check_wiring(site)


def test_rdma_needs_only_its_documented_exception(kube, tmp_path):
    site = Site.write(kube, tmp_path, "gpu-rdma")
    assert "would violate PodSecurity" in site.apply(["--validate=strict"])
    check_wiring(site)
    restricted = kube.namespace()
    pods = site.templates()
    create_pod(kube, restricted, pods.pop("router"), "default")
    for pod in pods.values():
        create_pod(kube, site.namespace, pod)
        with pytest.raises(AssertionError, match="violates PodSecurity.*IPC_LOCK"):
            create_pod(kube, restricted, pod)
        security = pod["spec"]["containers"][0]["securityContext"]
        assert security["capabilities"].pop("add") == ["IPC_LOCK"]
        del security["runAsUser"], security["runAsNonRoot"]
        create_pod(kube, restricted, pod)


def test_applying_again_keeps_the_replicas_and_the_keys(kube):
    apply = ("apply", "-k", DEPLOY / "overlays" / "cpu", *STRICT)
    secret = "/api/v1/namespaces/baton/secrets/baton"
    scale = "/apis/apps/v1/namespaces/baton/deployments/baton-{}/scale"
    counts = {"router": 2, "prefill": 0, "decode": 3}
    kube.kubectl(*apply)
    assert kube.call("GET", secret.removesuffix("/baton"))["items"] == []
    mine = "{apiVersion: v1, kind: Secret, metadata: {name: baton}, data: {api-key: bWluZQ==}}"
    kube.kubectl("apply", "-n", "baton", "-f", "-", stdin=f"---\n{mine}")
    data = {"api-key": "bWluZQ=="}
    for role, count in counts.items():
        kube.call("PATCH", scale.format(role), {"spec": {"replicas": count}})
    for flags in ((), ("--server-side",)):
        kube.kubectl(*apply, *flags)
        assert kube.call("GET", secret)["data"] == data
        for role, count in counts.items():
            assert kube.call("GET", scale.format(role))["spec"].get("replicas", 0) == count


def test_init_secret_adds_only_what_is_missing_even_in_a_race(kube, tmp_path):
    site = Site.write(kube, tmp_path, "cpu")
    site.apply()
    kube.call("POST", site.path("secrets"), {"metadata": {"name": "other"}})

    def start(account, *flags):
        folder = tmp_path / account
        return subprocess.Popen(
            [BIN / "baton", "init-secret", "--service-account-dir", folder, *flags],
            env=isolated(variables),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    for account in ("baton-router", "baton-operator"):
        variables = kube.write_account(tmp_path / account, site.namespace, account)
    site.await_router_role()

    def race(made):
        racers = [start("baton-router") for _ in range(4)]
        said = sorted(racer.communicate(timeout=120)[0] for racer in racers)
        assert said == [f"Made {made}\n", *["The Secret has all its keys\n"] * 3]

    race("api-key admin-key worker-secret")
    edit = {"api-key": "bWluZQ==", "admin-key": None, "worker-secret": ""}
    kube.call("PATCH", site.path("secrets/baton"), {"data": edit})
    race("admin-key worker-secret")
    data = kube.call("GET", site.path("secrets/baton"))["data"]
    keys = {name: base64.b64decode(value).decode() for name, value in data.items()}
    assert keys.keys() == KEYS
    assert keys.pop("api-key") == "mine"
    assert len(set(keys.values())) == 2
    assert all(re.fullmatch("[0-9a-f]{64}", key) for key in keys.values())

    for denied in (start("baton-router", "--secret=other"), start("baton-operator")):
        (line,) = denied.communicate(timeout=120)[0].splitlines()
        assert denied.returncode == 4
        assert "cannot get the Secret" in line
