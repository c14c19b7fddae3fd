"""The fixtures that reference/make_sparse_fixtures.py writes, and altered copies of them."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any

from harness import BIN, FIXTURES

Json = dict[str, Any]

MODELS = ["qwen3_moe", "deepseek_v3", "deepseek_v32", "glm_moe_dsa", "minimax_m3_vl"]
CPU_MODELS = ["deepseek_v3_odd", "minimax_m3_text"]
MTP_MODELS = ["deepseek_v3", "deepseek_v32", "glm_moe_dsa"]
# Small enough that the tests evict pages, and so reuse dirty ones.
POOL = ("--kv-pages", 80, "--max-running", 32, "--threads", 1)
SPLIT = (*POOL, "--local-prefill-tokens", 0)
COMBINED = (*POOL, "--prefill", 0)


def merged(config: Json, patch: Json) -> Json:
    """Objects are merged key by key, and None removes a key."""
    result = dict(config)
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif isinstance(value, dict):
            result[key] = merged(result.get(key) or {}, value)
        else:
            result[key] = value
    return result


def config_of(name: str) -> Json:
    config: Json = json.loads((FIXTURES / name / "config.json").read_text())
    return config


def write_config(folder: Path, config: Json) -> Path:
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def patched(folder: Path, name: str, patch: Json) -> Path:
    shutil.copytree(FIXTURES / name, folder)
    return write_config(folder, merged(config_of(name), patch))


def sparse_settings(**settings: Any) -> Json:
    """A patch for MiniMax-M3's config, in its published spelling."""
    return {"text_config": {"sparse_attention_config": settings}}


def eagle3_config(hidden: int, vocabulary: int, heads: int, kv_heads: int, head_dim: int) -> Json:
    return {
        "architectures": ["LlamaForCausalLMEagle3"],
        "model_type": "llama",
        "vocab_size": vocabulary,
        "hidden_size": hidden,
        "intermediate_size": hidden,
        "num_hidden_layers": 1,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "max_position_embeddings": 4096,
    }


def baton(*arguments: object) -> subprocess.CompletedProcess[str]:
    command = [str(BIN / "baton"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)


def plan(model: Path, *flags: object) -> Json:
    """For a GPU, and so in bfloat16."""
    result = baton("plan", "--model", model, "--device", "cuda", "--json", *flags)
    assert result.returncode == 0, result.stderr
    report: Json = json.loads(result.stdout)
    return report


def regions(report: Json, kind: str, owner: str = "target") -> dict[int, int]:
    """Bytes per token, by layer."""
    return {
        region["layer"]: region["bytes_per_token"]
        for region in report["regions"]
        if (region["kind"], region["owner"]) == (kind, owner)
    }
