"""The quantised checkpoints whose answers reference/make_quantized_fixtures.py records."""

from harness import FIXTURES
from harness.answers import random_prompt

RECORDED = FIXTURES / "quantized.jsonl"
PROMPTS = [random_prompt(length) for length in (3, 40, 150)]
STEPS = 20

# A layout, and the fixture that is written in it.
CASES = [
    ("block_fp8", "deepseek_v32"),
    ("block_fp8", "gemma4_moe"),
    ("block_fp8_exponents", "qwen3_moe"),
    ("small_blocks", "qwen3_moe"),
    ("mxfp8", "minimax_m3_vl"),
    ("channel_fp8", "minimax_m3_vl"),
    ("tensor_fp8", "qwen3"),
    ("int4", "deepseek_v3"),
    ("modelopt_nvfp4", "glm_moe_dsa"),
    ("compressed_nvfp4", "deepseek_v32"),
    ("quark_mxfp4", "minimax_m3_vl"),
    ("compressed_mxfp4", "qwen3_moe"),
    ("fused_mxfp4", "gemma4_moe"),
]
