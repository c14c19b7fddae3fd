"""`baton doctor`, and what it and `baton status` say of a fleet in trouble."""

import json
import re
import signal

from commands import baton

from harness import wait_until
from harness.fleet import Fleet


def doctor(cluster, *flags):
    return baton("doctor", "--router", cluster.grpc_address, *flags)


def test_a_sound_server_is_described_and_left_as_it_was(cluster):
    prompt = "A prompt that fills several pages, so that some of them stay in the cache."
    before = cluster.complete(prompt, temperature=0, logprobs=1)["choices"]
    result = doctor(cluster, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["usable"]) == (0, True)
    assert [worker["id"] for worker in report["workers"]] == ["prefill-0", "decode-0"]
    for worker in report["workers"]:
        assert re.fullmatch(r"UCX \d+\.\d+\S*", worker["transport"], re.IGNORECASE)
        assert "tcp" in worker["ucx_transports"]
        assert worker["device"].startswith("cpu") or worker["gpus"] > 0
    (link,) = report["links"]
    assert link.pop("bytes_per_second") > 0
    assert [link] == cluster.status()["links"]

    text = doctor(cluster).stdout
    assert re.search(rf"prefill-0 -> decode-0 +ready +{link['kind']}.* [\d.]+ GB/s\n", text)
    assert text.endswith("Every worker and link is usable.\n")
    assert cluster.complete(prompt, temperature=0, logprobs=1)["choices"] == before


def test_a_refused_link_and_a_dead_worker_are_named():
    fleet = Fleet(decodes=2, environment={"UCX_TLS": "tcp"})
    fleet.members["decode-1"].flags = ("--require-link", "rdma")
    with fleet:
        result = doctor(fleet, "--json")
        report = json.loads(result.stdout)
        assert (result.returncode, report["usable"]) == (1, False)
        good, refused = report["links"]
        assert (good["kind"], good["problem"]) == ("tcp", "")
        assert good["bytes_per_second"] > 0
        assert (refused["state"], refused["bytes_per_second"]) == ("refused", 0)
        assert "--require-link is rdma" in refused["problem"]
        on_gpu = report["workers"][0]["device"].startswith("cuda")
        assert any("TCP between GPUs" in line for line in report["warnings"]) == on_gpu

        fleet.stop("prefill-0", signal.SIGKILL)
        wait_until(lambda: fleet.status_of("prefill-0")["state"] == "down", "the loss")
        result = doctor(fleet)
        assert result.returncode == 1
        assert "problem: prefill-0: lost: " in result.stdout
        assert "not usable: 1 of 3" in result.stderr

        fleet.complete("A prompt of more than one page, with no prefill worker.", max_tokens=1)
        table = baton("status", "--router", fleet.grpc_address).stdout
        assert "decode-0: local fallbacks: 1 (no_link 1)\n" in table
