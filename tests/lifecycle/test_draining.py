"""What each program does between a stop signal and its exit, and what a kubelet sees of it."""

import http.client
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import requests

from faults.support import StrictFleet, fresh_prompt
from harness import free_port, wait_until
from harness.answers import ask, pages
from harness.fleet import Fleet
from lifecycle.support import ENDLESS, ONE_SEAT, occupied, operate, probe
from security.guarded import SHORT, Rpc, bearer, make_certificate, open_channel, refused

PATIENT = ("--transfer-timeout", 600, "--drain-timeout", 600, "--threads", 1)


class RouterFlags(Fleet):
    """`flags` are the router's."""

    def router_flags(self):
        return [*super().router_flags(), *self.flags]


@pytest.mark.parametrize("how", ["command", "signal"])
def test_a_prefill_worker_leaves_only_after_its_last_transfer(relay, combined, how):
    prompts = [fresh_prompt(100) for _ in range(11)]
    fleet = StrictFleet(PATIENT, PATIENT, prefills=2)
    relay.divert(fleet)

    def held(count):
        """Each prefill worker's requests, once so many are computed and wait to be pulled."""
        workers = fleet.workers("prefill")
        computed = sum(worker["prompt_tokens_computed"] for worker in workers)
        return computed == 100 * count and [worker["requests"] for worker in workers]

    with fleet, ThreadPoolExecutor(12) as pool:
        leaving = fleet.process["prefill-0"]
        with relay.data.stalled(at="pages"):
            answers = [pool.submit(ask, fleet, prompt) for prompt in prompts[:8]]
            there, elsewhere = wait_until(lambda: held(8), "8 open transfers")
            assert there > 0
            stop = {
                "command": (operate, fleet, "drain", "prefill-0"),
                "signal": [leaving.terminate],
            }
            stopping = pool.submit(*stop[how])
            wait_until(lambda: fleet.status_of("prefill-0")["state"] == "draining", "the drain")
            answers += [pool.submit(ask, fleet, prompt) for prompt in prompts[8:]]
            assert wait_until(lambda: held(11), "3 more") == [there, elsewhere + 3]
            assert leaving.poll() is None
        assert [answer.result() for answer in answers] == [ask(combined, p) for p in prompts]
        stopping.result()
        assert leaving.wait(30) == 0
        decode = fleet.worker("decode")
        assert decode["kv_bytes_received"] == 11 * pages(100) * decode["page_bytes"]
        assert fleet.fallbacks() == {}


def test_a_workers_probes_and_a_sigterm_after_the_drain_call(roomy):
    fleet = Fleet(decode=ONE_SEAT, prefills=0, model=roomy)
    fleet.variables["BATON_WORKER_SECRET"] = "secret"
    with fleet, ThreadPoolExecutor(1) as pool, open_channel(fleet.grpc_address) as channel:
        port, worker = fleet.members["decode-0"].port, fleet.process["decode-0"]
        wait_until(lambda: probe(port, "baton.v1.Worker"), "readiness")
        with occupied(fleet):
            waiting = pool.submit(ask, fleet, "the")
            wait_until(lambda: fleet.worker("decode")["requests"] == 2, "the request to queue")
            Rpc(channel)("Admin.DrainWorker", {}, id="decode-0", force=True)
            wait_until(lambda: not probe(port, "baton.v1.Worker"), "it to turn unready")
            worker.terminate()
            assert probe(port)
        assert len(waiting.result().token_ids) == 20
        assert worker.wait(30) == 0
        assert "unfinished" not in fleet.log()


def test_a_router_with_tls_and_keys_is_probed_and_serves_through_its_delay(tmp_path):
    certificate, key = make_certificate(tmp_path, "server", "IP:127.0.0.1")
    port = free_port()
    fleet = RouterFlags(prefills=0)
    fleet.flags = ["--tls-cert", certificate, "--tls-key", key, "--drain-delay", 3600]
    fleet.variables = {"BATON_PROBE_PORT": str(port), "BATON_API_KEY": "key"}
    fleet.url, fleet.authority = f"https://127.0.0.1:{fleet.http_port}", str(certificate)
    with fleet, requests.Session() as session:
        session.trust_env, session.verify = False, fleet.authority

        def complete():
            url = fleet.url + "/v1/completions"
            reply = session.post(url, json=SHORT, headers=bearer("key"), timeout=60)
            return reply.status_code, reply.headers["Connection"]

        assert (probe(port), probe(port, "baton.v1.Inference")) == (True, True)
        assert complete() == (200, "keep-alive")
        fleet.process["router"].terminate()
        wait_until(lambda: not fleet.healthy(), "/health to turn bad")
        assert (probe(port), probe(port, "baton.v1.Inference")) == (True, False)
        assert complete() == complete() == (200, "close")
        with open_channel(fleet.grpc_address, certificate) as channel:
            assert Rpc(channel).generate(bearer("key"))
        assert fleet.stop("router", signal.SIGINT) == 0


def test_a_connection_that_outlasts_the_delay_loses_no_request(roomy):
    fleet = RouterFlags(decode=ONE_SEAT, prefills=0, model=roomy)
    fleet.flags = ["--drain-delay", 0.01, "--drain-timeout", 3600]
    body = json.dumps(SHORT).encode()
    with (
        fleet,
        closing(http.client.HTTPConnection("127.0.0.1", fleet.http_port, timeout=60)) as client,
        open_channel(fleet.grpc_address) as channel,
    ):
        client.request("POST", "/v1/completions", json.dumps(ENDLESS | {"stream": True}))
        assert client.getresponse().getheader("Connection") == "keep-alive"
        fleet.process["router"].terminate()
        wait_until(lambda: "router info: draining" in fleet.log(), "the delay to end")
        rpc = Rpc(channel)
        assert fleet.post("/v1/completions", SHORT).status_code == 503
        with refused("UNAVAILABLE"):
            rpc.generate({})

        # It was promised that it could go on, and does so the moment that its stream ends.
        (running,) = rpc("Admin.ListRequests", {}).requests
        head = f"POST /v1/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
        client.sock.sendall(head.encode() + body)
        rpc("Admin.CancelRequest", {}, id=running.id)
        with client.sock.makefile("rb") as rest:
            last = rest.read().rpartition(b"HTTP/1.1 ")[2]
        client.close()
        assert last.startswith(b"200 OK")
        assert b"Connection: close" in last
        assert fleet.process["router"].wait(30) == 0
