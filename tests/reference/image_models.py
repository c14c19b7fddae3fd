"""The tiny models in tests/fixtures/images: their settings, processors and random weights."""

import copy
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForImageTextToText

from reference import make_gemma_fixtures as gemma
from reference import sparse_models
from reference.gemma_assistant import FULL, SLIDING
from reference.make_fixtures import make_tokenizer

Json = dict[str, Any]

# Each family's tokens for an image, for what stands before and after one, and for a video.
TOKENS = {
    "kimi_k25": ["<|media_pad|>", "<|media_begin|>", "<|media_end|>", "<|video|>"],
    "minimax_m3_vl": ["]<]image[>[", "]<]start of image[>[", "]<]end of image[>[", "]<]video[>["],
    "gemma4": ["<|image|>", "<|image>", "<image|>", "<|video|>", "<|audio|>"],
}
IMAGE, OPENER, CLOSER, VIDEO, AUDIO = range(259, 264)
TEMPLATE = (
    "{% for message in messages %}{{ '<|im_start|>' + message.role + '\\n' }}"
    "{% if message.content is string %}{{ message.content }}{% else %}"
    "{% for part in message.content %}"
    "{{ part.text if part.type == 'text' else 'PLACEHOLDER' }}"
    "{% endfor %}{% endif %}{{ '<|im_end|>\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

# No patch or head is a whole number of the GPU's chunks.
TOWER: Json = {
    "hidden_size": 40,
    "intermediate_size": 56,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
}
KIMI: Json = {
    "text_config": sparse_models.COMMON
    | sparse_models.LATENT
    | {"model_type": "deepseek_v3", "rope_parameters": sparse_models.YARN},
    "vision_config": TOWER | {"patch_size": 6, "pos_emb_height": 7, "pos_emb_width": 7},
    "projection_hidden_size": 40,
    "projection_layer_norm_eps": 0.05,
    "image_token_id": IMAGE,
    "video_token_id": VIDEO,
    "tie_word_embeddings": False,
}
MINIMAX: Json = {
    "text_config": sparse_models.COMMON
    | sparse_models.MINIMAX
    | {
        "num_hidden_layers": 2,
        "layer_types": ["full_attention", "minimax_m3_sparse"],
        "mlp_layer_types": ["dense", "sparse"],
        "index_n_heads": 2,
        "index_head_dim": 64,
        "index_block_size": 16,
        "index_topk_blocks": 6,
    },
    "vision_config": TOWER | {"patch_size": 6, "layer_norm_eps": 0.02},
    "projector_hidden_size": 24,
    "image_token_index": IMAGE,
    "video_token_index": VIDEO,
}
GEMMA_TOWER: Json = TOWER | {"patch_size": 3, "head_dim": 12, "position_embedding_size": 48}
GEMMA: Json = {
    "image_token_id": IMAGE,
    "boi_token_id": OPENER,
    "eoi_token_id": CLOSER,
    "video_token_id": VIDEO,
    "audio_token_id": AUDIO,
}


def gemma_layers(pairs: int) -> Json:
    return {"num_hidden_layers": 2 * pairs, "layer_types": [SLIDING, FULL] * pairs}


# By folder: the model type, its settings and those of its image processor.
MODELS: dict[str, tuple[str, Json, Json]] = {
    "kimi": ("kimi_k25", KIMI, {"patch_size": 6, "max_patches": 300}),
    "minimax": (
        "minimax_m3_vl",
        MINIMAX,
        {"patch_size": 6, "size": {"shortest_edge": 3000, "longest_edge": 11000}},
    ),
    "gemma_dense": (
        "gemma4",
        GEMMA
        | {
            "text_config": gemma.COMMON | gemma.DENSE | gemma_layers(2),
            "vision_config": GEMMA_TOWER | {"num_key_value_heads": 2, "use_clipped_linears": True},
        },
        {"patch_size": 3, "max_soft_tokens": 70},
    ),
    "gemma_moe": (
        "gemma4",
        GEMMA
        | {
            "text_config": gemma.COMMON | gemma.MOE | gemma_layers(1),
            "vision_config": GEMMA_TOWER
            | {"num_attention_heads": 4, "num_key_value_heads": 2, "standardize": True},
        },
        {"patch_size": 3, "max_soft_tokens": 70},
    ),
}


def make_processor(model_type: str, settings: Json) -> Any:
    tokenizer = make_tokenizer()
    tokens = TOKENS[model_type]
    tokenizer.add_tokens(tokens, special_tokens=True)
    marked = "{1}{0}{2}".format(*tokens) if model_type == "kimi_k25" else tokens[0]
    tokenizer.chat_template = TEMPLATE.replace("PLACEHOLDER", marked)
    tokenizer.image_token, tokenizer.video_token = tokens[0], tokens[3]
    family = {"kimi_k25": "Kimi_K25", "minimax_m3_vl": "MiniMaxM3VL", "gemma4": "Gemma4"}[
        model_type
    ]
    parts = {
        "tokenizer": tokenizer,
        "image_processor": getattr(transformers, family + "ImageProcessor")(**settings),
        "video_processor": getattr(transformers, family + "VideoProcessor")(),
    }
    if model_type == "gemma4":
        tokenizer.image_token_id = IMAGE
        tokenizer.boi_token, tokenizer.eoi_token = tokens[1:3]
        tokenizer.boa_token = tokenizer.eoa_token = tokens[4]
        parts["feature_extractor"] = transformers.Gemma4AudioFeatureExtractor()
    return getattr(transformers, family + "Processor")(**parts)


def is_of_tower(name: str) -> bool:
    return any(part in name for part in ("vision", "projector"))


def randomise_tower(model: Any) -> None:
    """Norms and biases too, and bounds that values often reach."""
    for name, weight in model.state_dict().items():
        if not is_of_tower(name):
            continue
        if name.endswith(("_min", "_max")):
            # As published, the projections of one input share their bounds; but not in layer 1.
            shared = ".input_" in name and ".layers.1." not in name
            size = 2.5 if shared else 1.5 + torch.rand(()).item()
            weight.fill_(size if name.endswith("_max") else -size)
        elif name.endswith("bias"):
            weight.normal_(0, 0.1)
        elif weight.ndim == 1:
            weight.uniform_(0.5, 1.5)
            if "q_norm" in name:
                weight /= len(weight) ** 0.5  # Gemma's scores have no other scale.
        elif "position_embedding" in name:
            weight.normal_(0, 0.5)
        else:
            weight.normal_(0, 1.1 / weight[0].numel() ** 0.5)


def make_model(model_type: str, settings: Json) -> Any:
    config = AutoConfig.for_model(model_type, **copy.deepcopy(settings))
    model = AutoModelForImageTextToText.from_config(config).eval().requires_grad_(False)
    if model_type == "gemma4":
        gemma.randomise(model)
    else:
        sparse_models.randomise(model, norm_offset=1 if "minimax" in model_type else 0)
    randomise_tower(model)
    return gemma.round_weights(model)


def encode_images_apart(model: Any) -> None:
    """transformers lets MiniMax's images attend to one another; its makers' code does not."""
    together = model.model.get_image_features

    def apart(pixel_values: Any, image_grid_thw: Any) -> Any:
        parts = pixel_values.split(image_grid_thw.prod(1).tolist())
        outputs = [together(*pair) for pair in zip(parts, image_grid_thw[:, None], strict=True)]
        outputs[0].pooler_output = torch.cat([output.pooler_output for output in outputs])
        return outputs[0]

    model.model.get_image_features = apart


def rotate_on_three_axes(model: Any) -> None:
    """MiniMax's `"rope_mode": "3d"`, which transformers 5.17 ignores."""
    config = model.config.vision_config
    count = config.hidden_size // config.num_attention_heads // 6
    frequencies = config.rope_parameters["rope_theta"] ** -(torch.arange(count) / count)

    def rotations(x: Any, positions: Any) -> tuple[Any, Any]:
        angles = (positions[:, :, None] * frequencies.to(x.device)).flatten(1).repeat(1, 2)
        return angles.cos().to(x.dtype), angles.sin().to(x.dtype)

    model.model.vision_tower.rotary_emb.forward = rotations
