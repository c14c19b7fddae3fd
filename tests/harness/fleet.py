"""The three programs started by hand, as an orchestrator other than `baton up` would."""

import os
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from harness.cluster import Cluster, Json
from harness.environment import BIN, DEVICE, free_port, on_one_gpu, wait_until


@dataclass
class Member:
    """How a worker is started. A change takes effect at its next start."""

    role: str
    flags: tuple[object, ...]
    environment: dict[str, str]
    wrapper: tuple[str, ...] = ()  # A command that ends by executing its arguments.
    host: str = "127.0.0.1"
    port: int = field(default_factory=free_port)


class Fleet(Cluster):
    """A router and workers named prefill-0, decode-0 and so on. Nothing restarts one that dies."""

    def __init__(
        self,
        prefill: tuple[object, ...] = (),
        decode: tuple[object, ...] = (),
        *,
        prefills: int = 1,
        decodes: int = 1,
        environment: Mapping[str, str] | None = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.members = {
            f"{role}-{index}": Member(role, flags, dict(environment or {}))
            for role, flags, count in (("prefill", prefill, prefills), ("decode", decode, decodes))
            for index in range(count)
        }
        # The latest process of each member, and "router".
        self.process: dict[str, subprocess.Popen[bytes]] = {}

    def launch(self) -> None:
        for name in self.members:
            self.start(name)
        flags = self.router_flags()
        for role in ("prefill", "decode"):
            addresses = [f"{m.host}:{m.port}" for m in self.members.values() if m.role == role]
            flags += [f"--{role}", ",".join(addresses)] if addresses else []
        self.process["router"] = self.spawn("baton-router", *flags)

    def start(self, name: str) -> None:
        """Starts a worker on its address, and does not wait for it."""
        member = self.members[name]
        command = [str(BIN / f"baton-{member.role}"), "--id", name, "--model", self.model]
        command += ["--host", member.host, "--port", str(member.port), "--device", DEVICE]
        command += on_one_gpu(member.flags)
        self.process[name] = subprocess.Popen(
            [*member.wrapper, *command, "--kv-pages", "300", *map(str, member.flags)],
            env=os.environ | self.variables | member.environment,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        self.processes.insert(0, self.process[name])  # The router is stopped first.

    def stop(self, name: str, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns the exit status."""
        self.process[name].send_signal(how)
        return self.process[name].wait(self.patience)

    def restart(self, name: str, how: signal.Signals = signal.SIGKILL) -> None:
        self.stop(name, how)
        self.start(name)

    @contextmanager
    def frozen(self, name: str) -> Iterator[None]:
        self.process[name].send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process[name].send_signal(signal.SIGCONT)

    def status_of(self, name: str) -> Json:
        (worker,) = (worker for worker in self.workers() if worker["id"] == name)
        return worker

    def links(self) -> dict[tuple[str, str], Json]:
        """By the names of the prefill and the decode worker."""
        return {(link["prefill_id"], link["decode_id"]): link for link in self.status()["links"]}

    def wait_linked(self) -> None:
        """Waits until every worker's latest process is ready, and so is every link."""

        def linked() -> bool:
            status = self.status()
            ready = {w["id"]: w["pid"] for w in status["workers"] if w["state"] == "ready"}
            return ready == {name: self.process[name].pid for name in self.members} and all(
                link["state"] == "ready" for link in status["links"]
            )

        wait_until(linked, "every link to be ready", self.patience)
