"""`baton plan` puts the published shapes, quantised as they are published, onto cards."""

import re

import pytest

from models.full_size import CONFIGS
from models.support import baton, plan, write_config
from quantized.layouts import ALL_BUT_EXPERTS, INT4, compressed_tensors, fp8_config, modelopt

GIB = 1 << 30
H100, H200 = ("--gpu-memory", 80), ("--gpu-memory", 140)
REQUEST = ("--max-context", 131072)
QUANTIZATIONS = {
    "fp8": fp8_config(),
    "int4": compressed_tensors(INT4, *ALL_BUT_EXPERTS),
    "nvfp4": modelopt("NVFP4", "*self_attn*", "*.mlp.*", "*block_sparse_moe.shared_experts*"),
    "mxfp8": {"quant_method": "mxfp8"},
    "none": None,
}


def published(folder, name, quantization):
    settings = QUANTIZATIONS[quantization]
    return write_config(
        folder, CONFIGS[name] | ({"quantization_config": settings} if settings else {})
    )


def ranks(count, *flags):
    return ("--prefill", 0, "--decode-tp", count, *flags)


@pytest.mark.parametrize(
    ("name", "quantization", "gigabytes", "on_h100", "on_h200"),
    [
        # Gigabytes are the text model's parameters times their bits, scales included.
        ("deepseek_v32", "fp8", 674, 16, 8),
        ("kimi_k25", "int4", 594, 16, 8),
        ("minimax_m3_vl", "mxfp8", 852, 16, 8),  # Held in bfloat16.
        ("minimax_m3_vl", "nvfp4", 258, 4, 4),
    ],
)
def test_the_fewest_cards(tmp_path, name, quantization, gigabytes, on_h100, on_h200):
    model = published(tmp_path, name, quantization)
    whole = plan(model)["weight_bytes"]
    assert whole / 1e9 == pytest.approx(gigabytes, rel=0.02)
    assert plan(model, *H100, *REQUEST, *ranks(8))["decode"]["fewest_ranks"] == on_h100

    sizes = ("--prefill-tp", on_h200 // 2, "--decode-tp", on_h200)
    report = plan(model, *H200, *REQUEST, *sizes)
    short, enough = report["prefill"], report["decode"]
    assert short["fewest_ranks"] == enough["fewest_ranks"] == on_h200
    missing = short["weight_bytes"] + short["working_bytes"] - 125 * GIB
    assert (short["missing_bytes"], enough["missing_bytes"]) == (max(missing, 0), 0)
    assert (missing > 0) == (short["tokens"] == 0)
    assert enough["tokens"] == report["card_tokens"] > 131072 > short["tokens"]
    # Little is held twice.
    assert 1 < on_h200 * enough["weight_bytes"] / whole < 1.04


def test_what_is_divided_and_what_is_copied(tmp_path):
    minimax = published(tmp_path / "minimax", "minimax_m3_vl", "none")
    index_keys = 57 * 256
    for count, kv_heads in [(2, 2), (4, 1), (8, 1)]:
        report = plan(minimax, *ranks(count, "--prompt-tokens", 16))
        assert report["bytes_per_token"] == 60 * kv_heads * 512 + index_keys
        assert report["transfer_bytes"] == count * 16 * report["bytes_per_token"]

    deepseek = published(tmp_path / "deepseek", "deepseek_v32", "fp8")
    flags = (*H200, *REQUEST, "--prompt-tokens", 16)
    tensor = plan(deepseek, *ranks(8, *flags))
    data = plan(deepseek, *ranks(8, *flags, "--dp-attention", "decode"))
    context = plan(deepseek, *ranks(8, *flags, "--decode-cp", 8, "--page-size", 128))
    assert tensor["bytes_per_token"] == data["bytes_per_token"] == 61 * (1152 + 256)
    assert context["bytes_per_token"] == 61 * (1152 // 8 + 256)
    assert tensor["transfer_bytes"] == 8 * data["transfer_bytes"] == 8 * data["page_bytes"]
    # A team's ranks each have all of its q_b_proj, in FP8, and kv_b_proj, in bfloat16.
    copied = 61 * 128 * (192 * 1536 + 2 * 256 * 512) * 7 / 8
    assert context["weight_bytes"] - tensor["weight_bytes"] == pytest.approx(copied, rel=0.02)
    assert context["weight_bytes"] < data["weight_bytes"]
    room = 125 * GIB - data["weight_bytes"] - data["working_bytes"]
    assert data["card_tokens"] == 8 * 16 * (room // data["page_bytes"]) > 4 * tensor["card_tokens"]


def test_the_table_says_what_is_missing_and_what_would_do(tmp_path):
    model = published(tmp_path, "deepseek_v32", "fp8")
    table = baton("plan", "--model", model, *H200, "--prefill-tp", 4, "--decode-tp", 8).stdout
    assert re.search(r"prefill +tp 4 .* nothing: each card is \d\d\.\d GiB short\n", table)
    assert re.search(r"decode +tp 8 .* \d{6} tokens\n", table)
    assert table.endswith("To hold a request of 163840 tokens, prefill needs --prefill-tp 8.\n")
    table = baton("plan", "--model", model, "--gpu-memory", 8, *ranks(16)).stdout
    assert table.endswith("\nTo hold a request of 163840 tokens, decode needs larger cards.\n")


def test_a_size_that_does_not_divide_is_refused(tmp_path):
    result = baton("plan", "--model", published(tmp_path, "kimi_k25", "int4"), *H200, *ranks(6))
    assert result.returncode == 1
    assert "--decode-tp 6: 6 ranks cannot share num_attention_heads, which is 64" in result.stderr
