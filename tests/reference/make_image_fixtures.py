"""Writes the tiny checkpoints in tests/fixtures/images, with transformers' answers.

Run `python -m reference.make_image_fixtures [FOLDER ...]` in tests/, with torch, torchvision and
transformers 5.17. The test command needs none of them: the results are committed.
"""

import json
import shutil
import statistics
import sys
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch.nn import functional

from images.pictures import picture
from reference import continuations, image_models
from reference.cases import error_of
from reference.image_drafters import LatentEagle3, Mtp
from reference.make_fixtures import END_OF_TURN, FIXTURES
from reference.make_gemma_fixtures import round_weights
from speculation.train import minimise

Json = dict[str, Any]

STEPS = 16
DRAFT_STEPS = 64
QUESTION = "Look closely at this picture, and "
# The parts of a user's message. A single letter names a picture.
MESSAGES = {
    "text": [QUESTION + "say what is not there, in a good many words."],
    "A": [QUESTION, "A", "say what you see there."],
    "B": [QUESTION, "B", "say what you see there."],
    "two": ["Of these, ", "C", " and ", "D", ", which is it?"],
}


def load(folder: Path, dtype: Any) -> Any:
    model = continuations.load(folder, dtype).requires_grad_(False)
    if "minimax" in model.config.model_type:
        image_models.encode_images_apart(model)
    return model


def inputs_of(processor: Any, case: Json, **options: Any) -> Any:
    pictures = [picture(name) for name in case["pictures"]]
    return processor(
        text=[case["prompt"]],
        images=[pictures] if pictures else None,
        padding=False,
        return_tensors="pt",
        **options,
    )


def run(model: Any, inputs: Any, output: list[int], **options: Any) -> Any:
    """On the prompt, followed by `output`."""
    more = torch.tensor([output], dtype=torch.long)
    arguments = {key: inputs[key] for key in inputs if key.startswith(("pixel", "image_"))}
    if "mm_token_type_ids" in inputs and model.config.model_type == "gemma4":
        arguments["mm_token_type_ids"] = torch.cat([inputs["mm_token_type_ids"], 0 * more], 1)
    if "pixel_values" in arguments and model.config.model_type != "gemma4":
        arguments["pixel_values"] = arguments["pixel_values"].to(model.dtype)
    ids = torch.cat([inputs["input_ids"], more], 1)
    return model(input_ids=ids, use_cache=False, **arguments, **options)


def record(model: Any, processor: Any, name: str, steps: int = STEPS) -> Json:
    parts = MESSAGES[name]
    content = [{"type": "text", "text": part} if part[1:] else {"type": "image"} for part in parts]
    prompt = processor.tokenizer.apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
    )
    pictures = [part for part in parts if not part[1:]]
    case: Json = {"name": name, "parts": parts, "pictures": pictures, "prompt": prompt}
    inputs = inputs_of(processor, case)
    case |= {"prompt_ids": inputs["input_ids"][0].tolist(), "top_ids": [], "top_logprobs": []}
    for _ in range(steps):
        logits = run(model, inputs, output_of(case)).logits[0, -1]
        # transformers would take these for more images.
        assert logits.argmax().item() not in range(image_models.IMAGE, image_models.AUDIO + 1)
        best = logits.log_softmax(-1).topk(continuations.TOP)
        case["top_ids"].append(best.indices.tolist())
        case["top_logprobs"].append([round(value, 6) for value in best.values.tolist()])
    return case


def output_of(case: Json) -> list[int]:
    return [ids[0] for ids in case["top_ids"]]


def errors_of(model: Any, processor: Any, cases: list[Json], **options: Any) -> list[float]:
    """Of the best token's logprob, at each step of the cases' own continuations."""
    errors = []
    for case in cases:
        logits = run(model, inputs_of(processor, case, **options), output_of(case)[:-1]).logits
        best = logits[0, -STEPS:].float().log_softmax(-1).max(1)
        pairs = zip(best.indices.tolist(), best.values.tolist(), strict=True)
        errors += [error_of(case, step, *pair) for step, pair in enumerate(pairs)]
    return errors


def record_drafts(model: Any, processor: Any, drafter: Any, case: Json) -> Json:
    """drafts[i] is the drafter's guess at output[i + 1]. It learns this text in part."""
    output, first = output_of(case), len(case["prompt_ids"]) - 1
    states = run(model, inputs_of(processor, case), output[:-1], output_hidden_states=True)[
        "hidden_states"
    ]

    def logits(embedded: Any) -> Any:
        return drafter.logits(embedded, states)[0, first:]

    minimise(
        lambda: functional.cross_entropy(logits(states[0]), torch.tensor(output[1:])),
        [weight for name, weight in drafter.layer.named_parameters() if "experts" not in name],
        steps=10,
    )
    round_weights(drafter.layer.requires_grad_(False))
    ids = torch.tensor([case["prompt_ids"] + output[:-1]])
    blind = model.get_input_embeddings()(ids.masked_fill(ids == image_models.IMAGE, 0))
    return {
        "output": output,
        "drafts": logits(states[0]).argmax(1).tolist(),
        "drafts_without_image_rows": logits(blind).argmax(1).tolist(),
    }


def save_tensors(tensors: dict[str, Any], folder: Path) -> None:
    stored = {name: weight.bfloat16().contiguous().clone() for name, weight in tensors.items()}
    save_file(stored, folder / "model.safetensors", {"format": "pt"})


def add_drafters(folder: Path, model: Any, processor: Any) -> None:
    case = record(model, processor, "A", DRAFT_STEPS)
    mtp, eagle3 = Mtp(model), LatentEagle3(model)
    drafts = [
        {"drafter": name} | record_drafts(model, processor, drafter, case)
        for name, drafter in (("mtp", mtp), ("eagle3", eagle3))
    ]
    continuations.save(drafts, folder / "drafts.jsonl")
    save_tensors(load_file(folder / "model.safetensors") | mtp.tensors(), folder)
    own = folder.with_name(folder.name + "_eagle3")
    own.mkdir(exist_ok=True)
    save_tensors(eagle3.layer.state_dict(), own)
    (own / "config.json").write_text(json.dumps(eagle3.config(), indent=2, sort_keys=True) + "\n")


def make(name: str) -> None:
    torch.manual_seed(1)
    model_type, settings, processing = image_models.MODELS[name]
    processor = image_models.make_processor(model_type, processing)
    model = image_models.make_model(model_type, settings)
    model.generation_config.eos_token_id = END_OF_TURN
    model.lm_head.weight[image_models.IMAGE : image_models.AUDIO + 1] = 0
    folder = FIXTURES / "images" / name
    shutil.rmtree(folder, ignore_errors=True)
    model.to(torch.bfloat16).save_pretrained(folder)
    processor.save_pretrained(folder)

    model = load(folder, torch.float32)
    cases = [record(model, processor, message) for message in MESSAGES]
    continuations.save(cases, folder / "expected.jsonl")
    errors = {
        "bfloat16": statistics.mean(errors_of(load(folder, torch.bfloat16), processor, cases)),
        "resized_otherwise": max(
            errors_of(model, processor, cases, resample=Image.Resampling.BILINEAR)
        ),
    }
    errors = {key: round(value, 5) for key, value in errors.items()}
    (folder / "errors.json").write_text(json.dumps(errors) + "\n")
    print(name, errors)
    if name == "kimi":
        add_drafters(folder, model, processor)
    if name == "minimax":
        image_models.rotate_on_three_axes(model)
        continuations.save([record(model, processor, "two")], folder / "three_axes.jsonl")


if __name__ == "__main__":
    for folder_name in sys.argv[1:] or image_models.MODELS:
        make(folder_name)
