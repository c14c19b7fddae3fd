"""`baton autoscale` watching real routers: under `baton up`, and with a real API server."""

import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from harness import Cluster, free_port, wait_until
from harness.fleet import Fleet
from scale.site import Site
from scale.support import refusal, started

# No machine misses these, so the counts follow from the queue for seats alone.
TARGETS = ("--ttft", 3600, "--itl", 3600)
QUICK = ("--interval", 0.1, "--startup-time", 0.5, "--scale-down-delay", 0.5, "--max-prefill", 1)
ONE_SEAT = ("--max-running", 1, "--threads", 1)
PATIENCE = 90


@contextmanager
def load(server):
    """Keeps many more requests waiting than there are seats. None may fail."""
    stop = threading.Event()

    def client():
        while not stop.is_set():
            reply = server.complete("Say it:", n=8, max_tokens=40, ignore_eos=True)
            assert reply["usage"]["completion_tokens"] == 8 * 40

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            yield
        finally:
            stop.set()
        for each in clients:
            each.result()


def stop(run):
    run.process.send_signal(signal.SIGTERM)
    assert run.finish(0) == ""


@pytest.fixture
def site(kube, tmp_path):
    with Site(kube, tmp_path) as installed:
        for role in ("prefill", "decode"):
            installed.set_replicas(role, 1)
        yield installed


def test_it_scales_a_local_server_up_and_down():
    with Cluster("--kv-pages", 300, *ONE_SEAT) as server:

        def states():
            return [worker["state"] for worker in server.workers("decode")]

        command = ("autoscale", "--router", server.grpc_address, "--gpus", 3, *TARGETS, *QUICK)
        with load(server), started(*command, "--dry-run", "--log-format", "json") as run:
            run.wait_for("would scale decode from 1 to 2: ")
            stop(run)
            assert all(json.loads(line) for line in run.stderr().splitlines())
            assert states() == ["ready"]

        with started(*command) as run:
            with load(server):
                wait_until(lambda: states() == ["ready"] * 2, "a second worker", PATIENCE)
                run.wait_for("decode stays at 2: limited by --gpus; ")
            wait_until(lambda: states() == ["ready"], "one worker to be left", PATIENCE)
            stop(run)
            assert "scaling decode from 1 to 2: " in run.stderr()
            assert "scaling decode from 2 to 1: " in run.stderr()


def test_it_changes_replicas_as_the_shipped_account_and_outlives_its_router(site, tmp_path):
    with Fleet(decode=ONE_SEAT) as fleet:
        # As in a pod: the account's files, and settings from a ConfigMap.
        variables = site.kube.write_account(tmp_path / "account", site.namespace)
        variables |= {"BATON_TTFT": 3600, "BATON_ITL": 3600, "BATON_GPUS": 4}
        variables |= {"BATON_ROUTER": fleet.grpc_address}
        account = ("--service-account-dir", tmp_path / "account")
        with started("autoscale", *account, *QUICK, env=variables) as run:
            with load(fleet):
                wait_until(lambda: site.replicas("decode") == 3, "three replicas", PATIENCE)
            wait_until(lambda: site.replicas("decode") == 1, "one replica", PATIENCE)
            assert site.replicas("prefill") == 1

            fleet.stop("router", signal.SIGKILL)
            run.wait_for("changing nothing for now: no router answers")
            site.set_replicas("decode", 2)
            fleet.restart("decode-0")
            fleet.process["router"] = fleet.spawn(*router_command(fleet))
            run.wait_for("the fleet is in sight again")
            wait_until(lambda: site.replicas("decode") == 1, "the spare to go", PATIENCE)
            stop(run)


def router_command(fleet):
    return ["baton-router", *fleet.process["router"].args[1:]]


def field(number, value):
    """A protobuf field of a small number or a few bytes."""
    key = number << 3 | (2 if isinstance(value, bytes) else 0)
    head = bytes([key] if key < 128 else [key & 127 | 128, key >> 7])
    return head + (bytes([len(value)]) + value if isinstance(value, bytes) else bytes([value]))


def idle_worker(role, index, release=b"9.9.9"):
    """A ready one, as an entry of GetStatusResponse.workers."""
    code = {"prefill": 1, "decode": 2}[role]
    status = field(1, f"{role}-{index}".encode()) + field(2, code) + field(3, 2)
    return field(3, field(2, status + field(5, 10 * code + index) + field(34, release)))


class ScriptedRouter(grpc.GenericRpcHandler):
    """Answers Admin.GetStatus with `workers`."""

    def __init__(self, workers):
        self.workers = workers
        self.calls = 0

    def service(self, details):
        if details.method != "/baton.v1.Admin/GetStatus":
            return None
        self.calls += 1
        return grpc.unary_unary_rpc_method_handler(lambda *_: b"".join(self.workers))

    @contextmanager
    def serving(self):
        server = grpc.server(ThreadPoolExecutor(1), [self], options=[("grpc.so_reuseport", 0)])
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        try:
            yield f"127.0.0.1:{port}"
        finally:
            server.stop(None).wait()


@pytest.mark.parametrize(
    ("second", "warning"),
    [
        (idle_worker("decode", 1, release=b""), "worker decode-1 is of a release that does not"),
        (b"", "the router knows 1 of the 2 ready decode workers"),
    ],
    ids=["without counters", "unknown to the router"],
)
def test_it_removes_nothing_while_a_worker_goes_uncounted(site, second, warning):
    site.populate("decode", 2)
    site.set_status("decode", replicas=2, readyReplicas=2, availableReplicas=2)
    router = ScriptedRouter([idle_worker("prefill", 0), idle_worker("decode", 0), second])
    hasty = ("--interval", 0.05, "--startup-time", 0.1, "--scale-down-delay", 0)
    command = ("autoscale", *site.flags, "--gpus", 4, *TARGETS, *hasty, "--dry-run")
    with router.serving() as address, started(*command, "--router", address) as run:
        run.wait_for(f"changing nothing for now: {warning}")
        wait_until(lambda: router.calls >= 8, "several decisions", PATIENCE)
        assert "would scale" not in run.stderr()

        router.workers[-1] = idle_worker("decode", 1)
        run.wait_for("would scale decode from 2 to 1: ")
        stop(run)


def test_a_cluster_is_not_sized_by_whatever_server_is_local(site):
    nowhere = site.kubeconfig({"token": site.token}, {"server": f"https://127.0.0.1:{free_port()}"})
    command = ("autoscale", "--kubeconfig", nowhere, "--gpus", 4, *TARGETS)
    assert "give --router" in refusal(2, *command)


def test_it_waits_for_an_api_server_but_not_for_rights_that_it_lacks(site):
    command = ("autoscale", "--router", f"127.0.0.1:{free_port()}", "--gpus", 4, *TARGETS, *QUICK)
    nowhere = site.kubeconfig({"token": site.token}, {"server": f"https://127.0.0.1:{free_port()}"})
    with started(*command, "--kubeconfig", nowhere) as run:
        run.wait_for("changing nothing for now: ")
        stop(run)
    powerless = site.kubeconfig({"token": site.kube.token(site.namespace, "default")})
    assert "deployments" in refusal(4, *command, "--kubeconfig", powerless)


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--itl 1 --gpus 4", "--ttft"),
        ("--ttft 0 --itl 1 --gpus 4", "--ttft"),
        ("--ttft 1 --itl 1 --gpus 1", "--gpus"),
        ("--ttft 1 --itl 1 --gpus 4 --min-decode 0", "--min-decode"),
        ("--ttft 1 --itl 1 --gpus 4 --min-decode 3 --max-decode 2", "--max-decode 2"),
        ("--ttft 1 --itl 1 --gpus 4 --min-decode 3 --min-prefill 2", "--gpus is 4"),
    ],
)
def test_a_bad_flag_is_named(flags, named):
    with started("autoscale", "--router", f"127.0.0.1:{free_port()}", *flags.split()) as run:
        run.finish(2)
        assert named in run.stderr()
