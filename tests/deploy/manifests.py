"""Applies deploy/ as an operator would, and reads what it renders."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness import ROOT, wait_until
from harness.kube import Json, Kube
from harness.leader_worker_set import define_type, pods_of

DEPLOY = ROOT / "deploy"
OVERLAYS = sorted(path.name for path in (DEPLOY / "overlays").iterdir())
STRICT = ("--validate=strict", "--warnings-as-errors")


@dataclass
class Site:
    """An operator's own kustomization, in a namespace of its own."""

    kube: Kube
    folder: Path
    namespace: str
    objects: list[Json]

    @staticmethod
    def write(
        kube: Kube,
        folder: Path,
        overlay: str,
        components: Sequence[str] = (),
        settings: Mapping[str, str] | None = None,
    ) -> "Site":
        namespace = f"site-{uuid.uuid4().hex[:12]}"
        deploy = os.path.relpath(DEPLOY, folder.resolve())
        literals = [f"{name}={value}" for name, value in (settings or {}).items()]
        kustomization = {
            "namespace": namespace,
            "resources": [f"{deploy}/overlays/{overlay}"],
            "components": [f"{deploy}/components/{name}" for name in components],
            "images": [{"name": "baton", "newName": "team/baton"}],
            "configMapGenerator": [
                {"name": "baton-settings", "behavior": "merge", "literals": literals}
            ],
        }
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(kustomization))
        rendered = kube.kubectl("kustomize", folder).stdout
        return Site(kube, folder, namespace, list(yaml.safe_load_all(rendered)))

    def apply(self, flags: Sequence[str] = STRICT) -> str:
        """Returns the server's warnings."""
        if self.all("LeaderWorkerSet"):
            define_type(self.kube)
        warnings = self.kube.kubectl("apply", "-k", self.folder, *flags).stderr
        # A controller would make it, and no pod is admitted without it.
        self.kube.call("POST", self.path("serviceaccounts"), {"metadata": {"name": "default"}})
        return warnings

    def await_router_role(self) -> None:
        """RBAC learns of a new binding a moment late."""
        asked = {"namespace": self.namespace, "verb": "patch", "resource": "secrets"}
        user = f"system:serviceaccount:{self.namespace}:baton-router"
        review = {"spec": {"user": user, "resourceAttributes": asked | {"name": "baton"}}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.kube.call("POST", path, review)["status"]["allowed"], "the Role")

    def path(self, rest: str) -> str:
        return f"/api/v1/namespaces/{self.namespace}/{rest}"

    def all(self, kind: str) -> list[Json]:
        return [each for each in self.objects if each["kind"] == kind]

    def templates(self) -> dict[str, Json]:
        """Each Deployment's pod, by its component. A group has "decode", "decode-1" and so on."""
        groups = [[deployment["spec"]["template"]] for deployment in self.all("Deployment")]
        groups += map(pods_of, self.all("LeaderWorkerSet"))
        return {
            pod["metadata"]["labels"]["app.kubernetes.io/component"]
            + (f"-{host}" if host else ""): pod
            for pods in groups
            for host, pod in enumerate(pods)
        }

    def admits(self, labels: Json, port: int, source: Json, namespace: str = "") -> bool:
        """Whether the NetworkPolicies let `source`, a pod's labels, reach a port of a pod."""
        namespace = namespace or self.namespace

        def is_source(peer: Json) -> bool:
            assert "ipBlock" not in peer
            own = {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}}
            return selects(peer.get("podSelector", {}), source) and selects(
                peer.get("namespaceSelector", own), {"kubernetes.io/metadata.name": namespace}
            )

        policies = [each["spec"] for each in self.all("NetworkPolicy")]
        policies = [each for each in policies if selects(each["podSelector"], labels)]
        return not policies or any(
            any(map(is_source, rule["from"])) if "from" in rule else True
            for policy in policies
            for rule in policy["ingress"]
            for span in rule.get("ports", [{"port": port}])
            if span["port"] <= port <= span.get("endPort", span["port"])
        )


def selects(selector: Json, labels: Json) -> bool:
    expressions = selector.get("matchExpressions", [])
    assert all(each["operator"] == "In" for each in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in expressions
    )
