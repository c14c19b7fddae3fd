"""Hand-offs in which ranks hold something other than plain heads: whole requests, parts of each
page, windows, or quantised planes."""

import json
import os
import signal

import pytest

from e2e.test_reference import TOLERANCE, on_cpu
from harness import DEVICE, FIXTURES, wait_until
from harness.answers import ask, ask_at_once, measure, pages, random_prompt
from harness.checkpoints import Tensor, read_tensors, write_tensors
from models.support import patched
from ranks.models import divisible, with_drafter
from ranks.sites import Site, assert_pulled, link_of, match_transformers
from window.shapes import FIXTURE_SHAPES

PAGE_SIZE = 32
# Of deepseek_v32 with its MTP layer: a token's latents, and its index keys.
LATENT_BYTES, INDEX_BYTES = (4 * n * (4 if DEVICE == "cpu" else 2) for n in (40 + 16, 32))


def error_of_transformers(name, kv_dtype):
    return json.loads((FIXTURES / name / "errors.json").read_text())[kv_dtype]


def assert_close(answers, expected):
    for ours, theirs in zip(answers, expected, strict=True):
        assert ours.token_ids == theirs.token_ids
        assert ours.logprobs == pytest.approx(theirs.logprobs, abs=TOLERANCE)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    model, draft = with_drafter("latent-sparse", tmp_path_factory.mktemp("models"))
    flags = ("--draft", draft, "--draft-budget", "fixed", "--page-size", PAGE_SIZE)
    workers = {
        "prefill-tp": ("--tp", 2),
        "prefill-dp": ("--tp", 2, "--dp-attention"),
        "decode-dp": ("--tp", 2, "--dp-attention"),
        "decode-cp": ("--tp", 2, "--cp", 2),
    }
    with Site(model, (*flags, "--chunk-tokens", 72), workers) as running:
        yield running


@pytest.mark.parametrize(
    ("prefill", "decode", "token_bytes"),
    [("tp", "dp", LATENT_BYTES + INDEX_BYTES), ("dp", "cp", LATENT_BYTES + 2 * INDEX_BYTES)],
)
def test_unlike_kinds_match_transformers(site, prefill, decode, token_bytes):
    error = 0 if DEVICE == "cpu" else error_of_transformers("deepseek_v32", "auto")
    with site.pair(prefill, decode) as router:
        lengths, traffic = match_transformers(router, prefill, error)
    assert_pulled(traffic, sum(pages(n, PAGE_SIZE) for n in lengths) * PAGE_SIZE * token_bytes)


def test_data_parallel_workers_change_no_bit_whichever_ranks_have_a_request(site):
    bodies = [{"prompt": random_prompt(length), "max_tokens": 8} for length in range(30, 150, 15)]
    with site.pair(None, "dp") as router:
        expected = ask_at_once(router, [body | {"cache_salt": "combined"} for body in bodies])
    with site.pair("dp", "dp") as router, measure(router) as traffic:
        before = [w["data_parallel_ranks"] for w in router.workers()]
        assert ask_at_once(router, bodies) == expected
        router.wait_clean()
        for old, worker in zip(before, router.workers(), strict=True):
            for was, rank in zip(old, worker["data_parallel_ranks"], strict=True):
                assert rank["tokens_generated"] > was["tokens_generated"]
    moved = sum(pages(len(body["prompt"]), PAGE_SIZE) for body in bodies)
    assert_pulled(traffic, moved * traffic.page_bytes)


@on_cpu
def test_a_context_rank_pulls_only_its_own_slots_at_every_boundary(site):
    edges = [15, 16, 17, 31, 32, 33, 47, 48, 49, 64, 65]
    bodies = [{"prompt": random_prompt(length), "max_tokens": 3} for length in edges]
    with site.pair(None, "cp") as router:
        expected = ask_at_once(router, [body | {"cache_salt": "combined"} for body in bodies])
    with site.pair("tp", "cp") as router, measure(router) as traffic:
        assert_close(ask_at_once(router, bodies), expected)
    moved = sum(pages(length, PAGE_SIZE) for length in edges)
    assert_pulled(traffic, moved * PAGE_SIZE * (LATENT_BYTES + 2 * INDEX_BYTES))


def test_a_dead_rank_of_prefill_breaks_the_link_until_its_group_is_back(site):
    body = {"prompt": random_prompt(100, seed=1), "max_tokens": 8}
    with site.pair("tp", "cp") as router:
        expected = ask(router, **body)
        os.kill(router.worker("prefill")["rank_pids"][1], signal.SIGKILL)
        assert site.process["prefill-tp"].wait(60) == 1
        wait_until(lambda: router.worker("prefill")["state"] == "down", "the router to see it")
        with measure(router) as traffic:
            ask(router, **body, cache_salt="alone")
        assert traffic.decode["local_fallbacks"] == 1

        site.start("prefill-tp")
        wait_until(router.healthy, "a new link", site.patience)
        with measure(router) as traffic:
            assert ask(router, **body, cache_salt="again") == expected
        assert traffic.decode["prompt_tokens_computed"] == 0


def gemma_with_four_experts(folder):
    """Its sliding layers have two KV heads, and its full layers one."""
    tensors = read_tensors(patched(folder, "gemma4_moe", {"num_experts": 4}))
    for name, (dtype, shape, data) in tensors.items():
        if "expert" in name or "router.proj" in name:
            tensors[name] = Tensor(dtype, [4, *shape[1:]], data[: len(data) // 5 * 4])
    write_tensors(folder, tensors)
    return folder


@on_cpu
def test_windows_and_layer_groups_between_unlike_sizes(tmp_path):
    # The last is long enough to be announced a group of layers at a time.
    lengths = [40, 129, 2100]
    bodies = [{"prompt": random_prompt(length), "max_tokens": 4} for length in lengths]
    flags = ("--chunk-tokens", 2304, "--kv-pages", 400)
    workers = {"prefill-2": ("--tp", 2), "decode-1": ()}
    with Site(gemma_with_four_experts(tmp_path / "model"), flags, workers) as site:
        with site.pair(2, 1) as router, measure(router) as traffic:
            answers = ask_at_once(router, bodies)
            page_bytes = router.worker("decode")["page_bytes"]
        with site.pair(None, 1) as router:
            assert_close(answers, [ask(router, **body, cache_salt="combined") for body in bodies])
    assert_pulled(traffic, sum(map(FIXTURE_SHAPES[1].pages_moved, lengths)) * page_bytes)


ON_GPU = pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU")


@pytest.mark.parametrize(
    ("transport", "ucx_tls", "kind"),
    [
        pytest.param("ucx", "all", "cuda_ipc" if DEVICE == "cuda" else "shared_memory", id="best"),
        pytest.param("ucx", "tcp,cuda_copy", "tcp", marks=ON_GPU, id="staged"),
        pytest.param("nccl", "all", "nccl", marks=ON_GPU, id="nccl"),
    ],
)
def test_quantised_planes_are_cut_by_head(tmp_path, transport, ucx_tls, kind):
    flags = ("--dtype", "bfloat16", "--kv-dtype", "nvfp4", "--transport", transport)
    workers = {"prefill-2": ("--tp", 2), "decode-1": ()}
    site = Site(divisible("minimax_m3_vl", tmp_path), flags, workers)
    site.variables |= {"UCX_TLS": ucx_tls, "NCCL_SOCKET_IFNAME": "lo"}
    # NCCL takes two processes on one GPU only if they seem to be on two hosts.
    site.members["decode-1"].environment["NCCL_HOSTID"] = "decode"
    with site, site.pair(2, 1) as router:
        error = error_of_transformers("minimax_m3_vl", "nvfp4")
        lengths, traffic = match_transformers(router, "", error)
        assert link_of(router)["kind"] == kind
        assert_pulled(traffic, sum(map(pages, lengths)) * router.worker("decode")["page_bytes"])
