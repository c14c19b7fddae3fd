"""baton-collectives-bench, which checks each sum before it times it."""

import os
import subprocess

from faults.namespaces import two_hosts
from harness import BIN

BENCH = [str(BIN / "baton-collectives-bench"), "--device=cpu", "--rows=16", "--seconds=0"]


def test_ranks_on_one_host_share_memory():
    output = subprocess.check_output([*BENCH, "--ranks=3"], text=True, timeout=120)
    assert "shared memory, one-shot" in output
    assert "shared memory, two-shot" in output
    assert output.count("16 rows") == 3


def test_ranks_in_two_network_namespaces_use_sockets():
    environment = os.environ | {"BATON_WORKER_SECRET": "a-secret"}
    with two_hosts() as (near, far):
        group = [*BENCH, "--ranks=4", "--group-hosts=2", f"--group-leader={near.address}"]
        with far.entered():
            second = subprocess.Popen([*group, "--group-index=1"], env=environment)
        try:
            with near.entered():
                output = subprocess.check_output(
                    [*group, f"--host={near.address}"], env=environment, text=True, timeout=120
                )
            assert second.wait(timeout=60) == 0
        finally:
            second.kill()
            second.wait()
    assert "no one-shot: the ranks are on several hosts" in output
    assert "sockets" in output
    assert output.count("16 rows") == 1
