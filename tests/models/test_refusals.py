"""Configs that would give wrong answers, and workers whose pages differ, are refused by name."""

import pytest

from faults.support import PAIR, StrictFleet
from faults.test_pairing import link_line
from harness import DEVICE, FIXTURES, Cluster
from harness.answers import ask, random_prompt
from harness.checkpoints import read_tensors, write_tensors
from models.support import COMBINED, baton, patched, sparse_settings

M3, V3, V32, GLM = "minimax_m3_vl", "deepseek_v3", "deepseek_v32", "glm_moe_dsa"
SPARSE = "text_config.sparse_attention_config."
AWQ_WEIGHTS = {"quantization_config": {"quant_method": "awq"}}
LOST_SHARE = {
    "rope_parameters": {"partial_rotary_factor": 0.25},
    "rope_scaling": {"rope_type": "linear", "factor": 2},
}


def text(**settings):
    return {"text_config": settings}


def refusal(model, *flags):
    ports = ("--http-port", 0, "--grpc-port", 0)
    result = baton("up", "--model", model, "--device", "cpu", *ports, *flags)
    assert result.returncode == 1, result
    return result.stderr


BAD_CONFIGS = [
    (M3, sparse_settings(sparse_attention_freq=[1, 0]), SPARSE + "sparse_attention_freq is [1,0]"),
    (M3, sparse_settings(sparse_attention_freq=[]), "a list of 5 entries"),
    (M3, sparse_settings(sparse_attention_freq=[1, 0, 2, 1, 0]), "expected 0 or 1"),
    (M3, sparse_settings(sparse_disable_index_value=[1, 0, 0, 1, 0]), "layer 2 has an index-value"),
    (M3, sparse_settings(sparse_disable_index_value=[1]), SPARSE + "sparse_disable_index_value"),
    (M3, sparse_settings(sparse_score_type="lse"), SPARSE + 'sparse_score_type is "lse"'),
    (M3, sparse_settings(sparse_init_block=1), SPARSE + "sparse_init_block is 1"),
    (M3, sparse_settings(sparse_num_index_heads=4), SPARSE + "sparse_num_index_heads is 4"),
    (M3, sparse_settings(sparse_local_block=4), SPARSE + "sparse_local_block is 4"),
    (M3, sparse_settings(sparse_attention_freq=None), "index_k_norm.weight has no place"),
    (M3, text(layer_types=["full_attention"] * 5), "layer_types says otherwise"),
    (M3, text(layer_types=["full_attention"]), "text_config.layer_types is"),
    (M3, text(layer_types=["sliding_attention"] * 5), "not sliding_attention"),
    (M3, text(moe_layer_freq=[1]), "text_config.moe_layer_freq is [1]"),
    (M3, text(attention_output_gate=True), "attention_output_gate is true"),
    (M3, text(use_gemma_norm=False), "use_gemma_norm is false"),
    (M3, text(hidden_act="gelu"), 'hidden_act is "gelu"'),
    (M3, text(partial_rotary_factor=0.3), "partial_rotary_factor is 0.3"),
    (M3, text(partial_rotary_factor=None), "rotary_dim is 32; partial_rotary_factor rotates 64"),
    (M3, text(**LOST_SHARE), "rope_parameters.partial_rotary_factor is 0.25; rope_scaling"),
    (M3, AWQ_WEIGHTS, 'quantization_config.quant_method is "awq"'),
    (M3, text(**AWQ_WEIGHTS), 'text_config.quantization_config.quant_method is "awq"'),
    (V3, {"scoring_func": "softmax"}, 'scoring_func is "softmax"'),
    (V3, {"topk_method": "greedy"}, 'topk_method is "greedy"'),
    (V3, {"moe_layer_freq": 2}, "moe_layer_freq is 2"),
    (V3, {"n_group": 5}, "n_group is 5"),
    (V3, {"topk_group": 5}, "topk_group is 5"),
    (V3, {"num_experts_per_tok": 7}, "num_experts_per_tok is 7"),
    (V3, {"qk_rope_head_dim": 15}, "qk_rope_head_dim is 15"),
    (V3, {"n_routed_experts": 16}, "mlp.gate.weight has shape [12, 56]"),
    (V3, {"n_shared_experts": 0}, "shared_experts.down_proj.weight has no place"),
    (V32, {"index_topk": 0}, "index_topk is 0"),
    (V32, {"index_head_dim": 8}, "index_head_dim is 8"),
    (V32, {"mlp_layer_types": ["dense"]}, 'mlp_layer_types is ["dense"]'),
    (GLM, {"indexer_types": ["shared", "full"] * 2}, "the first layer has no earlier selection"),
    (GLM, {"indexer_types": ["full"] * 3}, "indexer_types is"),
    (GLM, {"indexer_types": ["full"] * 4}, "lack tensor model.layers.1.self_attn.indexer"),
    (GLM, {"indexer_types": None, "index_topk_pattern": "FSX"}, 'index_topk_pattern is "FSX"'),
    ("qwen3_moe", {"use_sliding_window": True, "sliding_window": 64}, "use_sliding_window is true"),
    ("qwen3_moe", {"num_experts_per_tok": 8}, "num_experts_per_tok is 8"),
    ("qwen3_moe", {"decoder_sparse_step": 3}, "lack tensor model.layers.0.mlp.gate_proj"),
]


@pytest.mark.parametrize(("name", "patch", "message"), BAD_CONFIGS, ids=[c[2] for c in BAD_CONFIGS])
def test_bad_config(tmp_path, name, patch, message):
    assert message in refusal(patched(tmp_path / "model", name, patch))


def test_minimax_has_no_mtp_drafter(tmp_path):
    model = patched(tmp_path / "model", M3, text(num_nextn_predict_layers=1))
    assert "MiniMax's modules" in baton("plan", "--model", model, "--draft", "mtp").stderr


def test_nvfp4_needs_block_sparse_layers(tmp_path):
    off = patched(tmp_path / "model", M3, sparse_settings(use_sparse_attention=False))
    for model in (off, FIXTURES / V32):
        assert "--kv-dtype nvfp4 is for MiniMax-M3" in refusal(model, "--kv-dtype", "nvfp4")


@pytest.mark.skipif(DEVICE != "cuda", reason="needs a GPU (BATON_TEST_DEVICE=cuda)")
def test_sizes_that_a_gpu_cannot_run():
    model = FIXTURES / "deepseek_v3_odd"
    result = baton("up", "--model", model, "--device", "cuda", "--http-port", 0, "--grpc-port", 0)
    assert result.returncode == 1
    assert "cannot run this model" in result.stderr
    assert "try --device cpu" in result.stderr


def index_keys_on_another_layer(folder):
    layers = [1, 1, 0, 1, 0]
    patch = sparse_settings(sparse_attention_freq=layers, sparse_disable_index_value=layers)
    old, new = (f"layers.{layer}.self_attn.index_" for layer in (2, 1))
    tensors = read_tensors(patched(folder, M3, patch))
    write_tensors(folder, {name.replace(old, new): value for name, value in tensors.items()})
    return ("--model", folder)


@pytest.fixture(scope="module")
def fp8_answer():
    flags = ("--dtype", "bfloat16", "--kv-dtype", "fp8")
    with Cluster(*COMBINED, *flags, model=FIXTURES / M3) as combined:
        return ask(combined, random_prompt(100))


@pytest.mark.parametrize(
    ("prefill_flags", "message", "same_page_bytes"),
    [
        (lambda _: (), "kv_dtype: prefill has bfloat16, decode has fp8", False),
        (lambda _: ("--kv-dtype", "nvfp4"), "kv_dtype: prefill has nvfp4, decode has fp8", False),
        (
            lambda folder: ("--kv-dtype", "fp8", *index_keys_on_another_layer(folder)),
            "layer_types: prefill has BBDBD, decode has BDBBD",
            True,
        ),
        (
            lambda _: ("--kv-dtype", "fp8", "--page-size", 32),
            "page_size: prefill has 32, decode has 16",
            False,
        ),
    ],
    ids=["bfloat16", "nvfp4", "equal_bytes", "page_size"],
)
def test_mismatched_pair(fp8_answer, tmp_path, prefill_flags, message, same_page_bytes):
    dtype = ("--dtype", "bfloat16")
    flags = (*dtype, *prefill_flags(tmp_path / "model")), (*dtype, "--kv-dtype", "fp8")
    with StrictFleet(*flags, model=FIXTURES / M3) as fleet:
        assert ask(fleet, random_prompt(100)) == fp8_answer
        prefill, decode = fleet.workers()
        assert (prefill["state"], decode["state"]) == ("ready", "ready")
        assert (prefill["page_bytes"] == decode["page_bytes"]) == same_page_bytes
        assert fleet.links()[PAIR]["state"] == "refused"
        assert message in link_line(fleet)
        assert (decode["local_fallbacks"], decode["kv_bytes_received"]) == (1, 0)
        assert prefill["kv_bytes_sent"] == 0
