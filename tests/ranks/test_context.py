"""Context parallelism: ranks that each hold a part of every page answer as one rank does."""

import signal

import pytest

from e2e.test_reference import TOLERANCE, compare, on_cpu, read_cases
from faults.support import router_metric
from faults.test_failover import read
from gemma.support import assistant_of
from harness import DEVICE, FIXTURES, Cluster
from harness.answers import ask, ask_at_once, measure
from harness.fleet import Fleet
from models.support import baton, plan
from ranks.models import divisible, with_drafter
from ranks.test_lockstep import GROUP, LONG, MIXED, TRIES, disturb, read_at_once
from ranks.test_shares import (
    ONE_DRAFT,
    assert_assistant_drafts_as_transformers,
    assert_drafts_as_pytorch,
    assert_matches_transformers,
)
from speculation.language import text
from speculation.support import COMBINED, EAGLE3, PREDICTED, SPLIT, TARGET, counts

# On either side of the end of a rank's 16 slots, of a page of two ranks, and of the next of each.
EDGES = (1, 15, 16, 17, 31, 32, 33, 47, 48, 49, 63, 64, 65)


def sizes(ranks, team):
    return ("--decode-tp", ranks, "--decode-cp", team, "--page-size", 16 * team)


def dealt(model, ranks, team, *flags, pages=100, roles=COMBINED):
    pool = ("--kv-pages", pages, "--max-running", 16, "--threads", 1)
    return Cluster(*roles, *sizes(ranks, team), *pool, *flags, model=model)


@on_cpu
@pytest.mark.parametrize(
    ("kind", "team"), [("latent", 2), ("latent-sparse", 4), ("block-sparse", 2)]
)
def test_four_ranks_match_transformers(tmp_path, kind, team):
    model, draft = with_drafter(kind, tmp_path)
    with dealt(model, 4, team, "--draft", draft, *ONE_DRAFT, "--chunk-tokens", 200) as cluster:
        assert_matches_transformers(cluster, model)
        if draft == "mtp":
            case = read_cases(model / "drafts.jsonl")[0]
            assert_drafts_as_pytorch(cluster, case, prompt=case["prompt_ids"])


@on_cpu
def test_sliding_layers_and_a_drafter_that_reads_their_cache():
    model = FIXTURES / "gemma4_dense"
    with dealt(model, 2, 2, *assistant_of("gemma4_dense"), pages=200) as cluster:
        assert_matches_transformers(cluster, model)
        assert_assistant_drafts_as_transformers(cluster)


def test_two_teams_take_a_hand_off():
    cases = read_cases(FIXTURES / "qwen3" / "expected.jsonl")
    tolerance = TOLERANCE if DEVICE == "cpu" else 2 * max(c["bfloat16_error"] for c in cases)
    bodies = [{"prompt": case["prompt_ids"], "max_tokens": 12} for case in cases]
    with dealt(FIXTURES / "qwen3", 4, 2, roles=SPLIT) as cluster, measure(cluster) as traffic:
        answers = ask_at_once(cluster, bodies)
    agreed = [compare(answer, case, tolerance) for answer, case in zip(answers, cases, strict=True)]
    assert sum(agreed) > (0.9 if DEVICE == "cpu" else 0.5) * 12 * len(cases)
    assert traffic.decode["prompt_tokens_computed"] == traffic.decode["local_fallbacks"] == 0


@pytest.fixture(scope="module")
def plain():
    with dealt(TARGET, 2, 2) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def tight():
    """Its pool holds exactly the bound: 153 + 1 + 3 + 3 slots are five pages."""
    drafting = ("--draft", EAGLE3, "--draft-budget", "fixed", "--draft-tokens", 3)
    flags = (*drafting, "--max-context", 153, "--chunk-tokens", 48)
    with dealt(TARGET, 2, 2, *flags, pages=5) as cluster:
        yield cluster


def test_speculation_changes_no_bit_at_any_edge(plain, tight):
    bodies = [{"prompt": text(length), "max_tokens": 6} for length in EDGES]
    bodies += [{"prompt": text(length), "max_tokens": 153 - length} for length in (143, 152)]
    with measure(tight) as traffic:
        assert ask_at_once(tight, bodies) == ask_at_once(plain, bodies)
    assert traffic.decode["drafts_accepted"] > 0


def test_preemption_changes_no_bit(plain, tight):
    """Each request fills the pool by itself."""
    bodies = [
        {"prompt": text(n), "max_tokens": 130, "temperature": 1, "seed": n} for n in range(14, 20)
    ]
    with measure(tight) as traffic:
        assert ask_at_once(tight, bodies) == ask_at_once(plain, bodies)
    assert traffic.decode["preemptions"] > 0


@on_cpu
def test_drafts_are_accepted_as_in_pytorch(tight):
    for case in PREDICTED[:4]:
        with measure(tight) as traffic:
            answer = ask(tight, case["prompt"], max_tokens=24, cache_salt="pytorch")
        assert answer.token_ids == case["output"]
        assert counts(traffic) == {name: case["eagle3"][name] for name in ("proposed", "accepted")}


def test_neighbours_images_and_failover_change_no_bit(tmp_path):
    model = divisible("images/kimi", tmp_path)
    flags = (*GROUP, "--cp", 2, "--page-size", 32, "--draft", "mtp", "--kv-dtype", "fp8")
    with Fleet((), flags, prefills=0, model=model) as fleet:
        together = read_at_once(fleet, MIXED)
        fleet.alone = [read(fleet, body | {"cache_salt": "alone"}) for body in (*MIXED, LONG)]
        assert together == fleet.alone[:-1]
        for _ in range(TRIES):
            disturb(fleet, 1, signal.SIGKILL)  # It compares the stream with the last of those.
            if router_metric(fleet, "baton_router_failovers_total") > 0:
                return
        pytest.fail("every stream had ended before its rank")


def test_teams_with_other_page_sizes_are_known_to_round_differently():
    fleet = Fleet((), (*GROUP, "--cp", 2), prefills=0, decodes=2, model=TARGET)
    for member, size in zip(fleet.members.values(), (32, 64), strict=True):
        member.flags += ("--page-size", size)
    with fleet:
        fleet.wait_linked()
        (warning,) = (w for w in fleet.status()["warnings"] if "numerics" in w)
    assert "tp 2 cp 2 page 32" in warning
    assert "tp 2 cp 2 page 64" in warning


def test_a_rank_holds_only_its_own_slots(plain):
    whole = plan(TARGET, *COMBINED, "--decode-tp", 2, "--page-size", 32, "--dtype", "bfloat16")
    half = plan(TARGET, *COMBINED, *sizes(2, 2), "--dtype", "bfloat16")
    assert whole["page_bytes"] == 2 * half["page_bytes"]
    assert plain.worker("decode")["page_bytes"] == half["page_bytes"] * (
        2 if DEVICE == "cpu" else 1
    )


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (sizes(2, 2), "needs a multiple of 4 ranks (num_key_value_heads is 2), not 2"),
        (sizes(4, 2)[:4], "needs a --page-size that is a multiple of 32, not 16"),
    ],
)
def test_what_cannot_be_dealt_is_refused(flags, cause):
    result = baton("up", "--model", FIXTURES / "qwen3", *flags)
    assert result.returncode != 0
    assert cause in result.stderr
