"""Two workers of each role, under load, are killed and frozen over and over."""

import os
import random
from collections import Counter

import pytest

from faults.footprint import assert_no_growth, footprint
from faults.soak import Faults, make_cases, run_round
from faults.support import FULL, StrictFleet

SEED = int(os.environ.get("BATON_TEST_SEED", 0))
ROUNDS, REQUESTS_IN_A_ROUND = (50, 40) if FULL else (8, 32)
FLAGS = ("--kv-pages", 48, "--chunk-tokens", 32, "--transfer-timeout", 2, "--threads", 1)
# Never killed, so that whatever they leak adds up.
SURVIVORS = ("router", "prefill-0", "decode-0")


def plan_faults(rng):
    """One decode worker is always left alone, so no request may fail for want of one."""
    plan = [
        Faults(killed=("prefill-1",)),
        Faults(killed=("decode-1",)),
        Faults(frozen=("prefill-0",), seconds=2.5),  # Past --transfer-timeout.
        Faults(frozen=("decode-0",), seconds=2.5),
        Faults(killed=("prefill-1", "decode-1"), seconds=0.2),
    ]
    if FULL:  # Past the router's patience, and past gRPC's.
        plan += [Faults(frozen=(name,), seconds=12) for name in ("prefill-0", "decode-0")]
    while len(plan) < ROUNDS:
        victims = [f"{role}-{rng.randrange(2)}" for role in ("prefill", "decode")]
        victims = rng.sample(victims, rng.randint(1, 2))
        killed = tuple(name for name in victims if name not in SURVIVORS and rng.random() < 0.8)
        frozen = tuple(name for name in victims if name not in killed)
        plan.append(Faults(killed, frozen, rng.choice([0.05, 0.3, 2.5, 6] if FULL else [0.2])))
    return plan


@pytest.mark.timeout(1800 if FULL else 300)
@pytest.mark.parametrize(("kind", "transports"), [("shared_memory", "all"), ("tcp", "tcp")])
def test_soak(combined, kind, transports):
    rng = random.Random(SEED)
    cases = make_cases(rng, combined, 40)
    # With many arenas, glibc keeps freed memory for each new thread, which would hide a leak.
    environment = {"UCX_TLS": transports, "MALLOC_ARENA_MAX": "1"}
    with StrictFleet(FLAGS, FLAGS, prefills=2, decodes=2, environment=environment) as fleet:
        assert {link["kind"] for link in fleet.links().values()} == {kind}
        run_round(fleet, rng, cases, 100, Faults())
        before = {name: footprint(fleet.process[name].pid) for name in SURVIVORS}

        outcomes = Counter()
        for faults in plan_faults(rng):
            outcomes += run_round(fleet, rng, cases, REQUESTS_IN_A_ROUND, faults)
        print(dict(outcomes), "fallbacks:", fleet.fallbacks())
        assert outcomes["finished"] > outcomes.total() / 2
        assert outcomes["cancelled"] and fleet.fallbacks()
        assert fleet.status_of("decode-0")["kv_bytes_received"] > 0

        for name, old in before.items():
            pid = fleet.process[name].pid
            assert_no_growth(
                pid, old, descriptors=0, shared_mappings=0, threads=2, private_kib=4096
            )
            print(name, old, footprint(pid))
