"""Stands in for the LeaderWorkerSet project: its type, and the pods that its controller makes."""

import copy

from harness.environment import wait_until
from harness.kube import Json, Kube

API_GROUP = "leaderworkerset.x-k8s.io"
LABEL = "leaderworkerset.sigs.k8s.io/"


def define_type(kube: Kube) -> None:
    """It has the real type's scale subresource, but takes any fields."""
    definitions = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
    if kube.call("GET", definitions)["items"]:
        return
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    spec = anything | {"properties": {"replicas": {"type": "integer", "default": 1}}}
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": anything | {"properties": {"spec": spec}}},
        "subresources": {"status": {}, "scale": scale},
    }
    names = {"kind": "LeaderWorkerSet", "plural": "leaderworkersets"}
    body = {"group": API_GROUP, "scope": "Namespaced", "names": names, "versions": [version]}
    kube.call(
        "POST", definitions, {"metadata": {"name": f"leaderworkersets.{API_GROUP}"}, "spec": body}
    )
    wait_until(
        lambda: kube.kubectl("get", "leaderworkersets", check=False).returncode == 0,
        "the type",
        120,
    )


def pods_of(group_set: Json, index: int = 0) -> list[Json]:
    """Those of one group, the leader first."""
    name, namespace = group_set["metadata"]["name"], group_set["metadata"]["namespace"]
    templates = group_set["spec"]["leaderWorkerTemplate"]
    pods = []
    for host in range(templates["size"]):
        pod = copy.deepcopy(templates["workerTemplate" if host else "leaderTemplate"])
        pod["metadata"]["name"] = f"{name}-{index}-{host}" if host else f"{name}-{index}"
        labels = {"name": name, "group-index": index, "worker-index": host}
        pod["metadata"]["labels"] |= {LABEL + key: str(value) for key, value in labels.items()}
        pod["spec"] |= {"hostname": pod["metadata"]["name"], "subdomain": name}
        variables = {
            "LWS_LEADER_ADDRESS": f"{name}-{index}.{name}.{namespace}",
            "LWS_GROUP_SIZE": templates["size"],
            "LWS_WORKER_INDEX": host,
        }
        for container in pod["spec"]["containers"]:
            container["env"][:0] = [{"name": k, "value": str(v)} for k, v in variables.items()]
        pods.append(pod)
    return pods
