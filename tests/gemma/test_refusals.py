"""Configs that would give wrong answers, and assistants of other models, are refused by name."""

import pytest

from gemma.support import DENSE, MOE
from harness import FIXTURES
from harness.checkpoints import read_tensors, write_tensors
from models.support import baton, patched
from models.test_refusals import refusal, text

ASSISTANT = f"{DENSE}_assistant"
SLIDING, FULL = "sliding_attention", "full_attention"


def rope(**settings):
    return {"rope_parameters": {FULL: settings}}


@pytest.mark.parametrize(
    ("name", "patch", "message"),
    [
        (MOE, {"use_bidirectional_attention": "all"}, 'use_bidirectional_attention is "all"'),
        (MOE, {"hidden_activation": "gelu"}, 'hidden_activation is "gelu"'),
        (MOE, {"layer_types": [FULL]}, "a list of 4 entries"),
        (MOE, {"layer_types": 4 * ["chunked_attention"]}, "not chunked_attention"),
        (MOE, {"sliding_window": 0}, "sliding_window is 0"),
        (MOE, {"top_k_experts": 6}, "top_k_experts is 6"),
        (MOE, {"per_layer_config": {"9": {"head_dim": 8}}}, "the model has 4 layers"),
        (MOE, {"per_layer_config": {"1": {"skip": ["mlp"]}}}, "per_layer_config.1.skip is"),
        (MOE, {"per_layer_config": {"1": {"head_dim": 64}}}, "must have the same heads"),
        (MOE, {"per_layer_config": {"1": {"num_key_value_heads": 3}}}, "it must divide"),
        (MOE, rope(rope_type="yarn"), 'rope_parameters.full_attention.rope_type is "yarn"'),
        (MOE, rope(partial_rotary_factor=0), "it rotates nothing"),
        (MOE, {"rope_scaling": {"factor": 2}}, "rope_scaling is"),
        (DENSE, text(num_kv_shared_layers=4), "layer 2 has no full_attention layer to share"),
        (DENSE, text(vocab_size_per_layer_input=100), "text_config.vocab_size_per_layer_input"),
        (DENSE, text(pad_token_id=272), "text_config.pad_token_id is 272"),
    ],
)
def test_bad_config(tmp_path, name, patch, message):
    assert message in baton("plan", "--model", patched(tmp_path / "model", name, patch)).stderr


@pytest.mark.parametrize(
    ("name", "patch", "message"),
    [
        (MOE, {"enable_moe_block": False}, "has no place"),
        (DENSE, text(attention_k_eq_v=True), "layers.2.self_attn.v_proj.weight has no place"),
        (DENSE, text(use_double_wide_mlp=False), "layers.4.mlp.gate_proj.weight"),
    ],
)
def test_a_config_that_the_tensors_belie(tmp_path, name, patch, message):
    assert message in refusal(patched(tmp_path / "model", name, patch))


@pytest.mark.parametrize(
    ("target", "patch", "message"),
    [
        ("qwen3", {}, "it drafts for Gemma-4 alone, and the target is qwen3"),
        (MOE, {}, "number of KV heads is 1, and the target's 2"),
        (DENSE, {"backbone_hidden_size": 48}, "backbone_hidden_size is 48"),
        (DENSE, text(vocab_size=289), "text_config.vocab_size is 289"),
        (DENSE, text(global_head_dim=64), "text_config.global_head_dim is 64"),
        (DENSE, text(sliding_window=16), "window is 16, and the target's 24"),
        (DENSE, text(num_kv_shared_layers=1), "every layer of an assistant is shared"),
        (DENSE, text(hidden_size_per_layer_input=8), "has no per-layer inputs"),
        (DENSE, {"num_centroids": 7}, "it must divide the vocabulary of 272"),
        (DENSE, {"centroid_intermediate_top_k": 18}, "there are 17 centroids"),
    ],
)
def test_an_assistant_that_does_not_fit(tmp_path, target, patch, message):
    draft = patched(tmp_path / "draft", ASSISTANT, patch)
    assert message in baton("plan", "--model", FIXTURES / target, "--draft", draft).stderr


def test_an_ordering_outside_the_vocabulary(tmp_path):
    draft, name = patched(tmp_path / "draft", ASSISTANT, {}), "masked_embedding.token_ordering"
    tensors = read_tensors(draft)
    data = (272).to_bytes(8, "little") + tensors[name].data[8:]
    write_tensors(draft, tensors | {name: tensors[name]._replace(data=data)})
    assert f"{name} holds 272" in refusal(FIXTURES / DENSE, "--draft", draft)
