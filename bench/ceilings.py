"""What the card and transformers can do, for Baton's figures to stand beside."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM


def seconds(work: Callable[[], object], repeats: int, warm_ups: int = 2) -> float:
    """The median time that `work` takes on the GPU."""
    times = []
    for _ in range(warm_ups + repeats):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[warm_ups:])


def bandwidth() -> float:
    """Bytes a second: the better of a plain read and a copy, counting both of its directions."""
    source = torch.rand(2**31, device="cuda")
    target = torch.empty_like(source)
    read = source.nbytes / seconds(source.sum, 9)
    copy = 2 * source.nbytes / seconds(lambda: target.copy_(source), 9)
    return float(max(read, copy))


def flops() -> float:
    """Of cuBLAS on a large product of random BF16, for as long as a prefill takes."""
    size, count = 8192, 64
    a, b = torch.randn(2, size, size, dtype=torch.bfloat16, device="cuda")
    out = torch.empty_like(a)
    return (
        2 * size**3 * count / seconds(lambda: [torch.mm(a, b.T, out=out) for _ in range(count)], 3)
    )


class Transformers:
    def __init__(self, folder: Path) -> None:
        self.model = AutoModelForCausalLM.from_pretrained(
            folder, dtype=torch.bfloat16, device_map="cuda"
        )

    def prefill_seconds(self, prompt: list[int]) -> float:
        """One forward pass that fills a cache and gives the last position's logits."""
        inputs = torch.tensor([prompt], device="cuda")
        with torch.no_grad():
            return seconds(lambda: self.model(inputs, use_cache=True, logits_to_keep=1), 7)

    def decode_rate(self, prompt: list[int], tokens: int, compiled: bool) -> float:
        """Tokens a second after the first. With a static cache, generate() compiles the step."""
        inputs = torch.tensor([prompt], device="cuda")
        options = {"cache_implementation": "static"} if compiled else {}

        def generate(count: int) -> None:
            self.model.generate(inputs, max_new_tokens=count, do_sample=False, **options)

        whole = seconds(lambda: generate(tokens), 3 if compiled else 1, warm_ups=int(compiled))
        return (tokens - 1) / (whole - seconds(lambda: generate(1), 3, warm_ups=1))
