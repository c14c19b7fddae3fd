"""Greedy continuations from transformers, in the form that the tests compare with."""

import json
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

TOP = 5


def record(model_dir: str | Path, prompts: list[list[int]], steps: int) -> list[dict[str, Any]]:
    """Continues each prompt in float32, past any end-of-sequence token."""
    model = AutoModelForCausalLM.from_pretrained(model_dir, dtype=torch.float32)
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


def save(cases: list[dict[str, Any]], path: Path) -> None:
    lines = (json.dumps(case, ensure_ascii=False, separators=(",", ":")) for case in cases)
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
