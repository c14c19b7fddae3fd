"""Where requests go, in what order they run, and what overload does."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.support import router_metric
from harness import Cluster, wait_until
from harness.answers import ask, ask_at_once, random_prompt
from harness.fleet import Fleet
from images.pictures import url_of
from images.support import IMAGE_ID, IMAGES

ENDLESS = {"prompt": [1], "max_tokens": 4000, "ignore_eos": True, "stream": True}


def test_a_request_whose_worker_dies_before_answering_goes_to_another():
    with Fleet(prefills=0, decodes=2) as fleet, ThreadPoolExecutor(2) as pool:

        def say():
            return fleet.complete("Say it:", temperature=0)["choices"][0]["text"]

        fleet.process["decode-0"].send_signal(signal.SIGSTOP)
        # The first to be placed goes to the frozen worker, and the second to the other.
        answers = [pool.submit(say) for _ in range(2)]
        try:
            wait_until(lambda: any(answer.done() for answer in answers), "one answer")
        finally:
            fleet.stop("decode-0", signal.SIGKILL)
        assert [answer.result() for answer in answers] == [say()] * 2
        wait_until(lambda: "placed again, because decode worker decode-0" in fleet.log(), "the log")


def restart_router(fleet):
    """The new one has heard none of the events so far."""
    old = fleet.process["router"]
    old.terminate()
    old.wait()
    fleet.processes.remove(old)
    fleet.process["router"] = fleet.spawn("baton-router", *old.args[1:])
    wait_until(fleet.healthy, "the router")


@pytest.mark.parametrize("role", ["prefill", "decode"])
def test_any_router_sends_a_prompt_where_its_prefix_is(role):
    counts = {"prefills": 3} if role == "prefill" else {"prefills": 0, "decodes": 3}
    # With one decode worker, its pool is too small to keep more than the last prompt.
    decode = ("--kv-pages", 70 if role == "prefill" else 300, "--local-prefill-tokens", 0)
    prompts = [random_prompt(1000, seed) for seed in range(6)]
    with Fleet((), decode, **counts) as fleet:
        ask_at_once(fleet, [{"prompt": prompt, "max_tokens": 1} for prompt in prompts])
        if role == "decode":
            assert sum(worker["pages_cached"] > 0 for worker in fleet.workers()) > 1
        restart_router(fleet)
        # Health does not wait for the index, but its stream was opened before this answer's.
        ask(fleet, [1], max_tokens=200)
        cached = [ask(fleet, [*prompt, 5], max_tokens=1).cached_tokens for prompt in prompts]
        assert cached == [992] * 6
        assert router_metric(fleet, "baton_router_cached_prompt_tokens_total") == 6 * 992


def test_a_router_names_the_pages_of_an_image_as_the_workers_do():
    """The prompts differ only in their picture, which fills their first 64 tokens."""
    same = {"prompt": [IMAGE_ID, *random_prompt(940)], "max_tokens": 1, "cache_salt": "tenant"}
    bodies = [same | {"images": [url_of(f"A{i}")]} for i in range(6)]
    with Fleet(prefills=0, decodes=3, model=IMAGES / "kimi") as fleet:
        assert [answer.cached_tokens for answer in ask_at_once(fleet, bodies)] == [0] * 6
        restart_router(fleet)
        ask(fleet, [1], max_tokens=200)
        assert [ask(fleet, **body).cached_tokens for body in bodies] == [992] * 6


@pytest.fixture(scope="module")
def narrow():
    flags = ("--prefill", 0, "--max-running", 1, "--max-waiting", 3, "--kv-pages", 300)
    with Cluster(*flags, "--threads", 1) as cluster:
        yield cluster


def wait_for_requests(cluster, count):
    wait_until(lambda: cluster.worker("decode")["requests"] == count, f"{count} requests")


def test_a_full_queue_refuses_at_once_and_serves_by_priority(narrow):
    finished = []

    def send(priority):
        narrow.complete([2], max_tokens=200, ignore_eos=True, priority=priority)
        finished.append(priority)

    with ThreadPoolExecutor(3) as pool:
        with narrow.post("/v1/completions", ENDLESS, stream=True):
            for count, priority in enumerate((5, -1, 0), start=2):
                pool.submit(send, priority)
                wait_for_requests(narrow, count)
            refused = narrow.post("/v1/completions", {"prompt": [1]})
        assert refused.status_code == 429
        assert int(refused.headers["Retry-After"]) >= 1
    assert finished == [-1, 0, 5]
    assert router_metric(narrow, 'baton_router_requests_total{outcome="overloaded"}') == 1


def test_a_timeout_ends_a_request_that_waits(narrow):
    with narrow.post("/v1/completions", ENDLESS, stream=True):
        late = narrow.post("/v1/completions", {"prompt": [1], "timeout": 0.05})
    assert late.status_code == 504
    assert "timeout of 0.05 s" in late.text
    narrow.wait_clean()


def test_the_parts_of_the_first_token_are_counted():
    with Cluster("--kv-pages", 300, "--local-prefill-tokens", 0) as cluster:
        ask(cluster, random_prompt(2000), max_tokens=30)
        name = "baton_router_first_token_part_seconds_sum"
        parts = [
            router_metric(cluster, f'{name}{{part="{part}"}}')
            for part in ("queue", "prefill", "transfer")
        ]
        assert all(seconds > 0 for seconds in parts)
        assert sum(parts) < router_metric(cluster, "baton_router_time_to_first_token_seconds_sum")
        assert 0 < router_metric(cluster, "baton_router_time_between_tokens_seconds_count") <= 29
        assert router_metric(cluster, "baton_router_output_tokens_total") == 30
