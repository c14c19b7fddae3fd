"""How far transformers itself strays from its float32 answers when it rounds or skips a step."""

import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from reference.cases import error_of
from reference.continuations import load, logprobs_along

E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def through_fp8(x: Tensor) -> Tensor:
    scale = x.abs().amax(-1, keepdim=True) / 448
    return (x / scale).to(torch.float8_e4m3fn).float() * scale


def through_nvfp4(x: Tensor) -> Tensor:
    groups = x.unflatten(-1, (-1, 16))
    scale = through_fp8(groups.abs().amax(-1) / E2M1[-1])[..., None]
    grid = torch.tensor(E2M1, device=x.device)
    nearest = grid[((groups / scale).abs()[..., None] - grid).abs().argmin(-1)]
    return (nearest * groups.sign() * scale).flatten(-2)


def round_outputs(module: Any, size: int, rounding: Callable[[Tensor], Tensor]) -> None:
    def hook(_module: Any, _inputs: Any, output: Tensor) -> Tensor:
        vectors = output.float().unflatten(-1, (-1, size))
        return rounding(vectors).flatten(-2).to(output.dtype)

    module.register_forward_hook(hook)


def quantise_cache(model: Any, kv_dtype: str) -> None:
    """Rounds what would be cached. Keys are rounded before RoPE, which errs by as much."""
    for layer in model.get_decoder().layers:
        attention = layer.self_attn
        indexer = getattr(attention, "indexer", None)
        if hasattr(attention, "kv_a_layernorm"):
            round_outputs(attention.kv_a_layernorm, attention.kv_lora_rank, through_fp8)
        elif hasattr(attention, "is_kv_shared_layer"):  # Gemma-4
            for norm in (
                [] if attention.is_kv_shared_layer else [attention.k_norm, attention.v_norm]
            ):
                round_outputs(norm, attention.head_dim, through_fp8)
        else:
            rounding = through_nvfp4 if kv_dtype == "nvfp4" and indexer else through_fp8
            round_outputs(attention.k_norm, attention.head_dim, rounding)
            round_outputs(attention.v_proj, attention.head_dim, rounding)
        if indexer:
            round_outputs(indexer.k_norm, indexer.head_dim, through_fp8)
        if indexer and hasattr(indexer, "wq_b"):
            round_outputs(indexer.wq_b, indexer.head_dim, through_fp8)


def select_everything(model: Any) -> None:
    for layer in model.get_decoder().layers:
        if indexer := getattr(layer.self_attn, "indexer", None):
            indexer.index_topk = indexer.topk_blocks = 1 << 20


def mean_error(model: Any, cases: list[dict[str, Any]]) -> float:
    """Of the best token's logprob, at each step of the cases' own continuations."""
    errors = []
    for case in cases:
        output = [ids[0] for ids in case["top_ids"]]
        best = logprobs_along(model, case["prompt_ids"], output).max(1)
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        errors += [error_of(case, step, *pair) for step, pair in enumerate(pairs)]
    return round(statistics.mean(errors), 5)


def measure(folder: Path, cases: list[dict[str, Any]], kv_dtypes: list[str]) -> dict[str, float]:
    """In bfloat16 with each --kv-dtype, and in float32 without selection."""
    errors = {}
    for kv_dtype in kv_dtypes:
        model = load(folder, torch.bfloat16)
        if kv_dtype != "auto":
            quantise_cache(model, kv_dtype)
        errors[kv_dtype] = mean_error(model, cases)
    model = load(folder, torch.float32)
    select_everything(model)
    return errors | {"without_selection": mean_error(model, cases)}
