"""The three programs started by hand, as an orchestrator other than `baton up` would."""

from pathlib import Path

from harness.cluster import Cluster
from harness.environment import DEVICE, free_port


class Fleet(Cluster):
    """One worker of each role, with flags of its own. Nothing restarts a worker that dies."""

    def __init__(
        self,
        prefill: tuple[object, ...] = (),
        decode: tuple[object, ...] = (),
        **options: str | Path,
    ) -> None:
        super().__init__(**options)  # type: ignore[arg-type]
        self._worker_flags = {"prefill": prefill, "decode": decode}

    def launch(self) -> None:
        addresses: list[str] = []
        for role, flags in self._worker_flags.items():
            port = free_port()
            common = ["--model", self.model, "--device", DEVICE, "--kv-pages", 300]
            self.spawn(f"baton-{role}", "--id", role, "--port", port, *common, *flags)
            addresses += [f"--{role}", f"127.0.0.1:{port}"]
        self.spawn("baton-router", *self.router_flags(), *addresses)
