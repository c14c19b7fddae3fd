"""Stands in for a kubelet: starts a pod's containers as processes, exactly as its spec says.

Each pod has a network of its own, joined to the others by a bridge with no way out. Each container
has its own processes, IPC and mounts, and its spec's user, volumes and read-only root. In place of
an image it gets this machine's /usr and /etc, and an installed Baton. /etc/hosts stands in for
cluster DNS. There are no cgroups, seccomp or capabilities.
"""

import base64
import ipaddress
import itertools
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path

import grpc
import pytest
from dockerfile import PRIVATE, Image, Mount

from deploy.manifests import Site, selects
from faults.namespaces import Namespace
from harness import wait_until
from harness.kube import Json

ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
Place = Callable[[], AbstractContextManager[None]]


def forward(stack: ExitStack, near: Place, port: int, far: Place, target: tuple[str, int]) -> int:
    """Carries connections from a loopback port in one network to `target` in another."""
    with near():
        listener = stack.enter_context(socket.create_server(("127.0.0.1", port)))
    stack.callback(listener.shutdown, socket.SHUT_RDWR)

    def pump(source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def carry(inner: socket.socket) -> None:
        with inner, suppress(OSError):
            with far():
                outer = socket.socket()
            with outer:
                outer.connect(target)
                threading.Thread(target=pump, args=(inner, outer), daemon=True).start()
                pump(outer, inner)

    def accept() -> None:
        with suppress(OSError):
            while True:
                threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    bound: int = listener.getsockname()[1]
    return bound


class Pod:
    def __init__(self, node: "Node", name: str, template: Json) -> None:
        self.node, self.name = node, name
        self.labels: Json = template["metadata"]["labels"]
        self.spec: Json = template["spec"]
        (self.container,) = self.spec["containers"]
        self.folder = node.folder / name
        self.folder.mkdir()
        self.network = node.join()
        self.address = self.network.address
        self._ports: dict[int, int] = {}

    def start(self) -> None:
        for container in self.spec.get("initContainers", []):
            assert self._launch(container).wait(120) == 0, self.log()
        self.process = self._launch(self.container)

    def log(self) -> str:
        return (self.folder / "log").read_text()

    def reach(self, port: int | str) -> str:
        """An address here for a port of the pod, as the node reaches it."""
        if isinstance(port, str):
            (port,) = (p["containerPort"] for p in self.container["ports"] if p["name"] == port)
            assert isinstance(port, int)
        if port not in self._ports:
            self._ports[port] = forward(
                self.node.stack, nullcontext, 0, self.node.network.entered, (self.address, port)
            )
        return f"127.0.0.1:{self._ports[port]}"

    def passes(self, probe: str) -> bool:
        assert self.process.poll() in (None, 0), self.log()
        target = self.container[f"{probe}Probe"]["grpc"]
        service = target.get("service", "").encode()
        options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(self.reach(target["port"]), options) as channel:
            check: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            check = channel.unary_unary("/grpc.health.v1.Health/Check")
            try:
                return check(b"\n%c%s" % (len(service), service), timeout=60) == b"\x08\x01"
            except grpc.RpcError:
                return False

    def await_probes(self, *probes: str) -> None:
        for probe in probes or ("startup", "readiness", "liveness"):
            wait_until(partial(self.passes, probe), f"{self.name}'s {probe}", 120)

    def signal(self, number: int) -> None:
        """To the container's process 1."""
        outer = self.process.pid
        os.kill(int(Path(f"/proc/{outer}/task/{outer}/children").read_text()), number)

    def sockets(self) -> tuple[set[int], set[tuple[str, int]]]:
        """The ports open to other pods, and the connections to them as (source, port)."""

        def endpoint(text: str) -> tuple[str, int]:
            host, port = text.split(":")
            words = (int(word, 16).to_bytes(4, sys.byteorder) for word in re.findall(".{8}", host))
            address = ipaddress.ip_address(b"".join(words))
            return str(getattr(address, "ipv4_mapped", None) or address), int(port, 16)

        tables = Path(f"/proc/{self.process.pid}/net").glob("tcp*")
        lines = [line.split() for table in tables for line in table.read_text().splitlines()[1:]]
        rows = [(endpoint(line[1]), endpoint(line[2])[0], line[3]) for line in lines]
        rows = [row for row in rows if row[0][0] not in ("127.0.0.1", "::1")]
        ports = {port for (_, port), _, state in rows if state == "0A"}
        return ports, {(peer, p) for (_, p), peer, state in rows if state == "01" and p in ports}

    def _environment(self, container: Json) -> dict[str, str]:
        site = self.node.site
        assert self.spec["enableServiceLinks"] is False, "it would set BATON_PORT"
        variables = {
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": str(site.kube.port),
        }
        for source in container.get("envFrom", []):
            path = site.path(f"configmaps/{source['configMapRef']['name']}")
            variables |= site.kube.call("GET", path)["data"]
        for entry in container.get("env", []):
            source = entry.get("valueFrom", {})
            if field := source.get("fieldRef"):
                fields = {"metadata.name": self.name, "status.podIP": self.address}
                fields["metadata.namespace"] = site.namespace
                variables[entry["name"]] = fields[field["fieldPath"]]
            elif key := source.get("secretKeyRef"):
                secrets = site.kube.call("GET", site.path("secrets"))["items"]
                data = {s["metadata"]["name"]: s["data"] for s in secrets}.get(key["name"], {})
                if key["key"] in data or not key.get("optional"):
                    variables[entry["name"]] = base64.b64decode(data[key["key"]]).decode()
            else:
                variables[entry["name"]] = entry["value"]
        return variables

    def _volume(self, volume: Json) -> Path:
        folder: Path = self.folder / f"volume-{volume['name']}"
        if claim := volume.get("persistentVolumeClaim"):
            folder = self.node.folder / f"claim-{claim['claimName']}"
        if folder.exists():
            return folder
        folder.mkdir()
        if claim or "emptyDir" in volume:
            folder.chmod(0o777)
            return folder
        site = self.node.site
        site.kube.write_account(folder, site.namespace, self.spec["serviceAccountName"])
        token, authority, namespace = volume.get("projected", {}).get("sources", [None] * 3)
        if token:
            (folder / "token").rename(folder / token["serviceAccountToken"]["path"])
            (folder / "ca.crt").rename(folder / authority["configMap"]["items"][0]["path"])
            (folder / "namespace").rename(folder / namespace["downwardAPI"]["items"][0]["path"])
        for path in (folder, *folder.iterdir()):
            path.chmod(0o755)
        return folder

    def _launch(self, container: Json) -> subprocess.Popen[bytes]:
        volumes = {volume["name"]: volume for volume in self.spec.get("volumes", [])}
        mounts = list(self.node.image_mounts)
        for mount in container.get("volumeMounts", []):
            mode = "ro" if mount.get("readOnly") else "rw"
            mounts.append(Mount(self._volume(volumes[mount["name"]]), mount["mountPath"], mode))
        if self.spec["automountServiceAccountToken"]:
            mounts.append(Mount(self._volume({"name": "account"}), ACCOUNT))

        root = self.folder / f"root-{container['name']}"
        for folder in (root, root / "proc", root / "sys", root / "dev"):
            folder.mkdir()
            folder.chmod(0o755)
        for name in ("bin", "lib", "lib64"):
            (root / name).symlink_to(f"usr/{name}")
        security = self.spec["securityContext"] | container["securityContext"]
        image = Image(
            root,
            {"PATH": "/opt/baton/bin"},
            user=f"{security['runAsUser']}:{security['runAsGroup']}",
            folder=container.get("workingDir", "/"),
        )
        variables = self._environment(container)
        words = container["command"] + container.get("args", [])
        words = [re.sub(r"\$\((\w+)\)", lambda m: variables[m[1]], word) for word in words]
        mode = "ro" if security["readOnlyRootFilesystem"] else "rw"
        command = ["setpriv", "--pdeathsig=KILL", "unshare", "--ipc"]
        command += image.command(words, mounts, variables, mode)
        with (self.folder / "log").open("ab") as log, self.network.entered():
            process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, umask=0o022
            )
        self.node.stack.enter_context(process)
        self.node.stack.callback(process.kill)
        return process


class Node:
    """Has a pod for each of a site's templates, not yet started."""

    def __init__(self, stack: ExitStack, site: Site, prefix: Path, ports: Sequence[int]) -> None:
        self.stack, self.site, self.folder = stack, site, site.folder
        self._lent_ports = [site.kube.port, *ports]
        self._joined = 0
        try:
            self.network = Namespace(stack, "192.0.2.1")
            self.network.ip("link", "add", "pods", "up", "type", "bridge")
            with self.network.entered():
                probe = [*PRIVATE, "--ipc", "mount", "-t", "sysfs", "sysfs", "/sys"]
                subprocess.run(probe, check=True, timeout=30)
        except (PermissionError, subprocess.CalledProcessError) as error:
            pytest.skip(f"cannot make namespaces and a bridge: {error}")
        self.network.ip("address", "add", "192.0.2.1/24", "dev", "pods")
        self.pods = {k: Pod(self, f"baton-{k}-x7k2p", v) for k, v in site.templates().items()}

        hosts = ["127.0.0.1 localhost"]
        for service, pod in itertools.product(site.all("Service"), self.pods.values()):
            if selects({"matchLabels": service["spec"]["selector"]}, pod.labels):
                name = service["metadata"]["name"]
                full = f"{name}.{site.namespace}.svc.cluster.local."
                hosts.append(f"{pod.address} {name} {full}")
                if pod.spec.get("subdomain") == name:
                    hosts.append(f"{pod.address} {pod.spec['hostname']}.{full}")
        self.image_mounts = [Mount(Path(name), name) for name in ("/usr", "/etc")]
        self.image_mounts.append(Mount(prefix, "/opt/baton"))
        for name, lines in (("hosts", hosts), ("nsswitch.conf", ["hosts: files"])):
            (self.folder / name).write_text("\n".join(lines) + "\n")
            (self.folder / name).chmod(0o644)
            self.image_mounts.append(Mount(self.folder / name, f"/etc/{name}"))

    def join(self) -> Namespace:
        self._joined += 1
        network = Namespace(self.stack, f"192.0.2.{10 + self._joined}")
        cable = f"cable{self._joined}"
        self.network.ip("link", "add", cable, "type", "veth", "peer", "eth0", "netns", network.path)
        self.network.ip("link", "set", cable, "master", "pods", "up")
        network.ip("address", "add", f"{network.address}/24", "dev", "eth0")
        network.ip("link", "set", "lo", "up")
        network.ip("link", "set", "eth0", "up")
        # UCX passes over a device that is not yet running.
        wait_until(lambda: "state UP" in network.ip("link"), "eth0")
        for port in self._lent_ports:
            forward(self.stack, network.entered, port, nullcontext, ("127.0.0.1", port))
        return network


@contextmanager
def node_for(site: Site, prefix: Path, ports: Sequence[int]) -> Iterator[Node]:
    """Pods reach the API server, and these other loopback `ports`, on their own loopback."""
    if shutil.which("ip") is None:
        pytest.skip("needs `ip`, from iproute2")
    with ExitStack() as stack:
        node = Node(stack, site, prefix, ports)
        try:
            yield node
        finally:
            for log in site.folder.glob("*/log"):
                print(log, log.read_text())  # pytest shows it if the test failed.
