"""What a quantised model is said to weigh, and those that are refused."""

import pytest

from faults.support import PAIR, StrictFleet
from faults.test_pairing import link_line
from harness import FIXTURES
from harness.answers import ask, random_prompt
from harness.checkpoints import copy_model, read_tensors, write_tensors
from models.full_size import CONFIGS
from models.support import baton, plan, write_config
from quantized.layouts import (
    INT4,
    LAYOUTS,
    compressed_tensors,
    declare,
    f32,
    fp8_config,
    modelopt,
    quantize,
)

EXPERT = "model.layers.0.mlp.experts.2.up_proj.weight"
# Of DeepSeek-V3, without its MTP layer.
ALL_WEIGHTS, ROUTED_WEIGHTS = 671.03e9, 58 * 256 * 3 * 7168 * 2048


def refusal(model, *flags):
    result = baton("up", "--model", model, "--http-port", 0, "--grpc-port", 0, *flags)
    assert result.returncode == 1
    return result.stderr


@pytest.mark.parametrize(
    ("layout", "expected"),
    [
        # Embeddings, head, routers and kv_b_proj are 3 billion weights in bfloat16.
        ("block_fp8", ALL_WEIGHTS * 129 / 128 + 3e9),
        ("int4", ROUTED_WEIGHTS * 9 / 16 + (ALL_WEIGHTS - ROUTED_WEIGHTS) * 2),
        ("compressed_nvfp4", (ALL_WEIGHTS - 3e9) * 9 / 16 + 6e9),
        ("small_blocks", ALL_WEIGHTS * 2),
    ],
)
def test_plan_counts_the_bytes_that_are_held(tmp_path, layout, expected):
    model = declare(write_config(tmp_path, CONFIGS["deepseek_v3"]), LAYOUTS[layout])
    assert plan(model)["weight_bytes"] == pytest.approx(expected, rel=0.003)


def test_plan_counts_quantize_and_each_kind_of_exception(tmp_path):
    def weight_bytes(*flags, **config):
        return plan(write_config(tmp_path, CONFIGS["qwen3_moe"] | config), *flags)["weight_bytes"]

    fp8 = weight_bytes(quantization_config=fp8_config())
    assert weight_bytes("--quantize", "fp8") == fp8
    one_matrix = 2048 * 4096 * 127 // 128 - 4 * 2048
    for entry, count in [
        ("o_proj", 48),
        ("model.layers.1.self_attn.o_proj", 1),
        ("model.layers.1*.o_proj", 11),
        (r"re:.*\.\d\.self_attn\.o_", 10),
        ("proj", 0),
    ]:
        config = fp8_config(modules_to_not_convert=[entry])
        assert weight_bytes(quantization_config=config) == fp8 + count * one_matrix


def test_a_config_may_name_each_matrix(tmp_path):
    def weight_bytes(**settings):
        config = {"quantization_config": {"quant_method": "modelopt", **settings}}
        return plan(write_config(tmp_path, CONFIGS["qwen3_moe"] | config))["weight_bytes"]

    layers = {
        f"model.layers.{layer}.mlp.experts.{expert}.{matrix}_proj": {"quant_algo": "NVFP4"}
        for layer in range(48)
        for expert in range(128)
        for matrix in ("gate", "up", "down")
    }
    # MXFP8 is held as bfloat16.
    layers["self_attn"] = {"quant_algo": "MXFP8"}
    named = weight_bytes(quant_algo="MIXED_PRECISION", quantized_layers=layers)
    assert named == weight_bytes(quant_algo="NVFP4", ignore=["lm_head", "self_attn"])
    assert named < weight_bytes(quant_algo=None) / 3


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"quant_method": "awq"}, 'quant_method is "awq"; unknown quantisation (supported: fp8,'),
        (modelopt("INT4_AWQ"), 'quant_algo is "INT4_AWQ"; unknown quantisation'),
        (fp8_config(fmt="e5m2"), 'fmt is "e5m2"'),
        (fp8_config(weight_block_size=[128]), "weight_block_size is [128]"),
        (compressed_tensors(INT4 | {"num_bits": 8}), "int8 weights are not implemented"),
        (compressed_tensors(INT4 | {"symmetric": False}), "weights.symmetric is false"),
        (compressed_tensors(INT4, "re:("), "re:( is no regular expression"),
    ],
)
def test_unknown_quantisation(tmp_path, config, message):
    assert message in refusal(copy_model(tmp_path / "model", quantization_config=config))


@pytest.mark.parametrize(
    ("layout", "suffix", "tensor", "message"),
    [
        ("block_fp8", "_scale_inv", None, f"is quantised, but has no {EXPERT}_scale_inv"),
        ("block_fp8", "_scale_inv", f32([[1, 1]]), "has shape [1, 2], but config.json implies"),
        ("modelopt_nvfp4", "_scale_2", None, f"has no {EXPERT}_scale_2"),
        ("compressed_nvfp4", "_global_scale", f32([0]), "is 0, which is no scale"),
        ("int4", "_g_idx", f32([0]), f"{EXPERT}_g_idx has no place"),
    ],
)
def test_damaged_checkpoint(tmp_path, layout, suffix, tensor, message):
    model, _ = quantize(tmp_path, "qwen3_moe", LAYOUTS[layout])
    tensors = read_tensors(model) | {EXPERT + suffix: tensor}
    write_tensors(model, {name: value for name, value in tensors.items() if value})
    assert message in refusal(model)


def test_quantising_twice(tmp_path):
    model, _ = quantize(tmp_path, "qwen3_moe", LAYOUTS["int4"])
    assert "already quantised (int4 1x32)" in refusal(model, "--quantize", "fp8")


def test_workers_that_quantise_differently_do_not_pair():
    with StrictFleet(("--quantize", "fp8"), (), model=FIXTURES / "qwen3") as fleet:
        ask(fleet, random_prompt(40))
        assert fleet.links()[PAIR]["state"] == "refused"
        assert "quantization: prefill has fp8 128x128 at load" in link_line(fleet)
