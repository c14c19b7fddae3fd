"""What the tests of the incident commands share."""

import http.client
import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

from harness import BIN, Cluster, wait_until
from harness.cluster import Json
from harness.fleet import Fleet

CONTEXT = 200_000
# With no end of sequence, a request for this many tokens outlasts any test.
ENDLESS = {"max_tokens": 190_000, "ignore_eos": True}
ROOMY = ("--max-context", CONTEXT, "--kv-pages", 13_000, "--threads", 1)


class Operator:
    """Runs `baton` against one --router."""

    def __init__(self, router: str, *flags: object, wrapper: Sequence[object] = ()) -> None:
        self.flags = ("--router", router, *flags)
        self.wrapper = wrapper

    def command(self, *arguments: object) -> list[str]:
        return [*map(str, (*self.wrapper, BIN / "baton", *arguments, *self.flags))]

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            self.command(*arguments),
            env={k: v for k, v in os.environ.items() if not k.startswith("BATON_")},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=60,
        )

    def text(self, *arguments: object) -> str:
        result = self.run(*arguments)
        assert (result.returncode, result.stderr) == (0, ""), result
        return result.stdout

    def json(self, *arguments: object) -> Json:
        report: Json = json.loads(self.text(*arguments, "--json"))
        return report

    def error(self, status: int, *arguments: object) -> str:
        """The one line of a command that must exit with `status`."""
        result = self.run(*arguments)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1), (
            result
        )
        return result.stderr

    def wait_for_request(self, **fields: object) -> Json:
        """The first live request that has these fields."""

        def found() -> Json:
            live = self.json("requests")["requests"]
            return next((one for one in live if one == one | fields), {})

        return wait_until(found, f"a request with {fields}", 60)


class PatientFleet(Fleet):
    """A request waits for a decode worker for longer than a test takes."""

    def router_flags(self) -> list[object]:
        return [*super().router_flags(), "--failover-timeout", 3600]

    def restart_router(self) -> None:
        """Starts one in place of the router that has exited, and does not wait for it."""
        old = self.process["router"]
        assert isinstance(old.args, list)
        self.processes.remove(old)
        self.process["router"] = self.spawn("baton-router", *old.args[1:])


@contextmanager
def endless(
    cluster: Cluster, prompt: str | list[int] = "the", host: str = "127.0.0.1", **fields: Any
) -> Iterator[http.client.HTTPConnection]:
    """Sends a request that cannot finish, and hangs up when the block ends."""
    with closing(http.client.HTTPConnection(host, cluster.http_port, timeout=60)) as connection:
        body = {"prompt": prompt, **ENDLESS, **fields}
        connection.request("POST", "/v1/completions", json.dumps(body))
        yield connection


def events_of(trace: Json) -> list[tuple[str, str]]:
    return [(event["kind"], event["worker_id"]) for event in trace["events"]]
