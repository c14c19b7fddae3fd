"""Baton's kernels with no server around them, at Qwen3-8B's shape."""

import re
import subprocess
from collections.abc import Iterable

from bench.shapes import Shape
from harness import BIN


def seconds(kind: str, shapes: Iterable[Shape], row_invariant: bool = True) -> dict[Shape, float]:
    """`kind` is "step", or "attention" for one layer's."""
    shapes = list(shapes)
    jobs = [f"{kind}:{s.seqs}:{s.keys - s.rows}:{s.rows}" for s in shapes]
    flags = [] if row_invariant else ["--any-order"]
    command = [str(BIN / "baton-kernel-bench"), *flags, *jobs]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    times = [float(text) / 1e6 for text in re.findall(r"([\d.]+) us", output)]
    return dict(zip(shapes, times, strict=True))
