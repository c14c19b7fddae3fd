"""Writes the tiny mixture-of-experts checkpoints in tests/fixtures, with transformers' answers.

Run `python -m reference.make_sparse_fixtures [FOLDER ...]` in tests/, with torch and transformers
5.17. The test command needs neither: the results are committed.
"""

import json
import random
import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file

from reference import continuations, yardsticks
from reference.make_fixtures import make_tokenizer, save
from reference.mtp_layer import MtpLayer
from reference.sparse_models import BLOCKS, MODELS, make_model

PROMPT_LENGTHS = (1, 16, 45, 130, 201, 333, 700)
STEPS = 16
DRAFT_PROMPT_LENGTHS = (20, 150, 512)
DRAFT_STEPS = 64


def stored(name: str, weight: torch.Tensor) -> torch.Tensor:
    """As published: the routers' correction stays in float32."""
    return weight if "correction" in name else weight.bfloat16()


def round_as_stored(module: Any) -> None:
    for name, weight in module.state_dict().items():
        weight.copy_(stored(name, weight))


def use_published_keys(config: dict[str, Any]) -> None:
    text = config["text_config"]
    for key in list(text):
        if key.startswith("index_") or key.endswith("layer_types") or key == "rope_parameters":
            del text[key]
    text |= BLOCKS


def save_model(name: str, model: Any, mtp: MtpLayer | None) -> Path:
    folder = save(name, model, make_tokenizer())
    tensors = load_file(folder / "model.safetensors") | (mtp.tensors() if mtp else {})
    tensors = {key: stored(key, weight.clone()) for key, weight in tensors.items()}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text()) | {"dtype": "bfloat16"}
    if "text_config" in config:
        use_published_keys(config)
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")
    return folder


def draft_cases(folder: Path, mtp: MtpLayer, prompts: list[list[int]]) -> list[dict[str, Any]]:
    """drafts[i] is the MTP layer's guess at output[i + 1], made from the tokens before that."""
    cases = []
    for case in continuations.record(folder, prompts, DRAFT_STEPS):
        prompt, output = case["prompt_ids"], [ids[0] for ids in case["top_ids"]]
        logits, _ = mtp.logits(torch.tensor([prompt + output[:-1]]))
        drafts = logits[0, len(prompt) - 1 :].argmax(1).tolist()
        right = sum(draft == token for draft, token in zip(drafts, output[1:], strict=True))
        print(f"{right} of {len(drafts)} drafts are right; {len(set(output))} different tokens")
        cases.append({"prompt_ids": prompt, "output": output, "drafts": drafts})
    return cases


def make(name: str) -> None:
    torch.manual_seed(1)
    rng = random.Random(name)

    def prompts(lengths: tuple[int, ...]) -> list[list[int]]:
        return [[rng.randrange(256) for _ in range(length)] for length in lengths]

    model, mtp = make_model(*MODELS[name]), None
    round_as_stored(model)
    if getattr(model.config, "num_nextn_predict_layers", 0):
        mtp = MtpLayer(model)
        mtp.train()
        round_as_stored(mtp.layer)
    folder = save_model(name, model, mtp)

    cases = continuations.record(folder, prompts(PROMPT_LENGTHS), STEPS)
    continuations.save(cases, folder / "expected.jsonl")
    kv_dtypes = ["auto", "fp8"] + (["nvfp4"] if name == "minimax_m3_vl" else [])
    errors = yardsticks.measure(folder, cases, kv_dtypes)
    (folder / "errors.json").write_text(json.dumps(errors) + "\n")
    print(name, errors)
    if mtp:
        cases = draft_cases(folder, mtp, prompts(DRAFT_PROMPT_LENGTHS))
        continuations.save(cases, folder / "drafts.jsonl")


if __name__ == "__main__":
    for folder_name in sys.argv[1:] or MODELS:
        make(folder_name)
