"""Fixtures whose heads and experts four ranks can share.

The committed fixtures have awkward sizes on purpose. These copies have more heads, experts or
width, and compute the same function, so transformers' recorded answers hold for them too.
"""

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from harness import FIXTURES
from harness.checkpoints import Tensor, read_tensors, write_tensors

Json = dict[str, Any]
Array = npt.NDArray[Any]
Arrays = dict[str, Array]

RANKS = 4
BITS = {"BF16": np.uint16, "F32": np.uint32}
# By kind of attention: the fixture, and the folder of a drafter for it or a value for --draft.
MODELS = {
    "grouped": ("qwen3", "ngram"),
    "grouped-trained": ("drafts/target", "drafts/eagle3"),
    "latent": ("deepseek_v3", "mtp"),
    "latent-sparse": ("deepseek_v32", "mtp"),
    "block-sparse": ("minimax_m3_vl", "ngram"),
}


def _copies(output: Array, sources: list[int], size: int) -> Array:
    """Columns for units copied from `sources`. A unit's copies each keep other rows of its own,
    so they add up to it, and none can stand in for another."""
    parts = []
    for unit, source in enumerate(sources):
        part = output[:, source * size : (source + 1) * size].copy()
        turn = np.arange(len(part)) % sources.count(source)
        part[turn != sources[:unit].count(source)] = 0
        parts.append(part)
    return np.concatenate(parts, axis=1)


def _repeat(arrays: Arrays, inputs: str, output: str, count: int, wanted: int) -> None:
    """Makes `wanted` units of the `count` that tensors named `inputs` feed to `output`."""
    sources = [unit * count // wanted for unit in range(wanted)]
    for name, array in arrays.items():
        if re.search(inputs, name):
            units = array.reshape(count, -1, *array.shape[1:])
            arrays[name] = np.concatenate(list(units[sources]))
        elif re.search(output, name):
            arrays[name] = _copies(array, sources, array.shape[1] // count)


def _more_heads(config: Json, arrays: Arrays) -> None:
    heads = config["num_attention_heads"]
    if heads == RANKS:
        return
    latent = "kv_lora_rank" in config
    assert latent or config["num_key_value_heads"] == 1
    _repeat(arrays, r"self_attn\.(q_proj|q_b_proj|kv_b_proj)\.", r"o_proj\.weight", heads, RANKS)
    config["num_attention_heads"] = RANKS
    if latent:
        config["num_key_value_heads"] = RANKS


def _wider_shared_experts(config: Json, arrays: Arrays) -> None:
    """On a GPU each rank's share is a multiple of 8."""
    key = "n_shared_experts" if "n_shared_experts" in config else "shared_intermediate_size"
    if key in config:
        _repeat(arrays, r"shared_experts\.(gate|up)_proj", r"shared_experts\.down_proj", 1, RANKS)
        config[key] *= RANKS


def _more_experts(config: Json, arrays: Arrays) -> None:
    """MiniMax's five become eight. Each rank gets a real one; the new ones are never chosen."""
    if "num_local_experts" not in config:
        return
    sources, new = [0, 1, 0, 2, 3, 0, 0, 4], [2, 5, 6]
    config["num_local_experts"] = len(sources)
    old = dict(arrays)
    for name, array in old.items():
        if name.endswith("block_sparse_moe.gate.weight"):
            arrays[name] = array[sources]
        elif "correction" in name:
            arrays[name] = array[sources]
            arrays[name][new] = np.float32(-100).view(np.uint32)
        elif ".experts.0." in name:
            for expert, source in enumerate(sources):
                was, now = (name.replace(".experts.0.", f".experts.{e}.") for e in (source, expert))
                arrays[now] = old[was]


def divisible(name: str, parent: Path) -> Path:
    """A copy of the fixture `name`, with its recorded answers, in a new folder of `parent`."""
    folder = parent / Path(name).name
    shutil.copytree(FIXTURES / name, folder)
    config = json.loads((folder / "config.json").read_text())
    arrays = {
        key: np.frombuffer(tensor.data, BITS[tensor.dtype]).reshape(tensor.shape)
        for key, tensor in read_tensors(folder).items()
        if tensor.dtype in BITS
    }
    changes: list[Callable[[Json, Arrays], None]] = [
        _more_heads,
        _wider_shared_experts,
        _more_experts,
    ]
    for change in changes:
        change(config.get("text_config", config), arrays)
    names = {np.dtype(bits): dtype for dtype, bits in BITS.items()}
    changed = {k: Tensor(names[a.dtype], list(a.shape), a.tobytes()) for k, a in arrays.items()}
    write_tensors(folder, read_tensors(folder) | changed)
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def with_drafter(kind: str, parent: Path) -> tuple[Path, str]:
    """The folder of one of MODELS, and its value for --draft."""
    name, draft = MODELS[kind]
    return divisible(name, parent), str(divisible(draft, parent)) if "/" in draft else draft
