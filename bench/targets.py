"""Measures everything that the speed targets name: Baton, its peers and the card."""

import gc
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from bench import bare, ceilings, checkpoint, served
from bench.libraries import Libraries, Timed
from bench.progress import note
from bench.served import Basics, Logged, Served
from bench.shapes import ALONE, FULL, LONG, LONG_PREFILL, MIDDLING, PREFILL, Shape
from harness.answers import random_prompt

STEPS = (ALONE, LONG, MIDDLING, FULL, PREFILL)


@dataclass
class Figures:
    card: str
    bandwidth: float
    flops: float
    errors: tuple[str, str]  # Of the large model and the small.
    # These two are combined, then split.
    large: tuple[Served, Served]
    small: tuple[Basics, Basics]
    logged: Logged
    steps: dict[Shape, float]
    any_order_steps: dict[Shape, float]
    attention: dict[Shape, float]
    libraries: dict[Shape, Timed]
    small_libraries: Timed
    compiled: bool
    transformers_rate: float
    transformers_prefill: float


def release_gpu_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


def _time_libraries(config: Any, shapes: tuple[Shape, ...]) -> dict[Shape, Timed]:
    libraries = Libraries(config)
    times = {}
    for shape in shapes:
        times[shape] = libraries.time(shape)
        release_gpu_memory()
    return times


def measure(folder: Path, small_folder: Path, compiled: bool) -> Figures:
    """Exits at the first wrong answer."""
    note("serving Qwen3-8B's shape, combined and then split")
    large = served.serve(folder, split=False), served.serve(folder, split=True)
    logged = served.serve_with_debug_lines(folder)
    note("serving Qwen3-0.6B's shape")
    small = served.serve_alone(small_folder, False), served.serve_alone(small_folder, True)
    note("checking the answers")
    errors = served.check(folder, *large), served.check(small_folder, *small)
    release_gpu_memory()

    note("timing the kernels alone")
    steps = bare.seconds("step", STEPS)
    any_order_steps = bare.seconds("step", STEPS, row_invariant=False)
    attention = bare.seconds("attention", (*STEPS, LONG_PREFILL))
    note("timing the card and the libraries")
    bandwidth, flops = ceilings.bandwidth(), ceilings.flops()
    libraries = _time_libraries(checkpoint.CONFIG, (*STEPS, LONG_PREFILL))
    small_libraries = _time_libraries(checkpoint.SMALL_CONFIG, (ALONE,))[ALONE]
    note("timing transformers")
    peer = ceilings.Transformers(folder)
    prefill = peer.prefill_seconds(random_prompt(PREFILL.rows))
    rate = peer.decode_rate(random_prompt(served.SHORT_PROMPT), served.OUTPUT, compiled)
    return Figures(
        card=torch.cuda.get_device_name(),
        bandwidth=bandwidth,
        flops=flops,
        errors=errors,
        large=large,
        small=small,
        logged=logged,
        steps=steps,
        any_order_steps=any_order_steps,
        attention=attention,
        libraries=libraries,
        small_libraries=small_libraries,
        compiled=compiled,
        transformers_rate=rate,
        transformers_prefill=prefill,
    )
