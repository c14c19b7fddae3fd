"""A dead or frozen worker gives the right tokens or an error, never a hang."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from harness import DEVICE, Cluster, wait_until
from harness.answers import ask, measure, pages, random_prompt
from harness.checkpoints import copy_model, read_tensors, write_tensors
from harness.fleet import Fleet

SMALL_STEPS = ("--chunk-tokens", 2, "--kv-pages", 300, "--threads", 1)
LONG_PROMPT = random_prompt(1200)


@contextmanager
def frozen(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


@contextmanager
def in_transfer(cluster, prompt=LONG_PROMPT):
    """Starts a request, and yields its future once some of its pages have moved."""
    with ThreadPoolExecutor(1) as pool:
        before = cluster.worker("decode")["kv_bytes_received"]
        future = pool.submit(ask, cluster, prompt)
        wait_until(lambda: cluster.worker("decode")["kv_bytes_received"] > before, "pages to move")
        yield future


def wait_for_restart(cluster, role, old_pid):
    def restarted():
        status = cluster.status()
        (worker,) = (w for w in status["workers"] if w["role"] == role)
        linked = [link["state"] for link in status["links"]] == ["ready"]
        return worker["state"] == "ready" and worker["pid"] != old_pid and linked

    wait_until(restarted, f"{role} to restart", 60)


def assert_hands_off(cluster, reference):
    prompt = random_prompt(40, seed=99)
    with measure(cluster) as traffic:
        assert ask(cluster, prompt) == ask(reference, prompt)
    traffic.assert_handed_off(pages(40))


def test_prefill_killed_in_mid_transfer(slow, slow_combined):
    with Cluster(*SMALL_STEPS, "--local-prefill-tokens", 0, model=slow) as cluster:
        pid = cluster.worker("prefill")["pid"]
        with in_transfer(cluster) as answer:
            os.kill(pid, signal.SIGKILL)
            assert answer.result() == ask(slow_combined, LONG_PROMPT)
        decode = cluster.worker("decode")
        assert decode["local_fallbacks"] == 1
        # The pages that had arrived were kept.
        arrived = decode["kv_bytes_received"] // decode["page_bytes"] * 16
        assert decode["prompt_tokens_computed"] == len(LONG_PROMPT) - arrived

        wait_for_restart(cluster, "prefill", pid)
        assert_hands_off(cluster, slow_combined)


def test_decode_killed_in_mid_transfer(slow, slow_combined):
    with Cluster(*SMALL_STEPS, "--local-prefill-tokens", 0, model=slow) as cluster:
        pid = cluster.worker("decode")["pid"]
        with in_transfer(cluster) as answer:
            os.kill(pid, signal.SIGKILL)
            assert answer.result() == ask(slow_combined, LONG_PROMPT)
        wait_for_restart(cluster, "decode", pid)
        cluster.wait_clean()
        assert_hands_off(cluster, slow_combined)


def test_prefill_frozen_in_mid_transfer(slow, slow_combined):
    with Fleet(SMALL_STEPS, ("--transfer-timeout", 2), model=slow) as fleet:
        pid = fleet.worker("prefill")["pid"]
        with in_transfer(fleet) as answer, frozen(pid):
            assert answer.result() == ask(slow_combined, LONG_PROMPT)
        assert fleet.worker("decode")["local_fallbacks"] == 1
        wait_for_restart(fleet, "prefill", old_pid=None)
        fleet.wait_clean()
        assert_hands_off(fleet, slow_combined)


def test_lease_ends_when_decode_freezes(slow, slow_combined):
    with Fleet(
        (*SMALL_STEPS, "--transfer-timeout", 1), ("--transfer-timeout", 60), model=slow
    ) as fleet:
        pid = fleet.worker("decode")["pid"]
        prompt = random_prompt(600)
        with ThreadPoolExecutor(1) as pool:
            answer = pool.submit(fleet.post, "/v1/completions", {"prompt": prompt})
            wait_until(lambda: fleet.worker("prefill")["pages_pinned"], "prefill to start")
            with frozen(pid):
                wait_until(lambda: fleet.worker("prefill")["pages_pinned"] == 0, "the lease to end")
            assert answer.result().status_code in (200, 503)
        wait_for_restart(fleet, "decode", old_pid=None)
        fleet.wait_clean()
        assert_hands_off(fleet, slow_combined)


def test_logits_that_are_not_finite_give_an_error(tmp_path):
    tensors = read_tensors(copy_model(tmp_path / "model"))
    table = tensors["model.embed_tokens.weight"]
    not_a_number = b"\xc0\x7f" * table.shape[1]
    tensors["model.embed_tokens.weight"] = table._replace(
        data=not_a_number + table.data[len(not_a_number) :]
    )
    write_tensors(tmp_path / "model", tensors)
    with Cluster("--kv-pages", 8, model=tmp_path / "model") as cluster:
        expected = ask(cluster, "the river", cache_salt="before")
        for salt in "abcdef":  # Token 0 fills both pools with NaN.
            cluster.wait_clean()  # Or pages still in use could cost the first its place.
            reply = cluster.post("/v1/completions", {"prompt": [0] * 100, "cache_salt": salt})
            assert reply.status_code == 500
            assert "not finite" in reply.text
        assert ask(cluster, "the river") == expected
        cluster.wait_clean()
        assert [worker["non_finite_logits"] for worker in cluster.workers()] == [6, 6]
        # Decode has one full page from each of the two sound requests, and no other.
        assert [worker["pages_cached"] for worker in cluster.workers()] == [0, 2]


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU finishes the step in time")
def test_a_step_that_does_not_finish_ends_the_worker(slow, slow_combined):
    """Its gRPC threads are well all along: only the step loop has stopped moving."""
    one_long_step = ("--chunk-tokens", 2500, "--threads", 1, "--step-timeout", 0.1)
    prompt = random_prompt(2500)
    with Fleet(one_long_step, model=slow) as fleet:
        assert ask(fleet, prompt) == ask(slow_combined, prompt)
        assert fleet.process["prefill-0"].wait(30) == 1
        assert "prefill-0 error: the worker is stuck" in fleet.log()
        assert fleet.worker("decode")["local_fallbacks_by_cause"]["prefill"] == 1


@pytest.mark.skipif(DEVICE != "cpu", reason="a GPU has its own copy of the weights")
def test_weights_written_to_in_place_end_the_worker(combined, tmp_path):
    model = copy_model(tmp_path / "model")
    weights = model / "model.safetensors"
    prompt = random_prompt(40)
    with Fleet(prefills=0, model=model) as fleet, weights.open("r+b") as in_use:
        # A new file under the same name leaves the mapped one as it was.
        weights.unlink()
        weights.write_bytes(b"other weights")
        assert ask(fleet, prompt) == ask(combined, prompt)
        in_use.seek(-2, os.SEEK_END)
        in_use.write(b"\0\0")
        in_use.flush()
        assert fleet.process["decode-0"].wait(30) == 1
        assert f"{weights} was written to while in use" in fleet.log()
