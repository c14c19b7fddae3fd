"""Writes the tiny Gemma-4 checkpoints in tests/fixtures, with transformers' answers.

Run `python -m reference.make_gemma_fixtures` in tests/, with torch and transformers 5.17. The test
command needs neither: the results are committed.
"""

import json
import random
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, Gemma4AssistantForCausalLM

from reference import continuations, gemma_assistant, yardsticks
from reference.gemma_assistant import FULL, SLIDING
from reference.make_fixtures import END_OF_TURN, FIXTURES, make_tokenizer, save

Json = dict[str, Any]

VOCABULARY = 272
PROMPT_LENGTHS = (1, 16, 45, 130, 333, 700)
STEPS = 48  # More than a window.
DRAFT_PROMPT_LENGTHS = (9, 100, 320)
DRAFT_STEPS = 64

COMMON: Json = {
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 4096,
    "bos_token_id": None,
    "eos_token_id": END_OF_TURN,
    "pad_token_id": 264,
    "rms_norm_eps": 1e-3,
    "head_dim": 64,
    "global_head_dim": 128,
    "hidden_size_per_layer_input": 0,
    "vocab_size_per_layer_input": 0,
}
DENSE_HEADS: Json = {"num_attention_heads": 2, "num_key_value_heads": 1, "sliding_window": 24}
MOE_HEADS: Json = {
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "attention_k_eq_v": True,
    "num_global_key_value_heads": 1,
    "sliding_window": 40,
    "rope_parameters": {
        SLIDING: {"rope_type": "default", "rope_theta": 500.0},
        FULL: {
            "rope_type": "proportional",
            "rope_theta": 3e4,
            "partial_rotary_factor": 0.375,
            "factor": 2.0,
        },
    },
}
# Like E2B.
DENSE: Json = DENSE_HEADS | {
    "hidden_size": 40,
    "intermediate_size": 24,
    "num_hidden_layers": 6,
    "layer_types": [SLIDING, SLIDING, FULL, SLIDING, SLIDING, FULL],
    "num_kv_shared_layers": 2,
    "use_double_wide_mlp": True,
    "hidden_size_per_layer_input": 8,
    "vocab_size_per_layer_input": VOCABULARY,
    "final_logit_softcapping": 5.0,
}
# Like 26B-A4B.
MOE: Json = MOE_HEADS | {
    "hidden_size": 40,
    "intermediate_size": 24,
    "num_hidden_layers": 4,
    "layer_types": [SLIDING, FULL, SLIDING, FULL],
    "use_bidirectional_attention": "vision",
    "enable_moe_block": True,
    "num_experts": 5,
    "top_k_experts": 2,
    "moe_intermediate_size": 8,
}
ASSISTANT: Json = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "layer_types": [SLIDING, FULL],
}
CLUSTERS: Json = {
    "use_ordered_embeddings": True,
    "num_centroids": 17,
    "centroid_intermediate_top_k": 4,
}


def randomise(model: Any) -> Any:
    """Norms and scalars too, and all exact in bfloat16."""
    for name, weight in model.state_dict().items():
        if "token_ordering" in name:
            weight.copy_(torch.randperm(len(weight)))
        elif weight.ndim > 1:
            weight.normal_(0, 1.2 / weight.shape[-1] ** 0.5)
        else:
            weight.uniform_(0.5, 1.5)
        if "q_norm" in name:
            weight *= 2 / len(weight) ** 0.5  # Gemma's scores have no other scale.
    return round_weights(model)


def round_weights(model: Any) -> Any:
    for weight in model.state_dict().values():
        if weight.is_floating_point():
            weight.copy_(weight.bfloat16())
    return model


def make_model(text: Json, wrapped: bool) -> Any:
    config = (
        AutoConfig.for_model("gemma4", text_config=COMMON | text)
        if wrapped
        else AutoConfig.for_model("gemma4_text", **(COMMON | text))
    )
    return randomise(continuations.model_class(config).from_config(config)).eval()


def make_assistant(text: Json, target_width: int, head: Json) -> Any:
    config = AutoConfig.for_model(
        "gemma4_assistant", text_config=COMMON | text, backbone_hidden_size=target_width, **head
    )
    assistant = randomise(Gemma4AssistantForCausalLM(config)).eval()
    for layer in assistant.model.layers:
        layer.self_attn.q_norm.weight.data *= 4  # So that single keys change its drafts.
        layer.post_attention_layernorm.weight.data *= 2
    return assistant


def use_published_keys(folder: Path) -> None:
    config = json.loads((folder / "config.json").read_text())
    text = config["text_config"]
    (full,) = {layer["head_dim"] for layer in text.pop("per_layer_config").values()}
    text |= {"global_head_dim": full, "num_global_key_value_heads": None}
    (folder / "config.json").write_text(json.dumps(config, indent=2, sort_keys=True) + "\n")


def save_assistant(folder: Path, assistant: Any, prompts: list[list[int]]) -> Path:
    target = continuations.load(folder, torch.float32)
    outputs = [
        [ids[0] for ids in case["top_ids"]]
        for case in continuations.record(folder, prompts, DRAFT_STEPS)
    ]
    texts = [gemma_assistant.trace(target, a + b) for a, b in zip(prompts, outputs, strict=True)]
    gemma_assistant.train(assistant, target, texts, DRAFT_STEPS - gemma_assistant.DEPTH)
    round_weights(assistant)

    cases = []
    for prompt, output, text in zip(prompts, outputs, texts, strict=True):
        counts = {
            name: gemma_assistant.accepted_by_depth(assistant, target, text, len(prompt), **error)
            for name, error in [
                ("accepted", {}),
                ("with_a_narrower_window", {"narrower": 1}),
                ("from_an_earlier_position", {"earlier": 1}),
            ]
        }
        print(counts, len(set(output)), "different tokens")
        cases.append({"prompt_ids": prompt, "output": output} | counts)
    own = FIXTURES / f"{folder.name}_assistant"
    assistant.to(torch.bfloat16).save_pretrained(own)
    continuations.save(cases, own / "drafts.jsonl")
    return own


def make(name: str, text: Json, heads: Json, published: bool) -> None:
    torch.manual_seed(1)
    rng = random.Random(name)

    def prompts(lengths: tuple[int, ...]) -> list[list[int]]:
        return [[rng.randrange(256) for _ in range(length)] for length in lengths]

    folder = save(name, make_model(text, published).to(torch.bfloat16), make_tokenizer())
    if published:
        use_published_keys(folder)
    cases = continuations.record(folder, prompts(PROMPT_LENGTHS), STEPS)
    continuations.save(cases, folder / "expected.jsonl")
    errors = yardsticks.measure(folder, cases, ["auto", "fp8"])
    del errors["without_selection"]
    (folder / "errors.json").write_text(json.dumps(errors) + "\n")
    print(name, errors)

    assistant = make_assistant(
        heads | ASSISTANT, text["hidden_size"], CLUSTERS if published else {}
    )
    own = save_assistant(folder, assistant, prompts(DRAFT_PROMPT_LENGTHS))
    if published:
        use_published_keys(own)


if __name__ == "__main__":
    make("gemma4_dense", DENSE, DENSE_HEADS, published=True)
    make("gemma4_moe", MOE, MOE_HEADS, published=False)
