"""GET /metrics."""

import json
import os
import re
import signal

import pytest
import requests
from api_support import endless_body, send_without_reading, wait_for_requests

from harness import FIXTURES, ROOT, Cluster, wait_until
from harness.fleet import Fleet

LABEL = re.compile(r'(\w+)="((?:[^"\\\n]|\\["\\n])*)"')
SAMPLE = re.compile(rf"(?P<name>[\w:]+)(?:\{{(?:{LABEL.pattern},?)+\}})? (?P<value>[\d.e+-]+)")
STATUS_FIELDS = {
    "computed_prompt_tokens_total": "prompt_tokens_computed",
    "generated_tokens_total": "tokens_generated",
    "preemptions_total": "preemptions",
    "kv_sent_bytes_total": "kv_bytes_sent",
    "kv_received_bytes_total": "kv_bytes_received",
    "local_fallbacks_total": "local_fallbacks",
    "checksum_mismatches_total": "checksum_mismatches",
    "non_finite_logits_total": "non_finite_logits",
    "encoded_images_total": "images_encoded",
    "reused_images_total": "images_reused",
    "kv_pages": "pages_total",
    "kv_page_size_tokens": "page_size",
    "kv_page_size_bytes": "page_bytes",
}


class Scrape:
    """One page, which must be well formed."""

    def __init__(self, cluster):
        response = requests.get(cluster.url + "/metrics", timeout=60)
        assert response.headers["Content-Type"] == "text/plain; version=0.0.4; charset=utf-8"
        self.types, self.samples = {}, {}
        for line in response.content.decode().removesuffix("\n").split("\n"):
            if line.startswith("# TYPE "):
                name, kind = line.split()[2:]
                assert name not in self.types
                self.types[name] = kind
            elif not line.startswith("# HELP "):
                sample = SAMPLE.fullmatch(line)
                assert sample, line
                suffixes = ("_count", "_sum", "_bucket") if kind == "histogram" else ("",)
                assert sample["name"] in [name + suffix for suffix in suffixes]
                labels = LABEL.findall(line)
                texts = frozenset((k, json.loads(f'"{v}"', strict=False)) for k, v in labels)
                key = sample["name"], texts
                assert key not in self.samples
                self.samples[key] = float(sample["value"])

    def values(self, name, **labels):
        """Of the samples that have these labels."""
        wanted = {(key, str(value)) for key, value in labels.items()}
        return [
            v
            for (n, has), v in self.samples.items()
            if n in (name, f"baton_{name}") and wanted <= has
        ]


def settled(cluster):
    """A page that is as recent as the status of an idle fleet."""
    cluster.wait_clean()

    def caught_up():
        page = Scrape(cluster)
        return all(
            page.values("worker_generated_tokens_total", worker=w["id"]) == [w["tokens_generated"]]
            and page.values("worker_kv_sent_bytes_total", worker=w["id"]) == [w["kv_bytes_sent"]]
            and page.values("worker_kv_pages", worker=w["id"], state="pinned") == [0]
            for w in cluster.workers()
        )

    wait_until(caught_up, "the workers' next reports")
    return Scrape(cluster)


def test_it_agrees_with_status(cluster):
    cluster.complete("A prompt of more than one page, for metrics.", max_tokens=5, ignore_eos=True)
    page = settled(cluster)
    assert page.values("router_info", model="tiny") == page.values("router_healthy") == [1]
    assert page.values("router_links", state="ready") == [1]
    assert sum(page.values("router_links")) == 1
    assert page.values("worker_kv_received_bytes_total", role="decode")[0] > 0
    for worker in cluster.workers():
        who = {"worker": worker["id"], "role": worker["role"], "address": worker["address"]}
        for name, field in STATUS_FIELDS.items():
            assert sum(page.values(f"worker_{name}", **who)) == worker[field], name
        assert page.values("worker_kv_pages", state="cached", **who) == [worker["pages_cached"]]
        assert page.values("worker_info", device=worker["device"], **who) == [1]
        assert worker["speculation"] is None
    assert not [name for name in page.types if "draft" in name or "speculation" in name]
    assert cluster.post("/metrics", {}).status_code == 405


def test_a_running_request_shows(cluster):
    with send_without_reading(cluster, "/v1/completions", endless_body()):
        wait_until(
            lambda: Scrape(cluster).values("worker_requests_running", role="decode") == [1],
            "the request to show",
        )
        page = Scrape(cluster)
        assert page.values("worker_requests_waiting", role="decode") == [0]
        assert page.values("worker_kv_pages", role="decode", state="pinned")[0] > 0
        (pinned,) = page.values("worker_kv_pages", role="decode", state="pinned")
        pool = sum(page.values("worker_kv_pages", role="decode"))
        assert page.values("vllm:kv_cache_usage_perc") == [pytest.approx(pinned / pool)]
        assert page.values("vllm:num_requests_running") == [1]
        assert page.values("vllm:num_requests_waiting") == [0]
    wait_for_requests(cluster, 0)


def test_odd_names_stay_text_and_a_lost_worker_has_no_figures():
    odd = 'a"} 1\nforged{b="\\n\r猫'

    class OddFleet(Fleet):
        def router_flags(self):
            return [*super().router_flags(), "--served-model-name", odd + os.fsdecode(b"\xff")]

        def start(self, name):
            flags = ["--model", self.model, "--port", self.members[name].port, "--id", odd]
            self.process[name] = self.spawn("baton-decode", *flags, "--device=cpu", "--kv-pages=9")

    with OddFleet(prefills=0, decodes=2) as fleet:
        page = Scrape(fleet)
        assert page.values("router_info", model=odd + "\ufffd") == [1]
        assert page.values("router_worker_usable", worker=odd) == [1, 1]

        fleet.stop("decode-0", signal.SIGKILL)
        wait_until(lambda: Scrape(fleet).values("router_worker_usable") == [0, 1], "the loss")
        page = Scrape(fleet)
        assert page.values("router_worker_state", state="down") == [1, 0]
        assert page.values("worker_generated_tokens_total") == [0]


@pytest.fixture(scope="module")
def speculating():
    flags = ["--draft", "mtp", "--draft-tokens", 2, "--draft-budget", "fixed", "--kv-pages", 64]
    flags += ["--host-cache-mib", 1]  # So that it has every metric.
    with Cluster(*flags, model=FIXTURES / "drafts" / "target") as cluster:
        cluster.complete("abc", max_tokens=60, temperature=0, ignore_eos=True)
        yield cluster


def test_speculation_shows_by_depth(speculating):
    page = settled(speculating)
    status = speculating.worker("decode")["speculation"]

    def values(name, **labels):
        return page.values(f"worker_{name}", role="decode", **labels)

    assert values("speculation_info", drafter="mtp", budget="fixed") == [1]
    assert values("drafts_proposed_total") == status["proposed_by_depth"]
    assert values("drafts_accepted_total") == status["accepted_by_depth"]
    assert values("drafts_accepted_total", depth=1)[0] > 0
    assert values("speculation_request_steps_total") == [status["request_steps"]]
    assert values("speculation_batch_requests") == [status["batch"]] == [1]
    assert values("speculation_depth_tokens") == [status["depth"]]
    assert values("speculation_budget_tokens") == [status["budget"]]


def test_the_names_and_types_are_those_documented(speculating):
    manual = (ROOT / "docs" / "monitoring.md").read_text()
    documented = re.findall(r"^\| `((?:baton_|vllm:)\w+)` \| (\w+) \|", manual, re.MULTILINE)
    assert Scrape(speculating).types == dict(documented)
