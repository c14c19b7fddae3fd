"""What the fault tests share."""

import http.client
import itertools
import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager

import requests

from harness import Cluster, wait_until
from harness.answers import ask, measure, pages, random_prompt
from harness.cluster import Json
from harness.fleet import Fleet

# Set BATON_TEST_FULL=1 for the repeat counts and delays that are too long for CI.
FULL = os.environ.get("BATON_TEST_FULL") == "1"
PAIR = ("prefill-0", "decode-0")

_seeds = itertools.count(1000)


def fresh_prompt(length: int) -> list[int]:
    """One that no worker has seen."""
    return random_prompt(length, next(_seeds))


class StrictFleet(Fleet):
    """Every prompt goes through prefill, and the last process of each name must exit with 0."""

    def start(self, name: str) -> None:
        member = self.members[name]
        if member.role == "decode" and "--local-prefill-tokens" not in member.flags:
            member.flags += ("--local-prefill-tokens", 0)
        super().start(name)

    def __exit__(self, failure: object = True, *_: object) -> None:
        super().__exit__(failure)
        if not failure:
            statuses = {name: process.returncode for name, process in self.process.items()}
            assert statuses == dict.fromkeys(self.process, 0), statuses

    def fallbacks(self, name: str = "decode-0") -> dict[str, int]:
        """By cause, leaving out those that never happened."""
        counts = self.status_of(name)["local_fallbacks_by_cause"]
        return {cause: count for cause, count in counts.items() if count}

    def wait_broken(self) -> Json:
        """Returns the link of a fleet that has one."""

        def broken() -> Json:
            link = self.links().get(PAIR, {})
            return link if link.get("state") == "broken" else {}

        return wait_until(broken, "the link to be shown as broken")


def router_metric(cluster: Cluster, series: str) -> float:
    """`series` is a name, with its labels if it has any."""
    page = requests.get(cluster.url + "/metrics", timeout=cluster.patience).text
    (line,) = (line for line in page.splitlines() if line.startswith(series + " "))
    return float(line.split()[-1])


@contextmanager
def abandoned(cluster: Cluster, prompt: list[int]) -> Iterator[None]:
    """Sends a request, and hangs up when the block ends."""
    with closing(http.client.HTTPConnection("127.0.0.1", cluster.http_port)) as connection:
        body = {"prompt": prompt, "max_tokens": 100, "ignore_eos": True}
        connection.request("POST", "/v1/completions", json.dumps(body))
        yield


def assert_hands_off(fleet: Cluster, reference: Cluster, length: int = 40, **fields: int) -> None:
    """A new prompt comes through prefill, and gets the right answer."""
    prompt = fresh_prompt(length)
    with measure(fleet) as traffic:
        assert ask(fleet, prompt, **fields) == ask(reference, prompt, **fields)
    traffic.assert_handed_off(pages(length))
