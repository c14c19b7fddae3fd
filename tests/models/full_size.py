"""Configs at the published dimensions, for `baton plan` and the long-context benchmark."""

from typing import Any

DEEPSEEK: dict[str, Any] = {
    "vocab_size": 129280,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "num_hidden_layers": 61,
    "num_nextn_predict_layers": 1,
    "num_attention_heads": 128,
    "max_position_embeddings": 163840,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "first_k_dense_replace": 3,
    "moe_intermediate_size": 2048,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
}
INDEXER = {"index_n_heads": 64, "index_head_dim": 128, "index_topk": 2048}
LAST_57 = [0] * 3 + [1] * 57

CONFIGS: dict[str, dict[str, Any]] = {
    "qwen3_moe": {
        "model_type": "qwen3_moe",
        "vocab_size": 151936,
        "hidden_size": 2048,
        "intermediate_size": 6144,
        "num_hidden_layers": 48,
        "num_attention_heads": 32,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "moe_intermediate_size": 768,
        "num_experts": 128,
        "num_experts_per_tok": 8,
    },
    "deepseek_v3": {"model_type": "deepseek_v3", **DEEPSEEK},
    "deepseek_v32": {"model_type": "deepseek_v32", **DEEPSEEK, **INDEXER},
    "kimi_k25": {
        "model_type": "kimi_k25",
        "text_config": DEEPSEEK
        | {
            "model_type": "kimi_k2",
            "vocab_size": 163840,
            "num_nextn_predict_layers": 0,
            "num_attention_heads": 64,
            "max_position_embeddings": 262144,
            "first_k_dense_replace": 1,
            "n_routed_experts": 384,
            "n_group": 1,
            "topk_group": 1,
        },
    },
    "glm_moe_dsa": DEEPSEEK
    | INDEXER
    | {
        "model_type": "glm_moe_dsa",
        "vocab_size": 154880,
        "hidden_size": 6144,
        "intermediate_size": 12288,
        "num_hidden_layers": 78,
        "num_attention_heads": 64,
        "max_position_embeddings": 202752,
        "q_lora_rank": 2048,
        "qk_nope_head_dim": 192,
        "v_head_dim": 256,
        "n_group": 1,
        "topk_group": 1,
        "index_n_heads": 32,
        "index_topk_freq": 4,
        "index_skip_topk_offset": 3,
    },
    "minimax_m3_vl": {
        "model_type": "minimax_m3_vl",
        "text_config": {
            "vocab_size": 200064,
            "hidden_size": 6144,
            "intermediate_size": 3072,
            "dense_intermediate_size": 12288,
            "shared_intermediate_size": 3072,
            "num_hidden_layers": 60,
            "num_attention_heads": 64,
            "num_key_value_heads": 4,
            "head_dim": 128,
            "max_position_embeddings": 524288,
            "partial_rotary_factor": 0.5,
            "num_local_experts": 128,
            "num_experts_per_tok": 4,
            "moe_layer_freq": LAST_57,
            "sparse_attention_config": {
                "use_sparse_attention": True,
                "sparse_attention_freq": LAST_57,
                "sparse_disable_index_value": LAST_57,
                "sparse_num_index_heads": 4,
                "sparse_index_dim": 128,
                "sparse_block_size": 128,
                "sparse_topk_blocks": 16,
                "sparse_local_block": 1,
            },
        },
    },
}
