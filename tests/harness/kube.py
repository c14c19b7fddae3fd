"""A real Kubernetes API server, with etcd, on loopback. No pod runs: there is no kubelet.

Tests get one for the whole session from the `kube` fixture, and a namespace each from
`Kube.namespace`. RBAC and Pod Security admission are on.
"""

import itertools
import os
import secrets
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import requests
import yaml

from harness.environment import ROOT, free_port, wait_until

TOOLS = ROOT / ".deps" / "kube" / "bin"
# The server's certificate has this name beside 127.0.0.1.
SERVER_NAME = "kubernetes.baton.test"

Json = dict[str, Any]


def isolated(overrides: Mapping[str, object] | None = None) -> dict[str, str]:
    """An environment from which no cluster, proxy or key of this machine can be found."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("KUBE", "BATON_", "ETCD")) and not name.upper().endswith("_PROXY")
    }
    return kept | {"HOME": "/nonexistent"} | {k: str(v) for k, v in (overrides or {}).items()}


class Kube:
    """Use it in a `with`, which waits until it is ready. Its files go in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.authority = folder / "authority.crt"
        self.admin_token = secrets.token_hex(16)
        self.admin_kubeconfig = folder / "admin.kubeconfig"
        self._names = itertools.count()
        self._stack = ExitStack()
        self._session = requests.Session()
        self._session.trust_env = False
        self._session.verify = str(self.authority)
        self._session.headers["Authorization"] = f"Bearer {self.admin_token}"

    def __enter__(self) -> "Kube":
        with ExitStack() as stack:
            stack.enter_context(self._session)
            self._start(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def _start(self, stack: ExitStack) -> None:
        self._make_certificate("authority", "/CN=Baton's tests")
        certificate, key = self.issue(
            "/CN=kube-apiserver", f"subjectAltName=IP:127.0.0.1,DNS:{SERVER_NAME}"
        )
        signing_certificate, signing_key = self.issue("/CN=service accounts")
        tokens = self.folder / "tokens.csv"
        tokens.write_text(f"{self.admin_token},admin,admin,system:masters\n")
        self.write_kubeconfig(self.admin_kubeconfig, {"token": self.admin_token})

        clients, peers = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        etcd = self._running(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
        )
        server = self._running(
            "kube-apiserver",
            f"--etcd-servers={clients}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--authorization-mode=RBAC",
            f"--token-auth-file={tokens}",
            f"--client-ca-file={self.authority}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--service-account-issuer=https://{SERVER_NAME}",
            f"--service-account-key-file={signing_certificate}",
            f"--service-account-signing-key-file={signing_key}",
            # So that a busy machine is not taken for a broken etcd.
            "--etcd-readycheck-timeout=60s",
            "--etcd-healthcheck-timeout=60s",
        )
        processes = {"etcd": stack.enter_context(etcd)}
        processes["kube-apiserver"] = stack.enter_context(server)

        def ready() -> bool:
            for name, process in processes.items():
                assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-4000:]
            try:
                return self._session.get(f"{self.url}/readyz", timeout=60).ok
            except requests.ConnectionError:
                return False

        wait_until(ready, "the API server", 170)

    @contextmanager
    def _running(self, program: str, *arguments: str) -> Iterator[subprocess.Popen[bytes]]:
        # setpriv ends it even if pytest is killed.
        command = ["setpriv", "--pdeathsig=KILL", str(TOOLS / program), *arguments]
        with (
            (self.folder / f"{program}.log").open("ab") as log,
            subprocess.Popen(
                command,
                env=isolated({"GOGC": 400}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            ) as process,
        ):
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def controllers(self) -> Iterator[None]:
        """Meanwhile, Deployments get ReplicaSets and Pod objects, in every namespace."""
        with self._running(
            "kube-controller-manager",
            f"--kubeconfig={self.admin_kubeconfig}",
            "--controllers=deployment-controller,replicaset-controller",
            "--leader-elect=false",
            "--secure-port=0",
        ):
            yield

    def _make_certificate(self, name: str, subject: str, *options: object) -> tuple[Path, Path]:
        certificate, key = self.folder / f"{name}.crt", self.folder / f"{name}.key"
        command = ["openssl", "req", "-x509", "-days", "2", "-nodes", "-subj", subject]
        command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
        command += map(str, ("-keyout", key, "-out", certificate, *options))
        subprocess.run(command, check=True, capture_output=True, timeout=60)
        return certificate, key

    def issue(self, subject: str, *extensions: str) -> tuple[Path, Path]:
        """A certificate and its key. For a client, `subject` is "/CN=user/O=group"."""
        options: list[object] = ["-CA", self.authority, "-CAkey", self.folder / "authority.key"]
        for extension in ("basicConstraints=CA:FALSE", *extensions):
            options += ["-addext", extension]
        return self._make_certificate(f"issued-{next(self._names)}", subject, *options)

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """As the administrator; it must succeed. A PATCH is a merge patch."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._session.request(
            method, self.url + path, json=body, headers={"Content-Type": kind}, timeout=60
        )
        assert response.ok, response.text
        reply: Json = response.json()
        return reply

    def kubectl(
        self, *arguments: object, stdin: str = "", check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """As the administrator."""
        done = subprocess.run(
            [str(TOOLS / "kubectl"), *map(str, arguments)],
            env=isolated({"KUBECONFIG": self.admin_kubeconfig, "HOME": self.folder}),
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )
        assert not check or done.returncode == 0, done.stderr
        return done

    def namespace(self, level: str = "restricted") -> str:
        """Makes a new one, which enforces that Pod Security level and warns by it."""
        name = f"test-{next(self._names)}"
        labels = {f"pod-security.kubernetes.io/{mode}": level for mode in ("enforce", "warn")}
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        # A controller would make it, and no pod is admitted without it.
        accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
        self.call("POST", accounts, {"metadata": {"name": "default"}})
        return name

    def token(self, namespace: str, account: str = "baton-operator") -> str:
        """A new token for a service account."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        token: str = self.call("POST", path, {"spec": {}})["status"]["token"]
        return token

    def wait_allowed(
        self, namespace: str, verb: str, resource: str, account: str = "baton-operator"
    ) -> None:
        """RBAC learns of a new binding a moment late. `resource` is like "deployments/scale"."""
        name, _, subresource = resource.partition("/")
        groups = {"deployments": "apps", "leaderworkersets": "leaderworkerset.x-k8s.io"}
        attributes = {
            "namespace": namespace,
            "verb": verb,
            "group": groups.get(name, ""),
            "resource": name,
            "subresource": subresource,
        }
        user = f"system:serviceaccount:{namespace}:{account}"
        review = {"spec": {"user": user, "resourceAttributes": attributes}}
        path = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        wait_until(lambda: self.call("POST", path, review)["status"]["allowed"], "the binding")

    def write_kubeconfig(
        self, path: Path, user: Json, namespace: str = "default", cluster: Json | None = None
    ) -> Path:
        """Its one context is "test". `cluster` replaces fields, and None removes one."""
        fields = {"server": self.url, "certificate-authority": str(self.authority)}
        fields = {k: v for k, v in (fields | (cluster or {})).items() if v is not None}
        context = {"cluster": "test", "user": "test", "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": fields}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": context}],
        }
        path.write_text(yaml.safe_dump(config))
        return path

    def write_account(
        self, folder: Path, namespace: str, account: str = "baton-operator"
    ) -> dict[str, str]:
        """Fills a --service-account-dir as a kubelet would, and returns a pod's variables."""
        folder.mkdir(exist_ok=True)
        (folder / "token").write_text(self.token(namespace, account))
        (folder / "ca.crt").write_bytes(self.authority.read_bytes())
        (folder / "namespace").write_text(namespace)
        return {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(self.port)}
