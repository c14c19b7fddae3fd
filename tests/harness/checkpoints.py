"""Makes altered copies of the tiny checkpoints, without PyTorch."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple

from harness.environment import FIXTURES


class Tensor(NamedTuple):
    dtype: str
    shape: list[int]
    data: bytes


def copy_model(folder: Path, source: Path = FIXTURES / "qwen3", /, **config: Any) -> Path:
    """Copies a fixture to `folder`, with these keys of config.json replaced."""
    shutil.copytree(source, folder)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return folder


def read_tensors(folder: Path) -> dict[str, Tensor]:
    raw = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    header = json.loads(raw[8:start])
    header.pop("__metadata__", None)
    return {
        name: Tensor(entry["dtype"], entry["shape"], raw[start:][slice(*entry["data_offsets"])])
        for name, entry in header.items()
    }


def write_tensors(folder: Path, tensors: dict[str, Tensor]) -> None:
    header, offset = {}, 0
    for name, (dtype, shape, data) in tensors.items():
        header[name] = {
            "dtype": dtype,
            "shape": shape,
            "data_offsets": [offset, offset + len(data)],
        }
        offset += len(data)
    text = json.dumps(header).encode()
    parts = [len(text).to_bytes(8, "little"), text, *(tensor.data for tensor in tensors.values())]
    (folder / "model.safetensors").write_bytes(b"".join(parts))


def slow_model(folder: Path, layers: int = 24) -> Path:
    """The fixture with its layers repeated, so that a request can be caught in each phase."""
    copy_model(folder, num_hidden_layers=layers, layer_types=None)
    tensors = read_tensors(folder)
    for name in [name for name in tensors if name.startswith("model.layers.1.")]:
        for layer in range(2, layers):
            tensors[name.replace(".1.", f".{layer}.")] = tensors[name]
    write_tensors(folder, tensors)
    return folder
