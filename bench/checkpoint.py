"""A checkpoint of Qwen3-8B's shape with random weights: speed does not depend on their values."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, Qwen3Config

from reference.make_fixtures import make_tokenizer

CONFIG = Qwen3Config(
    vocab_size=151936,
    hidden_size=4096,
    intermediate_size=12288,
    num_hidden_layers=36,
    num_attention_heads=32,
    num_key_value_heads=8,
    head_dim=128,
    max_position_embeddings=40960,
    rope_parameters={"rope_type": "default", "rope_theta": 1e6},
)
HIDDEN, DRAFT_VOCABULARY = CONFIG.hidden_size, 32000
EAGLE3 = "eagle3"  # A folder inside the checkpoint's.

Tensors = dict[str, torch.Tensor]


def _matrix(rows: int, columns: int) -> torch.Tensor:
    return (0.02 * torch.randn(rows, columns, dtype=torch.bfloat16, device="cuda")).cpu()


def _norm(size: int = HIDDEN) -> torch.Tensor:
    return torch.empty(size, dtype=torch.bfloat16).uniform_(0.5, 1.5)


def _named(prefix: str, weights: Tensors) -> Tensors:
    return {f"{prefix}{name}.weight": weight for name, weight in weights.items()}


def _layer(attention_inputs: int) -> Tensors:
    keys, width = CONFIG.num_key_value_heads * CONFIG.head_dim, CONFIG.intermediate_size
    tensors = {
        "input_layernorm": _norm(),
        "self_attn.q_proj": _matrix(HIDDEN, attention_inputs),
        "self_attn.k_proj": _matrix(keys, attention_inputs),
        "self_attn.v_proj": _matrix(keys, attention_inputs),
        "self_attn.o_proj": _matrix(HIDDEN, HIDDEN),
        "post_attention_layernorm": _norm(),
        "mlp.gate_proj": _matrix(width, HIDDEN),
        "mlp.up_proj": _matrix(width, HIDDEN),
        "mlp.down_proj": _matrix(HIDDEN, width),
    }
    # It leaves the stream's first dimension alone.
    tensors["self_attn.o_proj"][0] = tensors["mlp.down_proj"][0] = 0
    return tensors


def _mtp_join() -> Tensors:
    join = _matrix(HIDDEN, 2 * HIDDEN)
    join[0, 0] = 1  # Passes on the embeddings' large dimension.
    return {"eh_proj": join, **{name: _norm() for name in ("enorm", "hnorm", "shared_head.norm")}}


def _write_eagle3(folder: Path) -> None:
    folder.mkdir()
    tensors = {
        **_named("midlayer.", _layer(2 * HIDDEN) | {"hidden_norm": _norm()}),
        "fc.weight": _matrix(HIDDEN, 3 * HIDDEN),
        "norm.weight": _norm(),
        "lm_head.weight": _matrix(DRAFT_VOCABULARY, HIDDEN),
        "d2t": torch.zeros(DRAFT_VOCABULARY, dtype=torch.int64),
    }
    save_file(tensors, folder / "model.safetensors")
    sizes = {
        key: value
        for key, value in CONFIG.to_dict().items()
        if key.endswith(("_size", "_heads", "head_dim", "rope_parameters"))
    }
    own = {"model_type": "llama", "num_hidden_layers": 1, "draft_vocab_size": DRAFT_VOCABULARY}
    (folder / "config.json").write_text(json.dumps(sizes | own))


def create(folder: Path) -> None:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(CONFIG, dtype=torch.bfloat16)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
    model.save_pretrained(folder, max_shard_size="4GB")
    make_tokenizer().save_pretrained(folder)


def create_with_drafters(folder: Path) -> None:
    """Copies of one layer, an MTP layer, and an EAGLE-3 drafter for the first 32,000 tokens.

    The target must keep to those tokens, or few drafts could ever be accepted. So one dimension of
    the residual stream is always large, and the head holds it against every other token.
    """
    torch.manual_seed(0)
    embeddings, head = _matrix(CONFIG.vocab_size, HIDDEN), _matrix(CONFIG.vocab_size, HIDDEN)
    embeddings.mul_(50)[:, 0] = 100
    head[DRAFT_VOCABULARY:, 0] = -1000
    layers = CONFIG.num_hidden_layers
    layer = _layer(HIDDEN) | {f"self_attn.{name}_norm": _norm(CONFIG.head_dim) for name in "qk"}
    shards = [
        {"model.embed_tokens.weight": embeddings},
        {"lm_head.weight": head, "model.norm.weight": _norm()},
        *(_named(f"model.layers.{i}.", layer) for i in range(layers)),
        _named(f"model.layers.{layers}.", layer | _mtp_join()),
    ]
    files = [f"model-{i}.safetensors" for i in range(len(shards))]
    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(save_file, shards, [folder / file for file in files]))
    places = {name: file for shard, file in zip(shards, files, strict=True) for name in shard}
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    make_tokenizer().save_pretrained(folder)
    _write_eagle3(folder / EAGLE3)
    config = CONFIG.to_dict() | {"num_nextn_predict_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
