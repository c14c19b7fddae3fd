"""Quantised checkpoints, served through router, prefill and decode."""

import statistics
from dataclasses import replace

import pytest

from harness import DEVICE, FIXTURES, Cluster
from harness.answers import ask, ask_at_once, measure, random_prompt
from models.support import COMBINED, SPLIT
from quantized.layouts import LAYOUTS, quantize

PROMPTS = [random_prompt(length) for length in (3, 40, 150)]
MTP = ("--draft", "mtp", "--draft-budget", "fixed")


def served(model, *flags):
    bodies = [{"prompt": prompt} for prompt in PROMPTS]
    with Cluster(*SPLIT, *flags, model=model) as cluster, measure(cluster) as traffic:
        answers = ask_at_once(cluster, bodies)
    assert traffic.decode["prompt_tokens_computed"] == 0 < traffic.decode["kv_bytes_received"]
    assert (traffic.decode["drafts_proposed"] > 0) == ("mtp" in flags)
    return answers


def errors_against(model, answers):
    """How far each logprob is from the one that `model` gives the same token."""
    errors = []
    with Cluster(*COMBINED, model=model) as cluster:
        for prompt, answer in zip(PROMPTS, answers, strict=True):
            reply = cluster.complete(prompt + answer.token_ids, echo=True, max_tokens=0, logprobs=0)
            expected = reply["choices"][0]["logprobs"]["token_logprobs"][len(prompt) :]
            errors += [abs(a - b) for a, b in zip(answer.logprobs, expected, strict=True)]
    print(f"median error {statistics.median(errors):.5f}, largest {max(errors):.5f}")
    return errors


@pytest.mark.parametrize(
    ("layout", "fixture", "flags"),
    [
        ("block_fp8", "deepseek_v32", MTP),
        ("block_fp8", "gemma4_moe", ()),
        ("block_fp8_exponents", "qwen3_moe", ()),
        ("small_blocks", "qwen3_moe", ()),
        ("mxfp8", "minimax_m3_vl", ()),
        ("channel_fp8", "minimax_m3_vl", ()),
        ("tensor_fp8", "qwen3", ()),
        ("int4", "deepseek_v3", MTP),
        ("modelopt_nvfp4", "glm_moe_dsa", MTP),
        ("compressed_nvfp4", "deepseek_v32", ()),
        ("quark_mxfp4", "minimax_m3_vl", ()),
        ("compressed_mxfp4", "qwen3_moe", ()),
        ("fused_mxfp4", "gemma4_moe", ()),
    ],
)
def test_matches_the_dequantised_weights(tmp_path, layout, fixture, flags):
    quantized, dequantized = quantize(tmp_path, fixture, LAYOUTS[layout])
    errors = errors_against(dequantized, served(quantized, *flags))
    if DEVICE == "cpu":
        assert max(errors) < 1e-4
    else:
        # Rounded activations now and then choose another expert or key, hence the median.
        assert statistics.median(errors) < (0.15 if "fp8" in layout else 0.05)


def test_quantize_flag_gives_what_a_block_fp8_checkpoint_does(tmp_path):
    # Attention absorbs kv_b_proj, which is therefore left as it is.
    layout = replace(LAYOUTS["block_fp8"], modules=r"^(?!.*kv_b_proj)")
    quantized, _ = quantize(tmp_path, "deepseek_v32", layout)
    converted = served(FIXTURES / "deepseek_v32", "--quantize", "fp8", *MTP)
    assert converted == served(quantized, *MTP)


@pytest.mark.parametrize("layout", ["block_fp8", "compressed_nvfp4"])
def test_same_bits_whatever_the_batch_chunks_drafts_or_hand_off(tmp_path, layout):
    quantized, _ = quantize(tmp_path, "deepseek_v32", LAYOUTS[layout])
    flags = ("--kv-dtype", "fp8", "--dtype", "bfloat16")
    with Cluster(*COMBINED, *flags, "--chunk-tokens", 7, model=quantized) as cluster:
        alone = [ask(cluster, prompt) for prompt in PROMPTS]
    assert served(quantized, *flags, *MTP) == alone
