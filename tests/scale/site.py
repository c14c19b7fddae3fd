"""The shipped manifests on a real API server. The tests stand in for the kubelet."""

import functools
import subprocess
from pathlib import Path

import yaml

from harness import ROOT
from harness.kube import TOOLS, Json, Kube, isolated

COST = "controller.kubernetes.io/pod-deletion-cost"
API_GROUPS = {
    "ServiceAccount": "/api/v1",
    "Role": "/apis/rbac.authorization.k8s.io/v1",
    "RoleBinding": "/apis/rbac.authorization.k8s.io/v1",
    "Deployment": "/apis/apps/v1",
    "LeaderWorkerSet": "/apis/leaderworkerset.x-k8s.io/v1",
}


@functools.cache
def rendered(overlay: str) -> str:
    command = [str(TOOLS / "kustomize"), "build", str(ROOT / "deploy" / "overlays" / overlay)]
    return subprocess.run(
        command, env=isolated(), capture_output=True, text=True, check=True, timeout=60
    ).stdout


class Site:
    """`flags` make `baton` act on it, as the shipped service account."""

    def __init__(self, kube: Kube, folder: Path, overlay: str = "cpu") -> None:
        self.kube = kube
        self.folder = folder
        self.namespace = kube.namespace()
        self.deployments = f"/apis/apps/v1/namespaces/{self.namespace}/deployments"
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        text = rendered(overlay).replace("namespace: baton\n", f"namespace: {self.namespace}\n")
        for item in yaml.safe_load_all(text):
            if group := API_GROUPS.get(item["kind"]):
                path = f"{group}/namespaces/{self.namespace}/{item['kind'].lower()}s"
                kube.call("POST", path, item)
        kube.wait_allowed(self.namespace, "patch", "deployments/scale")
        self.token = kube.token(self.namespace)
        self.flags = ("--kubeconfig", self.kubeconfig({"token": self.token}, name="operator"))

    def __enter__(self) -> "Site":
        return self

    def __exit__(self, *_: object) -> None:
        # Or a later test's controllers would have them to look after.
        self.kube.call("DELETE", self.deployments)
        self.kube.call("DELETE", self.deployments.replace("deployments", "replicasets"))

    def kubeconfig(self, user: Json, cluster: Json | None = None, name: str = "config") -> Path:
        return self.kube.write_kubeconfig(self.folder / name, user, self.namespace, cluster)

    def deployment(self, role: str) -> Json:
        return self.kube.call("GET", f"{self.deployments}/baton-{role}")

    def replicas(self, role: str) -> int:
        count: int = self.deployment(role)["spec"]["replicas"]
        return count

    def set_replicas(self, role: str, count: int) -> None:
        self.kube.call("PATCH", f"{self.deployments}/baton-{role}", {"spec": {"replicas": count}})

    def set_status(self, role: str, **status: object) -> None:
        self.kube.call("PATCH", f"{self.deployments}/baton-{role}/status", {"status": status})

    def pods(self, role: str) -> dict[str, Json]:
        """Their metadata, by name."""
        query = f"?labelSelector=app.kubernetes.io/component={role}"
        items = self.kube.call("GET", self.pods_path + query)["items"]
        return {item["metadata"]["name"]: item["metadata"] for item in items}

    def marked(self, role: str) -> set[str]:
        """The pods that have a deletion cost."""
        return {name for name, pod in self.pods(role).items() if COST in pod.get("annotations", {})}

    def add_pod(self, role: str, name: str, version: str = "a") -> None:
        """As a ReplicaSet would."""
        pod = self.deployment(role)["spec"]["template"]
        pod["metadata"]["name"] = name
        pod["metadata"]["labels"]["pod-template-hash"] = version
        self.kube.call("POST", self.pods_path, pod)

    def populate(self, role: str, count: int) -> None:
        """Gives the role ready pods, named decode-0 and so on."""
        self.set_replicas(role, count)
        for name in (f"{role}-{index}" for index in range(count)):
            self.add_pod(role, name)
            self.run(name)

    def run(self, name: str) -> None:
        """As a scheduler and a kubelet would."""
        binding = {"metadata": {"name": name}, "target": {"kind": "Node", "name": "node"}}
        self.kube.call("POST", f"{self.pods_path}/{name}/binding", binding)
        self.set_pod_status(name, phase="Running", conditions=[{"type": "Ready", "status": "True"}])

    def set_pod_status(self, name: str, **status: object) -> None:
        self.kube.call("PATCH", f"{self.pods_path}/{name}/status", {"status": status})

    def terminate(self, name: str) -> None:
        """The pod stays, terminating, until `remove`."""
        self.kube.call("DELETE", f"{self.pods_path}/{name}")

    def remove(self, name: str) -> None:
        self.kube.call("DELETE", f"{self.pods_path}/{name}?gracePeriodSeconds=0")

    def plugin(self, script: str, version: str = "v1", **fields: object) -> Json:
        """A kubeconfig's user. In `script`, $RUN counts the runs and `give STATUS` answers."""
        api_version = f"client.authentication.k8s.io/{version}"
        reply = f'{{"kind": "ExecCredential", "apiVersion": "{api_version}", "status": {{%s}}}}'
        program = self.folder / "plugin"
        program.write_text(
            f"#!/bin/sh -e\ncd '{self.folder}'\n"
            'printf "%s\\n" "$KUBERNETES_EXEC_INFO" >>runs\nRUN=$(wc -l <runs)\n'
            f"give() {{ printf '{reply}' \"$1\"; }}\n{script}\n"
        )
        program.chmod(0o755)
        (self.folder / "runs").write_text("")
        if version == "v1":
            fields.setdefault("interactiveMode", "Never")
        return {"exec": {"apiVersion": api_version, "command": "./plugin", **fields}}

    def plugin_runs(self) -> list[Json]:
        """What the plugin was told each time."""
        return [yaml.safe_load(line) for line in (self.folder / "runs").read_text().splitlines()]

    def give_token(self, expiry: str = "2999-01-01T00:00:00Z") -> str:
        """A line for a plugin's script."""
        return f"""give '"token": "{self.token}", "expirationTimestamp": "{expiry}"'"""
