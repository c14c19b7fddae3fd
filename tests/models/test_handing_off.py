"""Index keys and draft layers cross from prefill to decode with their pages."""

import random
import struct

import pytest

from e2e.test_reference import on_cpu, read_cases
from harness import FIXTURES, Cluster
from harness.answers import ask, ask_at_once, measure, pages, random_prompt
from harness.checkpoints import Tensor, write_tensors
from models.support import (
    COMBINED,
    MTP_MODELS,
    SPLIT,
    eagle3_config,
    patched,
    sparse_settings,
    write_config,
)

MTP = ("--draft", "mtp", "--draft-budget", "fixed")


def drafts_of(cluster):
    cluster.wait_clean()
    worker = cluster.worker("decode")
    return worker["drafts_proposed"], worker["drafts_accepted"]


def ask_counting(cluster, prompt, **fields):
    """The answer, and the drafts proposed and accepted for it."""
    before = drafts_of(cluster)
    answer = ask(cluster, prompt, **fields)
    after = drafts_of(cluster)
    return answer, after[0] - before[0], after[1] - before[1]


def dirty_the_pools(cluster):
    ask_at_once(
        cluster, [{"prompt": random_prompt(250, seed), "max_tokens": 6} for seed in range(5)]
    )


@pytest.mark.parametrize(
    ("name", "flags"),
    [("deepseek_v3", ()), ("deepseek_v3", MTP), ("glm_moe_dsa", ()), ("glm_moe_dsa", MTP)],
    ids=["plain", "mtp", "index_k", "index_k-mtp"],
)
def test_prompts_near_a_page_boundary(name, flags):
    with (
        Cluster(*COMBINED, model=FIXTURES / name) as combined,
        Cluster(*SPLIT, *flags, model=FIXTURES / name) as cluster,
        measure(cluster) as traffic,
    ):
        moved = 0
        for length in (15, 16, 17, 31, 32, 33, 63, 64, 65):
            prompt = random_prompt(length)
            expected = ask(combined, prompt)
            assert ask(cluster, prompt, cache_salt="cold") == expected
            # Again, with all but the last page cached on decode.
            shared = prompt[: (pages(length) - 1) * 16]
            ask(cluster, [*shared, 256], cache_salt="warm")
            assert ask(cluster, prompt, cache_salt="warm") == expected
            moved += 2 * pages(length) + 1
    traffic.assert_handed_off(moved)


@pytest.mark.parametrize(
    ("name", "kv_dtype"),
    [("deepseek_v3", "auto"), ("deepseek_v32", "auto"), ("glm_moe_dsa", "fp8")],
)
def test_a_split_server_accepts_the_drafts_that_a_combined_one_does(name, kv_dtype):
    model, cache = FIXTURES / name, ("--kv-dtype", kv_dtype)
    bodies = [
        {"prompt": random_prompt(512, 1), "max_tokens": 64},
        {"prompt": random_prompt(512, 2), "max_tokens": 64, "temperature": 0.7, "seed": 3},
    ]
    with Cluster(*COMBINED, *cache, model=model) as plain:
        reference = [ask(plain, **body) for body in bodies]
    with Cluster(*COMBINED, *cache, *MTP, model=model) as combined:
        expected = [ask_counting(combined, **body) for body in bodies]
    assert [answer for answer, _, _ in expected] == reference
    assert all(5 <= accepted < proposed for _, proposed, accepted in expected)

    with Cluster(*SPLIT, *cache, *MTP, "--chunk-tokens", 100, model=model) as cluster:
        dirty_the_pools(cluster)
        with measure(cluster) as traffic:
            assert [ask_counting(cluster, **body) for body in bodies] == expected
        traffic.assert_handed_off(2 * pages(512))
        assert [ask_counting(cluster, **body) for body in bodies] == expected  # From the cache.
        assert ask_at_once(cluster, 3 * bodies) == 3 * reference


def test_preempted_equals_not():
    # Each fits the pool; no three at full length do.
    bodies = [{"prompt": random_prompt(20, seed), "max_tokens": 450} for seed in range(4)]
    with Cluster(*SPLIT, *MTP, model=FIXTURES / "glm_moe_dsa") as cluster:
        alone = [ask(cluster, **body, cache_salt="alone") for body in bodies]
        with measure(cluster) as traffic:
            assert ask_at_once(cluster, bodies) == alone
    assert traffic.decode["preemptions"] > 0


def accepted_with_one_draft(case):
    accepted, done = 0, 1
    while done < len(case["output"]) - 1:
        right = case["drafts"][done - 1] == case["output"][done]
        accepted += right
        done += 1 + right
    return accepted


@on_cpu
@pytest.mark.parametrize("name", MTP_MODELS)
def test_the_mtp_layer_drafts_as_it_does_in_pytorch(name):
    with Cluster(*SPLIT, *MTP, "--draft-tokens", 1, model=FIXTURES / name) as cluster:
        dirty_the_pools(cluster)
        for case in read_cases(FIXTURES / name / "drafts.jsonl"):
            answer, _, accepted = ask_counting(cluster, case["prompt_ids"], max_tokens=64)
            assert answer.token_ids == case["output"]
            assert accepted == accepted_with_one_draft(case) >= 5


def random_eagle3(folder, hidden=40, vocabulary=267, head_dim=64):
    shapes = {
        "fc": [hidden, 3 * hidden],
        "norm": [hidden],
        "lm_head": [vocabulary, hidden],
        "midlayer.self_attn.o_proj": [hidden, head_dim],
    }
    shapes |= {f"midlayer.self_attn.{part}_proj": [head_dim, 2 * hidden] for part in "qkv"}
    shapes |= {f"midlayer.mlp.{part}_proj": [hidden, hidden] for part in ("gate", "up", "down")}
    for norm in ("hidden_norm", "input_layernorm", "post_attention_layernorm"):
        shapes[f"midlayer.{norm}"] = [hidden]
    rng = random.Random(1)
    tensors = {}
    for name, shape in shapes.items():
        values = [rng.gauss(0, 0.2) for _ in range(shape[0] * (shape[1:] or [1])[0])]
        tensors[name + ".weight"] = Tensor("F32", shape, struct.pack(f"<{len(values)}f", *values))
    write_tensors(write_config(folder, eagle3_config(hidden, vocabulary, 1, 1, head_dim)), tensors)
    return folder


def test_an_eagle3_layer_beside_minimax_has_keys_and_values_alone(tmp_path):
    model, flags = FIXTURES / "minimax_m3_vl", ("--dtype", "bfloat16", "--kv-dtype", "nvfp4")
    draft = ("--draft", random_eagle3(tmp_path), "--draft-budget", "fixed")
    prompt = random_prompt(300)
    with (
        Cluster(*COMBINED, *flags, model=model) as combined,
        Cluster(*SPLIT, *flags, *draft, model=model) as cluster,
        measure(cluster) as traffic,
    ):
        answer, proposed, _ = ask_counting(cluster, prompt)
        assert answer == ask(combined, prompt)
        assert proposed > 0
        assert traffic.page_bytes - combined.worker("decode")["page_bytes"] == 16 * 2 * (64 + 4)
    traffic.assert_handed_off(pages(300))


def test_minimax_with_sparse_attention_off_has_no_index_keys(tmp_path):
    """It answers as the sparse model does for as long as that selects every block."""
    off = patched(tmp_path / "off", "minimax_m3_vl", sparse_settings(use_sparse_attention=False))
    every = patched(tmp_path / "every", "minimax_m3_vl", sparse_settings(sparse_topk_blocks=20))
    prompt, flags = random_prompt(300), ("--dtype", "bfloat16")
    with Cluster(*SPLIT, *flags, model=off) as cluster, measure(cluster) as traffic:
        answer = ask(cluster, prompt, max_tokens=1)
    traffic.assert_handed_off(pages(300))
    assert traffic.page_bytes == 16 * 5 * 4 * 64 * 2
    with Cluster(*COMBINED, *flags, model=every) as combined:
        assert answer.logprobs == pytest.approx(
            ask(combined, prompt, max_tokens=1).logprobs, abs=0.05
        )
