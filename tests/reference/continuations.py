"""Greedy continuations from transformers, in the form that the tests compare with."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForImageTextToText

TOP = 5
# "Within BF16 error": at most this multiple of transformers' own, as rms_errors measures both.
ERROR_RATIO = 1.25


def model_class(config: Any) -> Any:
    return AutoModelForImageTextToText if "vision_config" in config else AutoModelForCausalLM


def load(model_dir: str | Path, dtype: Any, **options: Any) -> Any:
    config = AutoConfig.from_pretrained(model_dir)
    if config.get_text_config().hidden_size % 8:
        options["experts_implementation"] = "eager"  # The grouped product needs aligned rows.
    return model_class(config).from_pretrained(model_dir, dtype=dtype, **options)


def record(model_dir: str | Path, prompts: list[list[int]], steps: int) -> list[dict[str, Any]]:
    """Continues each prompt in float32, past any end-of-sequence token."""
    model = load(model_dir, torch.float32)
    cases = []
    for prompt in prompts:
        top_ids, top_logprobs = [], []
        inputs, cache = torch.tensor([prompt]), None
        for _ in range(steps):
            with torch.no_grad():
                output = model(inputs, past_key_values=cache, use_cache=True)
            best = output.logits[0, -1].log_softmax(-1).topk(TOP)
            top_ids.append(best.indices.tolist())
            top_logprobs.append([round(value, 6) for value in best.values.tolist()])
            inputs, cache = best.indices[None, :1], output.past_key_values
        cases.append({"prompt_ids": prompt, "top_ids": top_ids, "top_logprobs": top_logprobs})
    return cases


def add_bfloat16_error(model_dir: str | Path, cases: list[dict[str, Any]]) -> None:
    """Notes how far transformers itself strays from each case when it computes in bfloat16."""
    model = load(model_dir, torch.bfloat16)
    for case in cases:
        output = [ids[0] for ids in case["top_ids"]]
        rounded = logprobs_along(model, case["prompt_ids"], output)
        errors = rounded.gather(1, torch.tensor(case["top_ids"])) - torch.tensor(
            case["top_logprobs"]
        )
        case["bfloat16_error"] = round(errors.abs().max().item(), 6)


def logprobs_along(model: Any, prompt: list[int], output: list[int]) -> Any:
    """The model's distribution before each token of `output`, as [tokens, vocabulary]."""
    inputs = torch.tensor([prompt + output[:-1]], device=model.device)
    with torch.no_grad():
        logits = model(inputs, logits_to_keep=len(output)).logits
    return logits[0].float().log_softmax(-1).cpu()


def rms_errors(
    model_dir: str | Path, answers: list[tuple[list[int], list[int], list[float]]], device: str
) -> tuple[float, float]:
    """Measures (prompt, output, logprobs) triples against transformers in float32.

    Returns their root-mean-square error, and that of transformers in bfloat16 on the same tokens.
    """

    def chosen(dtype: Any) -> Any:
        model = load(model_dir, dtype, device_map=device)
        rows = [
            logprobs_along(model, prompt, output)[range(len(output)), output]
            for prompt, output, _ in answers
        ]
        return torch.cat(rows)

    exact, rounded = chosen(torch.float32), chosen(torch.bfloat16)
    given = torch.tensor([value for *_, logprobs in answers for value in logprobs])
    ours, theirs = ((values - exact).square().mean().sqrt().item() for values in (given, rounded))
    return ours, theirs


def save(cases: list[dict[str, Any]], path: Path) -> None:
    lines = (json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
