"""Checkpoints of Qwen3's shapes with random weights: speed does not depend on their values."""

import json
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import Qwen3Config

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
SMALL_CONFIG = Qwen3Config(
    vocab_size=151936,
    hidden_size=1024,
    intermediate_size=3072,
    num_hidden_layers=28,
    num_attention_heads=16,
    num_key_value_heads=8,
    head_dim=128,
    max_position_embeddings=40960,
    rope_parameters={"rope_type": "default", "rope_theta": 1e6},
    tie_word_embeddings=True,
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


def _layer(config: Qwen3Config, attention_inputs: int) -> Tensors:
    hidden, width = config.hidden_size, config.intermediate_size
    queries = config.num_attention_heads * config.head_dim
    keys = config.num_key_value_heads * config.head_dim
    tensors = {
        "input_layernorm": _norm(hidden),
        "self_attn.q_proj": _matrix(queries, attention_inputs),
        "self_attn.k_proj": _matrix(keys, attention_inputs),
        "self_attn.v_proj": _matrix(keys, attention_inputs),
        "self_attn.o_proj": _matrix(hidden, queries),
        "post_attention_layernorm": _norm(hidden),
        "mlp.gate_proj": _matrix(width, hidden),
        "mlp.up_proj": _matrix(width, hidden),
        "mlp.down_proj": _matrix(hidden, width),
    }
    # It leaves the stream's first dimension alone.
    tensors["self_attn.o_proj"][0] = tensors["mlp.down_proj"][0] = 0
    return tensors


def _target_layer(config: Qwen3Config) -> Tensors:
    norms = {f"self_attn.{name}_norm": _norm(config.head_dim) for name in "qk"}
    return _layer(config, config.hidden_size) | norms


def _write(folder: Path, shards: Iterable[Tensors], config: dict[str, object]) -> None:
    """The config comes last: it marks a whole checkpoint."""
    folder.mkdir(parents=True, exist_ok=True)
    places: dict[str, str] = {}
    with ThreadPoolExecutor(8) as pool:
        saves = []
        for number, shard in enumerate(shards):
            file = f"model-{number}.safetensors"
            places |= dict.fromkeys(shard, file)
            saves.append(pool.submit(save_file, shard, folder / file, {"format": "pt"}))
        for save in saves:
            save.result()
    index = {"metadata": {}, "weight_map": places}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    make_tokenizer().save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps(config))


def _mtp_join() -> Tensors:
    join = _matrix(HIDDEN, 2 * HIDDEN)
    join[0, 0] = 1  # Passes on the embeddings' large dimension.
    return {"eh_proj": join, **{name: _norm() for name in ("enorm", "hnorm", "shared_head.norm")}}


def _write_eagle3(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        **_named("midlayer.", _layer(CONFIG, 2 * HIDDEN) | {"hidden_norm": _norm()}),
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


def create(folder: Path, config: Qwen3Config = CONFIG) -> None:
    def shards() -> Iterator[Tensors]:
        table = (config.vocab_size, config.hidden_size)
        yield _named("model.", {"embed_tokens": _matrix(*table), "norm": _norm(config.hidden_size)})
        if not config.tie_word_embeddings:
            yield {"lm_head.weight": _matrix(*table)}
        for i in range(config.num_hidden_layers):
            yield _named(f"model.layers.{i}.", _target_layer(config))

    torch.manual_seed(0)
    _write(folder, shards(), config.to_dict() | {"dtype": "bfloat16"})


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
    layer = _target_layer(CONFIG)
    shards = [
        {"model.embed_tokens.weight": embeddings},
        {"lm_head.weight": head, "model.norm.weight": _norm()},
        *(_named(f"model.layers.{i}.", layer) for i in range(layers)),
        _named(f"model.layers.{layers}.", layer | _mtp_join()),
    ]
    _write_eagle3(folder / EAGLE3)
    _write(folder, shards, CONFIG.to_dict() | {"num_nextn_predict_layers": 1})
