"""The tiny mixture-of-experts models in tests/fixtures: their settings and random weights."""

import copy
from typing import Any

import torch
from transformers import AutoConfig

from reference.continuations import model_class
from reference.make_fixtures import END_OF_TURN, VOCABULARY

Json = dict[str, Any]

COMMON: Json = {
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 4096,
    "bos_token_id": None,
    "eos_token_id": END_OF_TURN,
    "rms_norm_eps": 1e-3,  # Far from that of the latents' norms, which do not follow it.
}
YARN: Json = {
    "rope_type": "yarn",
    "rope_theta": 1e4,
    "factor": 8.0,
    "original_max_position_embeddings": 512,
    "mscale": 0.9,
    "mscale_all_dim": 0.7,
}
LATENT: Json = {
    "hidden_size": 56,
    "intermediate_size": 72,
    "num_hidden_layers": 3,
    "num_nextn_predict_layers": 1,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "q_lora_rank": 24,
    "kv_lora_rank": 40,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 8,
    "first_k_dense_replace": 1,
    "moe_intermediate_size": 8,
    "n_routed_experts": 12,
    "n_group": 4,
    "topk_group": 2,
    "num_experts_per_tok": 3,
    "routed_scaling_factor": 1.7,
}
INDEXER: Json = {"index_n_heads": 13, "index_head_dim": 32, "index_topk": 32}
# Spelt as MiniMax publishes them; transformers would save other keys.
BLOCKS: Json = {
    "hidden_act": "swigluoai",
    "moe_layer_freq": [0, 1, 1, 0, 1],
    "rope_theta": 5e4,
    "rotary_dim": 32,
    "partial_rotary_factor": 0.5,
    "sparse_attention_config": {
        "use_sparse_attention": True,
        "sparse_attention_freq": [1, 0, 1, 1, 0],
        "sparse_disable_index_value": [1, 0, 1, 1, 0],
        "sparse_num_index_heads": 2,
        "sparse_index_dim": 64,
        "sparse_block_size": 16,
        "sparse_topk_blocks": 3,
        "sparse_local_block": 1,
        "sparse_init_block": 0,
        "sparse_score_type": "max",
    },
}
MINIMAX: Json = {
    "hidden_size": 40,
    "intermediate_size": 8,
    "dense_intermediate_size": 56,
    "shared_intermediate_size": 24,
    "num_hidden_layers": 5,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "num_local_experts": 5,
    "num_experts_per_tok": 2,
    "swiglu_alpha": 1.4,
    "swiglu_limit": 1.5,  # Low enough to clamp often.
    "routed_scaling_factor": 1.3,
}
VISION: Json = {
    "hidden_size": 6,
    "intermediate_size": 2,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
    "patch_size": 2,
}

# By folder: the model type and its settings. The last two take the other branches of the
# arithmetic, at sizes that only the CPU runs.
MODELS: dict[str, tuple[str, Json]] = {
    "qwen3_moe": (
        "qwen3_moe",
        {
            "hidden_size": 40,
            "intermediate_size": 56,
            "num_hidden_layers": 3,
            "mlp_only_layers": [1],
            "num_attention_heads": 3,
            "num_key_value_heads": 1,
            "head_dim": 64,
            "moe_intermediate_size": 24,
            "num_experts": 7,
            "num_experts_per_tok": 3,
            "norm_topk_prob": True,
        },
    ),
    "deepseek_v3": (
        "deepseek_v3",
        LATENT | {"attention_bias": True, "n_shared_experts": 2, "rope_parameters": YARN},
    ),
    "deepseek_v32": ("deepseek_v32", LATENT | INDEXER | {"rope_parameters": YARN}),
    "glm_moe_dsa": (
        "glm_moe_dsa",
        LATENT
        | INDEXER
        | {
            "num_hidden_layers": 4,
            "indexer_types": ["full", "shared", "full", "shared"],
            "index_topk": 27,
            "attention_bias": True,
            "v_head_dim": 16,
            "n_routed_experts": 7,
            "n_group": 1,
            "topk_group": 1,
        },
    ),
    "minimax_m3_vl": ("minimax_m3_vl", MINIMAX | BLOCKS),
    "deepseek_v3_odd": (
        "deepseek_v3",
        LATENT
        | {
            "hidden_size": 21,
            "intermediate_size": 13,
            "num_hidden_layers": 2,
            "num_nextn_predict_layers": 0,
            "q_lora_rank": None,
            "kv_lora_rank": 19,
            "qk_nope_head_dim": 7,
            "qk_rope_head_dim": 6,
            "v_head_dim": 5,
            "rope_interleave": False,
            "moe_intermediate_size": 5,
            "n_shared_experts": 0,
            "norm_topk_prob": False,
            "tie_word_embeddings": True,
        },
    ),
    "minimax_m3_text": (
        "minimax_m3_vl_text",
        MINIMAX
        | {
            "hidden_size": 21,
            "intermediate_size": 5,
            "num_hidden_layers": 2,
            "layer_types": ["minimax_m3_sparse", "minimax_m3_sparse"],
            "mlp_layer_types": ["dense", "sparse"],
            "num_attention_heads": 3,
            "num_key_value_heads": 3,
            "head_dim": 10,
            "index_n_heads": 3,
            "index_head_dim": 14,
            "index_block_size": 7,
            "index_topk_blocks": 4,
            "index_local_blocks": 2,
        },
    ),
}


def randomise(module: Any, norm_offset: float = 0) -> None:
    """Norms and biases too: their defaults would hide a tensor left out."""
    for name, weight in module.state_dict().items():
        if name.endswith("bias"):
            weight.normal_(0, 0.1 if "correction" in name else 0.3)
        elif weight.ndim == 1:
            weight.uniform_(0.5 - norm_offset, 1.5 - norm_offset)
        elif "embed_tokens" in name:
            weight.normal_(0, 0.8)
        elif weight.numel():
            # Past the first attention, blocks add less than the embedding. Otherwise each near-tie
            # that rounding turns would swamp the answer, and no drafter could learn it.
            adds = "down_proj" in name or ("o_proj" in name and ".layers.0." not in name)
            gain = 0.35 if adds else 1.2
            weight.normal_(0, gain / weight.shape[-1] ** 0.5)


def make_model(model_type: str, own: Json) -> Any:
    settings = copy.deepcopy(COMMON | own)  # transformers writes to what it is given.
    if model_type == "minimax_m3_vl":
        settings = {"text_config": settings, "vision_config": VISION, "projector_hidden_size": 2}
    config = AutoConfig.for_model(model_type, **settings)
    model = model_class(config).from_config(config)
    with torch.no_grad():
        randomise(model, norm_offset=1 if "minimax" in model_type else 0)
    return model.eval().requires_grad_(False)
