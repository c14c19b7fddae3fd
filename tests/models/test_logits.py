"""In float32, router, prefill and decode give transformers' answers for each architecture."""

import json

import pytest

from e2e.test_reference import TOLERANCE, check, on_cpu, read_cases
from harness import FIXTURES
from harness.checkpoints import read_tensors, write_tensors
from models.support import CPU_MODELS, MODELS, config_of, patched, write_config

pytestmark = on_cpu


@pytest.mark.parametrize("name", MODELS + CPU_MODELS)
def test_logprobs_match_transformers(name):
    cases = read_cases(FIXTURES / name / "expected.jsonl")
    assert check(FIXTURES / name, "float32", cases, TOLERANCE) > 0.9


@pytest.mark.parametrize("name", ["deepseek_v32", "glm_moe_dsa", "minimax_m3_vl"])
def test_the_expected_answers_depend_on_selection(name):
    """Attending to every token would fail the float32 and the bfloat16 comparisons."""
    errors = json.loads((FIXTURES / name / "errors.json").read_text())
    assert errors["without_selection"] > max(100 * TOLERANCE, 4 * errors["auto"])


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("deepseek_v3", {"num_nextn_predict_layers": None}),
        ("deepseek_v32", {"rope_interleave": None}),
    ],
)
def test_null_settings(tmp_path, name, config):
    cases = read_cases(FIXTURES / name / "expected.jsonl")
    model = write_config(patched(tmp_path / "model", name, {}), config_of(name) | config)
    assert check(model, "float32", cases[:2], TOLERANCE) > 0.9


def test_minimax_in_the_other_spellings(tmp_path):
    """Keys as transformers saves them, and dense layers under `mlp`, as MiniMax names them."""
    sparse, full = "minimax_m3_sparse", "full_attention"
    saved = {
        **dict.fromkeys(["sparse_attention_config", "moe_layer_freq", "rope_theta"]),
        "partial_rotary_factor": None,
        "rope_parameters": {"rope_theta": 5e4, "partial_rotary_factor": 0.5},
        "hidden_act": "silu",
        "layer_types": [sparse, full, sparse, sparse, full],
        "mlp_layer_types": ["dense", "sparse", "sparse", "dense", "sparse"],
        "index_n_heads": 2,
        "index_head_dim": 64,
        "index_block_size": 16,
        "index_topk_blocks": 3,
        "index_local_blocks": 1,
    }
    model = patched(tmp_path / "model", "minimax_m3_vl", {"text_config": saved})
    tensors = read_tensors(model)
    write_tensors(
        model,
        {name.replace("0.block_sparse_moe.", "0.mlp."): value for name, value in tensors.items()},
    )
    assert read_tensors(model).keys() != tensors.keys()
    cases = read_cases(model / "expected.jsonl")
    assert check(model, "float32", cases, TOLERANCE) > 0.9
