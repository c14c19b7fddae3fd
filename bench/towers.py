"""Checks each full-size vision tower, with random weights, then times it beside transformers."""

import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy
import torch

from bench.ceilings import seconds
from harness import BIN
from images.pictures import noise
from models.support import merged
from reference import continuations, image_models

Json = dict[str, Any]


@dataclass
class Tower:
    """Only the tower and its projector are at full size; the language model is only as wide."""

    tiny: str  # Its name in image_models.MODELS.
    text_width: int
    vision: Json  # Over transformers' defaults.
    others: Json
    processing: Json
    sizes: list[tuple[int, int]]  # Which the processor leaves as they are.


GEMMA_SIZES = [(960, 672), (1920, 1344)]
GEMMA_LARGE = {
    "hidden_size": 1152,
    "intermediate_size": 4304,
    "num_hidden_layers": 27,
    "num_attention_heads": 16,
    "num_key_value_heads": 16,
    "head_dim": 72,
    "standardize": True,
}
TOWERS = {
    "Kimi K2.5": Tower(
        "kimi",
        7168,
        {},
        {"projection_hidden_size": 1152},
        {},
        [(448, 448), (896, 896), (1792, 1792)],
    ),
    "MiniMax-M3": Tower(
        "minimax",
        6144,
        {},
        {"projector_hidden_size": 6144},
        {"size": {"shortest_edge": 56**2, "longest_edge": 2016**2}},
        [(336, 336), (672, 672), (2016, 2016)],
    ),
    "Gemma-4 E4B": Tower(
        "gemma_dense",
        2560,
        {"use_clipped_linears": True},
        {},
        {"max_soft_tokens": 1120},
        GEMMA_SIZES,
    ),
    "Gemma-4 31B": Tower(
        "gemma_moe", 5376, GEMMA_LARGE, {}, {"max_soft_tokens": 1120}, GEMMA_SIZES
    ),
}


def run_baton(folder: Path, pictures: list[Any], device: str) -> list[tuple[Any, float]]:
    """Each picture's rows, and its milliseconds."""
    paths = [folder / f"pixels.{picture.width}x{picture.height}" for picture in pictures]
    for path, picture in zip(paths, pictures, strict=True):
        path.write_bytes(picture.tobytes())
    program = BIN.parent / "testbin" / "tower_bench"
    flags = ["--model", str(folder), "--device", device, "--images", ",".join(map(str, paths))]
    times = subprocess.check_output([program, "--dtype", "bfloat16", *flags], text=True).split()
    rows = [torch.from_numpy(numpy.fromfile(f"{path}.rows", "f")).to(device) for path in paths]
    return list(zip(rows, map(float, times), strict=True))


def inputs_of(processor: Any, picture: Any, device: str) -> list[Any]:
    """Gemma's budget is set to what the picture fills, so that transformers pads nothing."""
    processor = processor.image_processor
    options = {}
    if hasattr(processor, "max_soft_tokens"):
        side = processor.patch_size * processor.pooling_kernel_size
        options["max_soft_tokens"] = picture.width * picture.height // side**2
    inputs = processor([picture], return_tensors="pt", **options)
    geometry = inputs.get("image_grid_thw", inputs.get("image_position_ids"))
    return [inputs["pixel_values"].to(device), geometry.to(device)]


def encode(model: Any, pixels: Any, geometry: Any) -> Any:
    with torch.inference_mode():
        rows = model.model.get_image_features(pixels, geometry).pooler_output
    return rows[0] if isinstance(rows, tuple) else rows


def error_of(rows: Any, exact: Any) -> float:
    return float((rows.flatten().float() - exact.flatten()).norm() / exact.norm())


def measure(name: str, tower: Tower, device: str = "cuda") -> None:
    torch.manual_seed(1)
    model_type, settings, _ = image_models.MODELS[tower.tiny]
    settings = merged(settings, {"text_config": {"hidden_size": tower.text_width}})
    with torch.device(device):
        model = image_models.make_model(
            model_type, settings | tower.others | {"vision_config": tower.vision}
        )
    processor = image_models.make_processor(model_type, tower.processing)
    pictures = [noise(name, *size) for size in tower.sizes]
    inputs = [inputs_of(processor, picture, device) for picture in pictures]
    exact = [encode(model, *pair) for pair in inputs]
    with tempfile.TemporaryDirectory() as folder:
        model.to(torch.bfloat16).save_pretrained(folder)
        processor.save_pretrained(folder)
        ours = run_baton(Path(folder), pictures, device)
        model = continuations.load(folder, torch.bfloat16, attn_implementation="sdpa").to(device)

    for picture, (pixels, geometry), right, (rows, time) in zip(
        pictures, inputs, exact, ours, strict=True
    ):
        theirs = partial(encode, model, pixels.bfloat16(), geometry)
        error, their_error = error_of(rows, right), error_of(theirs(), right)
        errors = f"{error:.2%}, {their_error:.2%}"
        if not error <= continuations.ERROR_RATIO * their_error:
            sys.exit(f"WRONG: {name} at {picture.size} strays from float32 by {errors}")
        their_time = 1000 * seconds(theirs, 5, warm_ups=1)
        size = f"{picture.width} × {picture.height}"
        cells = [name, size, f"{len(right):,}", errors, f"{time:.1f} ms", f"{their_time:.1f} ms"]
        print(f"| {' | '.join(cells)} | {their_time / time:.2f} |", flush=True)


def run() -> None:
    torch.backends.cudnn.allow_tf32 = False
    print(f"{torch.cuda.get_device_name()}; random BF16 weights; PyTorch {torch.__version__}\n")
    print("| Tower | Pixels | Tokens | Error: Baton, transformers | Baton | transformers | Ratio |")
    print("|---" * 7 + "|")
    for name, tower in TOWERS.items():
        measure(name, tower)
