"""Measures one real hand-off against the full layers plus one window.

Run `python -m window.transfer_size [TOKENS]` in tests/. The model has random weights, and the
layers, window and proportions of Gemma-4 26B-A4B, whose pages have the most padding.
"""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from harness import FIXTURES, Cluster
from harness.answers import ask, measure, random_prompt
from harness.checkpoints import Tensor, write_tensors
from window.shapes import PUBLISHED

NARROW = PUBLISHED["26B-A4B"]._replace(sliding_heads=1, full_heads=1, sliding_dim=16, full_dim=8)
FLAGS = ("--dtype", "float32", "--local-prefill-tokens", 0)


def write_model(folder: Path) -> Path:
    config = NARROW.config()
    hidden = config["hidden_size"]
    shapes = {"embed_tokens.weight": [config["vocab_size"], hidden], "norm.weight": [hidden]}
    for i in range(NARROW.layers):
        width = NARROW.kv_width(i)
        projections = "qkv" if NARROW.slides(i) else "qk"
        norms = ("input", "post_attention", "pre_feedforward", "post_feedforward")
        layer = {f"self_attn.{name}_proj": [width, hidden] for name in projections}
        layer |= {f"self_attn.{name}_norm": [width] for name in "qk"}
        layer |= {"self_attn.o_proj": [hidden, width]}
        layer |= {f"mlp.{name}_proj": [hidden, hidden] for name in ("gate", "up", "down")}
        layer |= {f"{name}_layernorm": [hidden] for name in norms}
        shapes |= {f"layers.{i}.{name}.weight": shape for name, shape in layer.items()}
        shapes[f"layers.{i}.layer_scalar"] = [1]

    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(FIXTURES / "gemma4_moe" / name, folder)
    rng = np.random.default_rng(0)
    tensors = {
        f"model.{name}": Tensor("F32", shape, rng.uniform(-1, 1, shape).astype("<f4").tobytes())
        for name, shape in shapes.items()
    }
    write_tensors(folder, tensors)
    return folder


def bytes_received(model: Path, tokens: int) -> int:
    sizes = ("--max-context", tokens + 1, "--kv-pages", tokens // 16 + 3000)
    with (
        Cluster(*FLAGS, *sizes, model=model, patience=600, quiet=True) as cluster,
        measure(cluster) as traffic,
    ):
        ask(cluster, random_prompt(tokens), max_tokens=1)
    assert traffic.decode["prompt_tokens_computed"] == 0
    return traffic.decode["kv_bytes_received"]


def main() -> None:
    tokens = int(sys.argv[1]) if len(sys.argv) > 1 else 32768
    with tempfile.TemporaryDirectory() as folder:
        received = bytes_received(write_model(Path(folder) / "narrow"), tokens)
    least = NARROW.least_bytes(tokens, element_bytes=4)
    print(f"{tokens} tokens: {received} bytes, {received / least - 1:.1%} over {least}")


if __name__ == "__main__":
    main()
