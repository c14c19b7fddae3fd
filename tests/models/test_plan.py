"""`baton plan`, from a config alone: which layer has which region, and what it all weighs."""

import math
import re

import pytest

from harness import FIXTURES
from harness.checkpoints import read_tensors
from models.full_size import CONFIGS
from models.support import (
    CPU_MODELS,
    MODELS,
    baton,
    config_of,
    eagle3_config,
    merged,
    plan,
    regions,
    sparse_settings,
    write_config,
)

GIB = 1 << 30


def each(layers, size):
    return dict.fromkeys(layers, size)


@pytest.mark.parametrize(("kv_dtype", "latent", "index"), [("auto", 1152, 256), ("fp8", 656, 132)])
@pytest.mark.parametrize(
    ("name", "layers", "indexed"),
    [
        ("deepseek_v3", 61, []),
        ("deepseek_v32", 61, range(61)),
        ("glm_moe_dsa", 78, [0, 1, *range(2, 78, 4)]),
    ],
)
def test_latent_models(tmp_path, name, layers, indexed, kv_dtype, latent, index):
    report = plan(write_config(tmp_path, CONFIGS[name]), "--kv-dtype", kv_dtype, "--draft", "mtp")
    assert regions(report, "latent") == each(range(layers), latent)
    assert regions(report, "index_k") == each(indexed, index)
    assert regions(report, "latent", "draft") == {layers: latent}
    assert regions(report, "index_k", "draft") == ({layers: index} if indexed else {})
    assert regions(report, "kv") == {}
    assert report["bytes_per_token"] == sum(r["bytes_per_token"] for r in report["regions"])


@pytest.mark.parametrize(
    ("kv_dtype", "dense", "sparse", "index"),
    [("auto", 2048, 2048, 256), ("fp8", 1056, 1056, 132), ("nvfp4", 1056, 608, 132)],
)
def test_minimax_with_an_eagle3_drafter(tmp_path, kv_dtype, dense, sparse, index):
    draft = write_config(tmp_path / "draft", eagle3_config(6144, 200064, 64, 4, 128))
    model = write_config(tmp_path / "model", CONFIGS["minimax_m3_vl"])
    report = plan(model, "--kv-dtype", kv_dtype, "--draft", draft)
    assert regions(report, "kv") == each(range(3), dense) | each(range(3, 60), sparse)
    assert regions(report, "index_k") == each(range(3, 60), index)
    assert regions(report, "kv", "draft") == {60: dense}
    assert regions(report, "index_k", "draft") == {}


@pytest.mark.parametrize(
    ("name", "patch", "indexed"),
    [
        ("minimax_m3_vl", {}, [0, 2, 3]),
        ("minimax_m3_vl", sparse_settings(use_sparse_attention=False), []),
        ("minimax_m3_vl", sparse_settings(sparse_attention_freq=None), []),
        ("minimax_m3_text", {"layer_types": ["full_attention", "minimax_m3_sparse"]}, [1]),
        ("glm_moe_dsa", {}, [0, 2]),
        ("glm_moe_dsa", {"indexer_types": None, "index_topk_pattern": "FSSF"}, [0, 3]),
        ("glm_moe_dsa", {"indexer_types": None, "index_topk_freq": 2}, [0, 1, 3]),
        ("glm_moe_dsa", {"indexer_types": None}, [0, 1, 2, 3]),
    ],
)
def test_layers_with_index_keys(tmp_path, name, patch, indexed):
    report = plan(write_config(tmp_path, merged(config_of(name), patch)))
    assert list(regions(report, "index_k")) == indexed


@pytest.mark.parametrize("name", MODELS + CPU_MODELS)
def test_weights_are_those_of_the_checkpoint(name):
    unused = ("vision_tower.", "multi_modal_projector.", "patch_merge_mlp.")
    unused += (f"model.layers.{config_of(name).get('num_hidden_layers')}.",)
    tensors = read_tensors(FIXTURES / name)
    count = sum(math.prod(t.shape) for key, t in tensors.items() if not key.startswith(unused))
    assert plan(FIXTURES / name)["weight_bytes"] == 2 * count


@pytest.mark.parametrize(
    ("name", "patch"),
    [
        ("qwen3_moe", {"num_key_value_heads": None}),
        ("minimax_m3_vl", {"text_config": {"num_key_value_heads": None}}),
        ("deepseek_v3", {"n_routed_experts": 64, "num_local_experts": 256}),
    ],
)
def test_defaults_and_aliases_are_those_of_transformers(tmp_path, name, patch):
    expected = plan(write_config(tmp_path, CONFIGS[name]))
    assert plan(write_config(tmp_path, merged(CONFIGS[name], patch))) == expected


def test_a_top_k_beyond_the_context_takes_no_memory(tmp_path):
    def working_bytes(top_k):
        model = write_config(tmp_path, CONFIGS["deepseek_v32"] | {"index_topk": top_k})
        return plan(model, "--max-context", 4096)["working_bytes"]

    assert working_bytes(1 << 20) == working_bytes(1 << 16)


def test_weights_include_the_mtp_layer():
    model = FIXTURES / "glm_moe_dsa"
    count = sum(math.prod(tensor.shape) for tensor in read_tensors(model).values())
    assert plan(model, "--draft", "mtp")["weight_bytes"] == 2 * count


def test_tokens_on_a_card_and_bytes_in_a_transfer(tmp_path):
    model = write_config(tmp_path, CONFIGS["qwen3_moe"])
    report = plan(model, "--gpu-memory", 80, "--prompt-tokens", 1000)
    assert report["bytes_per_token"] == 48 * 2048
    assert report["transfer_bytes"] == 1008 * 48 * 2048
    assert report["weight_bytes"] / 2 == pytest.approx(30.5e9, rel=0.01)
    free = 72 * GIB - GIB - report["working_bytes"]
    assert report["card_tokens"] == (free - report["weight_bytes"]) // report["page_bytes"] * 16
    assert report["card_tokens_without_weights"] == free // report["page_bytes"] * 16


def test_a_model_with_an_unknown_quantisation_can_be_planned(tmp_path):
    config = CONFIGS["glm_moe_dsa"] | {"quantization_config": {"quant_method": "awq"}}
    result = baton("plan", "--model", write_config(tmp_path, config), "--gpu-memory", 141)
    assert result.returncode == 0
    assert re.search("would refuse .* quantization_config", result.stderr)
    assert re.search(r"One card +0 tokens in 126.9 GiB; \d{7} if it held no weights", result.stdout)
    assert re.search(r"target +latent +0-77 +bfloat16\[512\+64\] +1152\n", result.stdout)
    assert re.search(r"target +index_k +0-2,6,10,.*,74 +bfloat16\[128\] +256\n", result.stdout)
