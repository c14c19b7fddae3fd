"""Quantises the tiny fixtures into the layouts in which checkpoints are published."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness import FIXTURES
from harness.checkpoints import Tensor, copy_model, read_tensors, write_tensors

Array = NDArray[Any]
Json = dict[str, Any]
# A matrix's tensors, by what follows its name, and the values that they stand for.
Encoded = tuple[dict[str, Tensor], Array]

# The magnitudes of each format, by code.
E4M3 = np.array(
    [c / 512 if c < 8 else (8 + c % 8) * 2.0 ** (c // 8 - 10) for c in range(127)], np.float32
)
E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6], np.float32)

EXPERTS = r"\.experts\."
LINEAR = r"model\.layers\..*(_proj|_with_mqa|\.wq_b|\.wk|\.w[123])(\.weight)?$"
NEVER = r"eh_proj|weights_proj|vision|per_layer"


def floats(tensor: Tensor) -> Array:
    assert tensor.dtype == "BF16"
    bits = np.frombuffer(tensor.data, np.uint16).astype(np.uint32) << 16
    return bits.view(np.float32).reshape(tensor.shape)


def stored(dtype: str, values: Array) -> Tensor:
    return Tensor(dtype, list(values.shape), values.tobytes())


def f32(values: Any) -> Tensor:
    return stored("F32", np.asarray(values, np.float32))


def bf16(values: Array) -> Tensor:
    return stored("BF16", (values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16))


def nearest(values: Array, magnitudes: Array, sign: int) -> tuple[Array, Array]:
    """Codes and their values. Ties go to the even code."""
    middles = (magnitudes[1:] + magnitudes[:-1]) / 2
    down, up = (np.searchsorted(middles, np.abs(values), side) for side in ("left", "right"))
    codes = np.where(down % 2 == 0, down, up)
    return (codes + sign * (values < 0)).astype(np.uint8), np.copysign(magnitudes[codes], values)


def largest(values: Array, rows: int, cols: int) -> Array:
    """Of each block in the last two dimensions. 0 stands for a whole one."""
    result = np.abs(values)
    for axis, size in ((-2, rows), (-1, cols)):
        starts = np.arange(0, values.shape[axis], size or values.shape[axis])
        result = np.maximum.reduceat(result, starts, axis)
    return np.asarray(np.maximum(result, np.float32(1e-12)))


def spread(scales: Array, like: Array, rows: int, cols: int) -> Array:
    height, width = like.shape[-2:]
    return scales.repeat(rows or height, -2).repeat(cols or width, -1)[..., :height, :width]


def in_pairs(codes: Array) -> Array:
    return np.asarray(codes[..., 0::2] | codes[..., 1::2] << 4, np.uint8)


def fp8(values: Array, scales: Array, rows: int, cols: int) -> tuple[Tensor, Array]:
    each = spread(scales, values, rows, cols)
    codes, rounded = nearest(values / each, E4M3, 128)
    return stored("F8_E4M3", codes), rounded * each


def block_fp8(values: Array, size: int = 128) -> Encoded:
    scales = largest(values, size, size) / np.float32(448)
    codes, result = fp8(values, scales, size, size)
    return {"": codes, "_scale_inv": f32(scales)}, result


def block_fp8_with_exponents(values: Array) -> Encoded:
    exponents = np.ceil(np.log2(largest(values, 128, 128) / 448))
    codes, result = fp8(values, np.exp2(exponents), 128, 128)
    return {"": codes, "_scale_inv": stored("F8_E8M0", (exponents + 127).astype(np.uint8))}, result


def mxfp8(values: Array) -> Encoded:
    exponents = np.ceil(np.log2(largest(values, 1, 32) / 448))
    codes, result = fp8(values, np.exp2(exponents), 1, 32)
    return {"": codes, "_scale_inv": stored("U8", (exponents + 127).astype(np.uint8))}, result


def channel_fp8(values: Array) -> Encoded:
    scales = bf16(largest(values, 1, 0) / 448)
    codes, result = fp8(values, floats(scales), 1, 0)
    return {"": codes, "_scale": scales}, result


def tensor_fp8(values: Array) -> Encoded:
    scales = largest(values, 0, 0) / np.float32(448)
    codes, result = fp8(values, scales, 0, 0)
    return {"": codes, "_scale": f32(scales.item())}, result


def int4(values: Array) -> Encoded:
    scales = bf16(largest(values, 1, 32) / 7.5)
    each = spread(floats(scales), values, 1, 32)
    integers = np.clip(np.round(values / each), -8, 7)
    nibbles = (integers + 8).astype(np.uint32).reshape(len(values), -1, 8)
    words = (nibbles << np.arange(0, 32, 4, dtype=np.uint32)).sum(-1, dtype=np.uint32)
    shape = stored("I32", np.array(values.shape, np.int32))
    return {"_packed": stored("I32", words), "_scale": scales, "_shape": shape}, integers * each


def modelopt_nvfp4(values: Array) -> Encoded:
    whole = np.abs(values).max() / np.float32(6 * 448)
    scale_codes, scales = nearest(largest(values, 1, 16) / 6 / whole, E4M3, 128)
    each = spread(scales * whole, values, 1, 16)
    codes, rounded = nearest(values / each, E2M1, 8)
    tensors = {
        "": stored("U8", in_pairs(codes)),
        "_scale": stored("F8_E4M3", scale_codes),
        "_scale_2": f32(whole),
    }
    return tensors, rounded * each


def compressed_nvfp4(values: Array) -> Encoded:
    tensors, result = modelopt_nvfp4(values)
    divisor = f32(1 / np.frombuffer(tensors["_scale_2"].data, np.float32))
    return {"_packed": tensors[""], "_scale": tensors["_scale"], "_global_scale": divisor}, result


def mxfp4(values: Array, codes_name: str = "") -> Encoded:
    exponents = np.floor(np.log2(largest(values, 1, 32))) - 2
    each = spread(np.exp2(exponents), values, 1, 32)
    codes, rounded = nearest(values / each, E2M1, 8)
    scales = stored("U8", (exponents + 127).astype(np.uint8))
    if codes_name != "_blocks":
        return {codes_name: stored("U8", in_pairs(codes)), "_scale": scales}, rounded * each
    padded = np.pad(codes, [(0, 0), (0, 0), (0, -codes.shape[-1] % 32)])
    blocks = in_pairs(padded).reshape(*scales.shape, 16)
    return {"_blocks": stored("U8", blocks), "_scales": scales}, rounded * each


@dataclass
class Layout:
    encode: Callable[[Array], Encoded]
    config: Json
    modules: str = LINEAR  # Those of the linear ones that are quantised.
    calibration: tuple[str, ...] = ()  # Scales for activations, beside each matrix.
    in_own_file: bool = False


def compressed_tensors(weights: Json, *ignore: str) -> Json:
    group = {"targets": ["Linear"], "weights": {"symmetric": True, "actorder": None} | weights}
    return {
        "quant_method": "compressed-tensors",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", *ignore],
    }


def fp8_config(size: int = 128, **more: Any) -> Json:
    return {"quant_method": "fp8", "fmt": "e4m3", "weight_block_size": [size, size], **more}


def modelopt(algorithm: str, *excluded: str) -> Json:
    settings = {"quant_algo": algorithm, "exclude_modules": ["lm_head", *excluded]}
    return {"producer": {"name": "modelopt"}, "quantization": settings}


ALL_BUT_EXPERTS = ("re:.*self_attn.*", "re:.*shared_experts.*", r"re:.*mlp\.(gate|up|down)_proj")
INT4 = {"type": "int", "num_bits": 4, "strategy": "group", "group_size": 32}
FP4 = {"type": "float", "num_bits": 4}
QUARK_MXFP4 = {"weight": {"dtype": "fp4", "group_size": 32, "scale_format": "e8m0"}}

LAYOUTS = {
    "block_fp8": Layout(block_fp8, fp8_config()),
    "block_fp8_exponents": Layout(
        block_fp8_with_exponents,
        fp8_config(scale_fmt="ue8m0", modules_to_not_convert=["k_proj"]),
        r"^(?!.*\.k_proj)",
    ),
    "small_blocks": Layout(lambda values: block_fp8(values, 16), fp8_config(16)),
    "mxfp8": Layout(mxfp8, {"quant_method": "mxfp8", "weight_block_size": [1, 32]}),
    "channel_fp8": Layout(
        channel_fp8, compressed_tensors({"type": "float", "num_bits": 8, "strategy": "channel"})
    ),
    "tensor_fp8": Layout(
        tensor_fp8, modelopt("FP8"), calibration=("input_scale", "k_scale"), in_own_file=True
    ),
    "int4": Layout(int4, compressed_tensors(INT4, *ALL_BUT_EXPERTS), EXPERTS),
    "modelopt_nvfp4": Layout(
        modelopt_nvfp4,
        modelopt("NVFP4", "*self_attn*"),
        r"^(?!.*self_attn)",
        calibration=("input_scale",),
        in_own_file=True,
    ),
    "compressed_nvfp4": Layout(
        compressed_nvfp4,
        compressed_tensors(FP4 | {"strategy": "tensor_group", "group_size": 16}),
        calibration=("input_global_scale",),
    ),
    "quark_mxfp4": Layout(mxfp4, {"quant_method": "quark", "global_quant_config": QUARK_MXFP4}),
    "compressed_mxfp4": Layout(
        lambda values: mxfp4(values, "_packed"),
        compressed_tensors(FP4 | {"strategy": "group", "group_size": 32}, *ALL_BUT_EXPERTS),
        EXPERTS,
    ),
    "fused_mxfp4": Layout(
        lambda values: mxfp4(values, "_blocks"), {"quant_method": "mxfp4"}, EXPERTS
    ),
}


def declare(folder: Path, layout: Layout) -> Path:
    if layout.in_own_file:
        (folder / "hf_quant_config.json").write_text(json.dumps(layout.config))
    else:
        path = folder / "config.json"
        config = json.loads(path.read_text()) | {"quantization_config": layout.config}
        path.write_text(json.dumps(config))
    return folder


def quantize(folder: Path, fixture: str, layout: Layout) -> tuple[Path, Path]:
    """A quantised checkpoint, and one that has the same values in float32."""
    encoded, plain = read_tensors(FIXTURES / fixture), read_tensors(FIXTURES / fixture)
    names = [
        name
        for name in plain
        if re.search(LINEAR, name)
        and re.search(layout.modules, name)
        and not re.search(NEVER, name)
    ]
    assert names
    for name in names:
        tensors, values = layout.encode(floats(encoded.pop(name)))
        encoded |= {name + suffix: tensor for suffix, tensor in tensors.items()}
        encoded |= {name.removesuffix("weight") + key: f32([0.1]) for key in layout.calibration}
        plain[name] = f32(values)
    folders = folder / "quantized", folder / "dequantized"
    for copy, tensors in zip(folders, (encoded, plain), strict=True):
        write_tensors(copy_model(copy, FIXTURES / fixture), tensors)
    return declare(folders[0], layout), folders[1]
