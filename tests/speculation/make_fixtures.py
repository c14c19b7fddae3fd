"""Writes tests/fixtures/drafts: a tiny target with an MTP layer, EAGLE-3 heads, and their answers.

Run `python -m speculation.make_fixtures` in tests/, with torch and transformers 5.17. The test
command needs neither: the results are committed. The MTP layer and `eagle3` are trained. The other
heads have random weights, and stand for the other published layouts.
"""

import itertools
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

from reference.make_fixtures import END_OF_TEXT, END_OF_TURN, FIXTURES, VOCABULARY, make_tokenizer
from speculation import language, predictions
from speculation.drafters import Drafter, Eagle3, Mtp, Weights
from speculation.train import DEPTHS, train_drafters, train_target

Json = dict[str, Any]
FOLDER = FIXTURES / "drafts"
HIDDEN, LAYERS = 48, 6
TAPS_KEY = "eagle_aux_hidden_state_layer_ids"
LAYER: Json = {
    "hidden": HIDDEN,
    "heads": 2,
    "kv_heads": 1,
    "head_dim": 64,
    "intermediate": 56,
    "theta": 1e6,
    "eps": 1e-6,
}
WINDOW = {"layer_types": ["sliding_attention"], "use_sliding_window": True, "sliding_window": 2048}
SMALL_LAYER: Json = {"heads": 1, "kv_heads": 1, "intermediate": 24, "theta": 500.0}


def randomise(name: str, weight: torch.Tensor) -> torch.Tensor:
    """Norms and biases too: their defaults would hide a tensor left out."""
    if "norm" in name:
        return weight.uniform_(0.5, 1.5)
    return weight.normal_(0, 0.3 if weight.ndim == 1 else 0.7 / weight.shape[1] ** 0.5)


def round_to_bfloat16(weights: Weights) -> None:
    for weight in weights.values():
        weight.copy_(weight.bfloat16())


def layer_config(model_type: str, layer: Json) -> Json:
    return {
        "model_type": model_type,
        "vocab_size": VOCABULARY,
        "hidden_size": layer["hidden"],
        "intermediate_size": layer["intermediate"],
        "num_hidden_layers": 1,
        "num_attention_heads": layer["heads"],
        "num_key_value_heads": layer["kv_heads"],
        "head_dim": layer["head_dim"],
        "hidden_act": "silu",
        "attention_bias": layer.get("attention_bias", False),
        "max_position_embeddings": 4096,
        "rms_norm_eps": layer["eps"],
        "rope_theta": layer["theta"],
        "tie_word_embeddings": False,
    }


def make_target() -> Any:
    settings = layer_config("qwen3", LAYER) | {"num_hidden_layers": LAYERS}
    config = AutoConfig.for_model(
        **settings, num_nextn_predict_layers=1, bos_token_id=None, eos_token_id=END_OF_TURN
    )
    target = AutoModelForCausalLM.from_config(config)
    target.generation_config.eos_token_id = [END_OF_TURN, END_OF_TEXT]
    for name, weight in target.state_dict().items():
        randomise(name, weight)
    return target


def make_drafters(target: Any) -> dict[str, Drafter]:
    words = language.LETTERS + language.SYMBOLS[:-2] + language.SEPARATORS + language.SPLIT_TEXT
    reduced = tuple(sorted({*words.encode(), END_OF_TEXT, END_OF_TURN}))  # Less two symbols.
    drafters: dict[str, Drafter] = {
        "mtp": Mtp(target=target, prefix=f"model.layers.{LAYERS}.", qk_norm=True, **LAYER),
        "eagle3": Eagle3(
            target=target,
            prefix="midlayer.",
            taps=(2, LAYERS // 2, LAYERS - 3),
            tokens=reduced,
            **LAYER,
        ),
        "eagle3-speculators": Eagle3(
            target=target,
            prefix="layers.0.",
            hidden=32,
            head_dim=64,
            eps=1e-5,
            taps=(0, 2, 5),
            tokens=tuple(range(3, VOCABULARY, 7)),
            qk_norm=True,
            own_embedding=True,
            norm_before_residual=True,
            norm_before_fc=True,
            **SMALL_LAYER,
        ),
        "eagle3.1": Eagle3(
            target=target,
            prefix="midlayer.",
            hidden=HIDDEN,
            head_dim=128,
            eps=1e-3,
            taps=(1, 3, 4),
            attention_bias=True,
            fc_norm=True,
            norm_output=True,
            **SMALL_LAYER,
        ),
    }
    for drafter in drafters.values():
        for name, shape in drafter.shapes().items():
            drafter.weights[name] = randomise(name, torch.empty(shape))
    return drafters


def head_config(name: str, head: Eagle3) -> Json:
    layer = layer_config("qwen3" if head.qk_norm else "llama", vars(head))
    flat = {"architectures": ["LlamaForCausalLMEagle3"], **layer}
    size = {"draft_vocab_size": len(head.vocabulary())}
    return {
        "eagle3": flat | size,
        # norm_before_residual is on unless this layout says otherwise.
        "eagle3-speculators": {
            "architectures": ["Eagle3Speculator"],
            "speculators_model_type": "eagle3",
            "transformer_layer_config": layer | WINDOW,
            "target_hidden_size": HIDDEN,
            "norm_before_fc": True,
            TAPS_KEY: head.taps,
            **size,
        },
        # Here the ids name the layers whose outputs are read.
        "eagle3.1": {
            **flat,
            "model_type": "phi3",  # The class decides.
            "fc_norm": True,
            "norm_output": True,
            "eagle_config": {TAPS_KEY: [tap - 1 for tap in head.taps]},
        },
    }[name]


def save_weights(folder: Path, weights: Weights, **exact: torch.Tensor) -> None:
    tensors = {name: weight.bfloat16() for name, weight in weights.items()} | exact
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})


def save_target(mtp: Drafter, tokenizer: Any) -> None:
    folder = FOLDER / "target"
    mtp.target.config.architectures = [type(mtp.target).__name__]
    mtp.target.config.dtype = torch.bfloat16
    for part in (mtp.target.config, mtp.target.generation_config, tokenizer):
        part.save_pretrained(folder)
    save_weights(folder, mtp.target.state_dict() | mtp.weights)


def save_head(name: str, head: Eagle3) -> None:
    folder = FOLDER / name
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(head_config(name, head), indent=2) + "\n")
    ids = head.vocabulary()
    maps = {"d2t": ids - torch.arange(len(ids)), "t2d": torch.isin(torch.arange(VOCABULARY), ids)}
    save_weights(folder, head.weights, **(maps if head.tokens else {}))


def first_clear(case: Callable[[list[int]], Json], length: int) -> Json:
    """`case` of the first text of this length that meets no near tie."""
    for seed in itertools.count():
        try:
            return case(language.text(length, seed))
        except predictions.TooClose:
            continue
    raise AssertionError


def save_lines(name: str, cases: list[Json]) -> None:
    lines = [json.dumps(case, separators=(",", ":")) + "\n" for case in cases]
    (FOLDER / name).write_text("".join(lines))


def save_logits(drafters: dict[str, Drafter]) -> None:
    def cases(name: str) -> list[Json]:
        def case(tokens: list[int]) -> Json:
            drafts, logits = predictions.draft(drafters[name], tokens, DEPTHS)
            return {"draft": name, "tokens": tokens, "drafts": drafts, "logits": logits}

        return [first_clear(case, length) for length in (2, 16, 47)]

    save_lines("logits.jsonl", [case for name in drafters for case in cases(name)])


def save_counts(drafters: dict[str, Drafter]) -> None:
    def case(prompt: list[int]) -> Json:
        output = predictions.continuation(drafters["mtp"].target, prompt, 24)
        result: Json = {"prompt": prompt, "output": output}
        for name in ("mtp", "eagle3"):
            withheld = predictions.counts(drafters[name], prompt, output, DEPTHS, withheld=True)
            result[name] = predictions.counts(drafters[name], prompt, output, DEPTHS)
            result[name]["accepted_if_withheld"] = withheld["accepted"]
        return result

    save_lines("counts.jsonl", [first_clear(case, n) for n in (14, 16, 17, 31, 32, 33, 48, 49)])


def main() -> None:
    torch.manual_seed(1)
    tokenizer = make_tokenizer()
    target = make_target()
    train_target(target, tokenizer)
    round_to_bfloat16(target.state_dict())
    drafters = make_drafters(target)
    train_drafters([drafters["mtp"], drafters["eagle3"]], tokenizer)
    for name, drafter in drafters.items():
        round_to_bfloat16(drafter.weights)
        if isinstance(drafter, Eagle3):
            save_head(name, drafter)
        else:
            save_target(drafter, tokenizer)
    save_logits(drafters)
    save_counts(drafters)


if __name__ == "__main__":
    main()
