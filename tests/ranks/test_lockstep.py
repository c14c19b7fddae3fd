"""A tensor-parallel worker serves, fails and stops as one."""

import os
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from faults.support import FULL, router_metric
from faults.test_failover import COMMON, WORDS, read
from harness import BIN, DEVICE, FIXTURES, free_port, is_running, wait_until
from harness.answers import random_prompt
from harness.checkpoints import copy_model, read_tensors, write_tensors
from harness.fleet import Fleet
from images.support import body_of, cases_of
from ranks.models import divisible

GROUP = ("--tp", 2, "--threads", 1, "--max-running", 8)
# A stream must be under way when a rank is disturbed. Every try is checked.
TRIES = 10
LONG = COMMON | {
    "prompt": random_prompt(9),
    "temperature": 1,
    "seed": 1,
    "max_tokens": 250 if DEVICE == "cpu" else 30,
}
# Whatever makes a step unusual, for tests/fixtures/images/kimi.
SETTINGS = [
    {"temperature": 0},
    {"temperature": 1, "ignore_eos": False, "response_format": WORDS},
    {"temperature": 1, "echo": True},
    {"temperature": 1.3, "repetition_penalty": 1.4, "logit_bias": {"97": 3, "32": -100}},
    {"temperature": 1, "n": 2},
    body_of(cases_of("kimi")["A"], temperature=0),
    body_of(cases_of("kimi")["two"], temperature=1),
]
MIXED = [
    COMMON | {"prompt": random_prompt(5 + 9 * i), "seed": i, "max_tokens": 8 + 2 * i} | settings
    for i, settings in enumerate(SETTINGS)
]


def read_at_once(server, bodies):
    with ThreadPoolExecutor(len(bodies)) as pool:
        return list(pool.map(lambda body: read(server, body), bodies))


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """Its first worker is plain. Once that has answered, it drafts and cuts prompts up."""
    model = divisible("images/kimi", tmp_path_factory.mktemp("models"))
    with Fleet((), GROUP, prefills=0, model=model) as running:
        running.alone = [read(running, body) for body in (*MIXED, LONG)]
        running.members["decode-0"].flags += ("--draft", "mtp", "--chunk-tokens", 24)
        running.restart("decode-0", signal.SIGTERM)
        running.wait_linked()
        yield running


def test_status_and_log_describe_the_group(fleet):
    worker = fleet.worker("decode")
    assert (worker["ranks"], worker["parallelism"]) == (2, "tp 2")
    leader, follower = worker["rank_pids"]
    assert leader == worker["pid"] != follower
    assert is_running(follower)
    assert f"collectives through {worker['collectives']}" in fleet.log()
    assert DEVICE != "cpu" or worker["collectives"].startswith("shared memory")


def test_drafts_chunks_and_neighbours_change_no_bit(fleet):
    assert read_at_once(fleet, MIXED) == fleet.alone[:-1]
    fleet.wait_clean()
    assert fleet.worker("decode")["drafts_proposed"] > 0


def disturb(fleet, rank, how):
    """Signals a rank in mid-stream, and starts the worker again. Returns its exit status."""
    pids, status = fleet.worker("decode")["rank_pids"], []

    def replace():
        os.kill(pids[rank], how)
        status.append(fleet.process["decode-0"].wait(fleet.patience))
        wait_until(lambda: not any(map(is_running, pids)), "every rank to end")
        fleet.start("decode-0")

    assert read(fleet, LONG, replace) == fleet.alone[-1]
    fleet.wait_linked()
    return status[0]


@pytest.mark.parametrize(
    ("rank", "how"),
    [(1, signal.SIGKILL), (0, signal.SIGKILL), *([(1, signal.SIGSTOP)] if FULL else [])],
)
def test_a_lost_rank_ends_its_group_and_the_stream_goes_on(fleet, rank, how):
    before = router_metric(fleet, "baton_router_failovers_total")
    for _ in range(TRIES):
        logged = len(fleet.log())
        assert disturb(fleet, rank, how) == (1 if rank else -signal.SIGKILL)
        assert rank == 0 or "rank 1 " in fleet.log()[logged:]
        if router_metric(fleet, "baton_router_failovers_total") > before:
            return
    pytest.fail("every stream had ended before its rank")


def test_a_stop_signal_to_any_rank_drains_the_group(fleet):
    before = router_metric(fleet, "baton_router_failovers_total")
    assert disturb(fleet, 1, signal.SIGTERM) == 0
    assert router_metric(fleet, "baton_router_failovers_total") == before


def start(*flags, model=FIXTURES / "deepseek_v3", device="cpu"):
    command = [BIN / "baton-decode", "--model", model, "--device", device, *flags]
    return subprocess.Popen(list(map(str, command)), stderr=subprocess.PIPE, text=True)


def error_of(process):
    try:
        log = process.communicate(timeout=60)[1]
    finally:
        process.kill()
    assert process.returncode == 1, log
    (error,) = (line for line in log.splitlines() if "error" in line.lower())
    return error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--tp", 2), "2 ranks cannot share num_attention_heads, which is 3"),
        (("--tp", 3, "--group-hosts", 2), "--tp 3 is not a multiple of --group-hosts 2"),
        (("--group-index", 1), "--group-index 1 is not below --group-hosts 1"),
        (("--tp", 3, "--group-hosts", 3, "--group-index", 1), "needs --group-leader"),
        # A name would be looked up. This address is nobody's, and is never contacted.
        (("--tp", 3, "--group-hosts", 3, "--group-leader", "192.0.2.1"), "other hosts can reach"),
        (("--tp", 3, "--gpus", "0,1,2"), "--gpus was given, but the worker runs on the CPU"),
    ],
)
def test_bad_flags_are_named(flags, message):
    assert message in error_of(start(*flags))


def test_the_autoscalers_count_of_gpus_is_not_a_workers_list(monkeypatch):
    monkeypatch.setenv("BATON_GPUS", "4")
    with Fleet(prefills=0) as fleet:
        assert fleet.worker("decode")["device"].startswith("cuda:0" if DEVICE == "cuda" else "cpu")


def test_a_failure_of_every_rank_is_told_once(tmp_path):
    model = copy_model(tmp_path / "model", FIXTURES / "deepseek_v3")
    tensors = read_tensors(model)
    del tensors["model.norm.weight"]
    write_tensors(model, tensors)
    assert "model.norm.weight" in error_of(start("--tp", 3, model=model))


@pytest.mark.parametrize("difference", ["--page-size", "weights"])
def test_hosts_that_differ_refuse_each_other(tmp_path, difference):
    model, flags = copy_model(tmp_path / "model", FIXTURES / "deepseek_v3"), ()
    if difference == "weights":
        tensors = read_tensors(model)
        norm = tensors["model.norm.weight"]
        tensors["model.norm.weight"] = norm._replace(data=bytes(len(norm.data)))
        write_tensors(model, tensors)
    else:
        flags = (difference, 32)
    group = ("--tp", 2, "--dp-attention", "--kv-pages", 20, "--group-hosts", 2)
    group += ("--group-leader", "127.0.0.1", "--group-port", free_port())
    hosts = [start(*group), start(*group, "--group-index", 1, *flags, model=model)]
    for error in list(map(error_of, hosts)):
        assert f"the ranks differ in {difference}: rank 0 has" in error


@pytest.mark.skipif(DEVICE != "cuda", reason="needs BATON_TEST_DEVICE=cuda")
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--gpu", 1000), "too few GPUs: this host's 3 ranks need numbers 1000 to 1002"),
        (("--gpus", "0,0"), "--gpus has 2 entries, for this host's 3 ranks"),
        (("--gpus", "0,0,x"), "--gpus: 'x' is not a GPU"),
    ],
)
def test_bad_gpus_are_named(flags, message):
    assert message in error_of(start("--tp", 3, *flags, device="cuda"))
