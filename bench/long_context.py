"""Times three full-width layers of each sparse model, with random weights, up to 128k tokens."""

import subprocess
import tempfile
from pathlib import Path
from typing import Any

from harness import BIN
from models.full_size import CONFIGS
from models.support import merged, write_config

# Only the last layer has experts, which are most of the weights and do not depend on the context.
# The vocabulary does not either.
FEW_LAYERS = {"num_hidden_layers": 3, "vocab_size": 4096}
LATENT = FEW_LAYERS | {"first_k_dense_replace": 2}
ALL_SPARSE = {"sparse_attention_freq": [1, 1, 1], "sparse_disable_index_value": [1, 1, 1]}
MINIMAX = FEW_LAYERS | {"moe_layer_freq": [0, 0, 1], "sparse_attention_config": ALL_SPARSE}
RUNS: dict[str, tuple[dict[str, Any], str]] = {
    "deepseek_v32": (LATENT, "auto,fp8"),
    "glm_moe_dsa": (LATENT | {"index_topk_pattern": "FSS"}, "auto,fp8"),
    "minimax_m3_vl": ({"text_config": MINIMAX}, "auto,fp8,nvfp4"),
}


def run(name: str) -> None:
    patch, kv_dtypes = RUNS[name]
    with tempfile.TemporaryDirectory() as folder:
        write_config(Path(folder), merged(CONFIGS[name], patch))
        program = str(BIN.parent / "testbin" / "long_context_bench")
        flags = ["--model", folder, "--device", "cuda", "--kv-dtypes", kv_dtypes]
        subprocess.run([program, *flags], check=True)
