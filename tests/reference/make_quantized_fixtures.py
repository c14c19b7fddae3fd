"""Writes tests/fixtures/quantized.jsonl: transformers' answers from dequantised weights.

Run `python -m reference.make_quantized_fixtures` in tests/, with torch and transformers 5.17.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from harness import FIXTURES
from quantized.cases import CASES, PROMPTS, RECORDED, STEPS
from quantized.layouts import LAYOUTS, quantize
from reference import continuations
from reference.yardsticks import through_fp8

# The layouts whose products take FP8 inputs on a GPU. Other FP8 ones are widened at load.
FP8_PRODUCTS = ("block_fp8", "block_fp8_exponents", "channel_fp8", "tensor_fp8")


class Fp8Inputs(TorchFunctionMode):  # type: ignore[misc]
    """Rounds each 128 inputs of the products with these weights, or with slices of them."""

    def __init__(self, weights: list[Tensor]) -> None:
        super().__init__()
        self.storages = {weight.untyped_storage().data_ptr() for weight in weights}
        self.unused = set(self.storages)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear:
            x, weight, *bias = args
            if (storage := weight.untyped_storage().data_ptr()) in self.storages:
                self.unused.discard(storage)
                rounded = torch.cat([through_fp8(part) for part in x.float().split(128, -1)], -1)
                bias = [part.float() for part in bias if part is not None]
                return func(rounded.nan_to_num(), weight.float(), *bias).to(x.dtype)
        return func(*args, **(kwargs or {}))


def scores(model: Any, sequences: list[list[int]]) -> list[Tensor]:
    """The logprob of each token but the first."""
    return [
        continuations.logprobs_along(model, ids[:1], ids[1:])[range(len(ids) - 1), ids[1:]]
        for ids in sequences
    ]


def record(folder: Path, layout: str, fixture: str) -> dict[str, Any]:
    _, dequantized = quantize(folder, fixture, LAYOUTS[layout])
    outputs = [
        [ids[0] for ids in case["top_ids"]]
        for case in continuations.record(dequantized, PROMPTS, STEPS)
    ]
    sequences = [prompt + output for prompt, output in zip(PROMPTS, outputs, strict=True)]
    exact = scores(continuations.load(dequantized, torch.float32), sequences)

    model = continuations.load(dequantized, torch.bfloat16, experts_implementation="eager")
    original = continuations.load(FIXTURES / fixture, torch.bfloat16).state_dict()
    # Attention absorbs kv_b_proj, which is therefore widened.
    quantized = [
        weight
        for name, weight in model.named_parameters()
        if layout in FP8_PRODUCTS and "kv_b_proj" not in name and not weight.equal(original[name])
    ]
    with Fp8Inputs(quantized) as mode:
        rounded = scores(model, sequences)
    assert not mode.unused
    error = (torch.cat(rounded) - torch.cat(exact)).abs().mean().item()
    print(f"{layout} {fixture}: mean error {error:.4f}")
    return {
        "case": [layout, fixture],
        "gpu_error": round(error, 5),
        "outputs": outputs,
        "logprobs": [[round(value, 6) for value in row.tolist()] for row in exact],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        records = [record(Path(scratch, *case), *case) for case in CASES]
    continuations.save(records, RECORDED)
