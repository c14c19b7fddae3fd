"""Prefix pages that the pool has evicted come back from host memory, with the same bits."""

import pytest
import requests

from gemma.support import assistant_of
from harness import FIXTURES, Cluster, wait_until
from harness.answers import ask, measure, random_prompt
from harness.fleet import Fleet
from models.support import baton
from ranks.models import divisible
from security.guarded import Rpc, open_channel
from speculation.language import text
from speculation.support import EAGLE3, TARGET
from window.shapes import FIXTURE_SHAPES

# With its answer, a prompt has 192 tokens in full pages.
LENGTH, OUTPUT, CACHED = 194, 13, 192
TIER = ("--host-cache-mib", 16, "--max-running", 4, "--threads", 1)
POOL = ("--kv-pages", 36, *TIER)


def counts(cluster, field):
    return [worker["host_cache"][field] for worker in cluster.workers()]


def evict(cluster):
    """Twice what a pool holds."""
    for seed in range(4):
        ask(cluster, random_prompt(300, seed), max_tokens=1)
        # Pages that are being saved could send the next prompt to another rank, or leave it no
        # room to restore.
        cluster.wait_clean()


def assert_restored(cluster, prompts, saved, restored):
    """Each prompt has so many pages saved and restored, on every worker."""
    body = {"max_tokens": OUTPUT, "temperature": 0.8, "seed": 5}
    cold = []
    with measure(cluster) as first:
        for prompt in prompts:
            cold.append(ask(cluster, prompt, **body))
            wait_until(lambda: min(counts(cluster, "pages_saved")) >= saved * len(cold), "saves")
    evict(cluster)
    with measure(cluster) as second:
        warm = [ask(cluster, prompt, **body) for prompt in prompts]
    assert warm == cold
    assert [answer.cached_tokens for answer in warm] == [CACHED] * len(prompts)
    assert set(counts(cluster, "pages_restored")) == {restored * len(prompts)}
    computed = sum(role["prompt_tokens_computed"] for role in (second.prefill, second.decode))
    assert computed == (LENGTH - CACHED) * len(prompts)
    # The drafter's region came back too.
    assert second.decode["drafts_accepted"] == first.decode["drafts_accepted"]
    return second


def test_both_roles_restore_and_a_flush_empties_them():
    flags = ("--local-prefill-tokens", 0, "--draft", EAGLE3, "--draft-budget", "fixed")
    prompt = text(LENGTH, 1)
    with Cluster(*POOL, *flags, model=TARGET) as cluster:
        traffic = assert_restored(cluster, [prompt], saved=12, restored=12)
        traffic.assert_handed_off(1)
        assert traffic.decode["drafts_accepted"] > 0

        def restored_in_metrics():
            lines = requests.get(cluster.url + "/metrics", timeout=60).text.splitlines()
            name = "baton_worker_host_cache_restored_pages_total{"
            return [float(line.split()[-1]) for line in lines if line.startswith(name)]

        wait_until(lambda: restored_in_metrics() == [12, 12], "the metrics")
        assert "HOST CACHED/PAGES" in baton("status", "--router", cluster.grpc_address).stdout

        assert baton("cache", "flush", "--router", cluster.grpc_address).returncode == 0
        assert counts(cluster, "pages_cached") == [0, 0]
        assert ask(cluster, prompt, max_tokens=1).cached_tokens == 0


def test_sliding_layers_get_their_window_back():
    shape = FIXTURE_SHAPES[0]
    flags = (
        "--prefill",
        0,
        "--kv-pages",
        48,
        "--chunk-tokens",
        16,
        *assistant_of(shape.model.name),
    )
    # All that a hand-off would move but each table's last page, which is not full.
    saved = shape.pages_moved(LENGTH) - 1 - shape.window_tables
    with Cluster(*TIER, *flags, model=shape.model) as cluster:
        assert_restored(cluster, [random_prompt(LENGTH)], saved, 12 + 2 * shape.window_tables)


@pytest.mark.parametrize(
    ("flags", "pages"),
    [
        (("--kv-pages", 36), 12),
        (("--kv-pages", 18, "--decode-cp", 2, "--page-size", 32), 6),
        (("--kv-pages", 36, "--dp-attention", "decode"), 12),
    ],
    ids=["tensor", "context", "data"],
)
def test_each_rank_keeps_its_share(tmp_path, flags, pages):
    model = divisible("deepseek_v3", tmp_path) if len(flags) > 2 else FIXTURES / "qwen3"
    with Cluster(*TIER, "--prefill", 0, "--decode-tp", 2, *flags, model=model) as cluster:
        assert_restored(cluster, [random_prompt(LENGTH, seed) for seed in (1, 2)], pages, pages)


def test_the_router_sends_a_prompt_to_the_worker_that_can_restore_it():
    """Its rival is the first, and so would win a tie."""
    with Fleet((), POOL, prefills=0, decodes=2) as fleet:
        prompt = random_prompt(LENGTH)
        with open_channel(f"127.0.0.1:{fleet.members['decode-1'].port}") as channel:
            rpc = Rpc(channel)
            sampling = {"top_p": 1, "repetition_penalty": 1}
            for ids in (prompt, random_prompt(36 * 16 - 8)):
                request = {"prompt": ids, "max_tokens": 1, "sampling": sampling}
                list(rpc("Decode.Generate", {}, request=request))
                wait_until(lambda: max(counts(fleet, "pages_saved")) >= 12, "saves")
            wait_until(lambda: max(counts(fleet, "pages_cached")) == 12 + 35, "saves")
            # An older router reads only the pool's.
            events = next(rpc("Worker.WatchCache", {}))
            assert (len(events.added), len(events.host_added)) == (35, 12 + 35)

        # An index lags a little, and a request that it misplaces fills the rival's cache.
        def is_restored():
            baton("cache", "flush", "--worker", "decode-0", "--router", fleet.grpc_address)
            return ask(fleet, prompt, max_tokens=1).cached_tokens == CACHED

        wait_until(is_restored, "the router to find the prefix")
        assert fleet.status_of("decode-1")["host_cache"]["pages_restored"] == 12


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--host-cache-mib", 1, "--page-size", 4096), "is less than one page"),
        (("--host-cache-mib", 1 << 22), "--host-cache-mib 4194304 does not fit"),
    ],
)
def test_a_size_that_cannot_work_is_refused(flags, message):
    with pytest.raises(RuntimeError, match=message), Cluster("--prefill", 0, *flags):
        pass
