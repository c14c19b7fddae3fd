"""Writes the tiny checkpoints in tests/fixtures, with transformers' answers for them.

Run `python -m reference.make_fixtures` in tests/, with torch and transformers 5.17. The test
command needs neither: the results are committed.
"""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from reference import continuations

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END_OF_TEXT, END_OF_TURN = 256, 258
VOCABULARY = 267  # Padded past the tokenizer's, as real models are, and odd.
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)
WORDS = "the a red slow river stone runs sleeps under near and every quiet fox lamp"
# The trained model answers the first with the second, whose characters span tokens.
CUE, SPLIT_TEXT = "Say it:", "猫 é雨🙂x"


def make_tokenizer() -> Any:
    """One token for each byte, whose id is the byte's value."""
    visible = [*range(33, 127), *range(161, 173), *range(174, 256)]
    hidden = [byte for byte in range(256) if byte not in visible]
    vocabulary = {chr(byte): byte for byte in visible}
    vocabulary |= {chr(256 + index): byte for index, byte in enumerate(hidden)}
    tokenizer = Tokenizer(models.BPE(vocabulary, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token="<|im_end|>", chat_template=TEMPLATE
    )


def make_model(model_type: str, **settings: Any) -> Any:
    """Random norms and biases too: their defaults would hide a tensor left out."""
    config = AutoConfig.for_model(
        model_type,
        vocab_size=VOCABULARY,
        num_hidden_layers=2,
        max_position_embeddings=4096,
        bos_token_id=None,
        eos_token_id=END_OF_TURN,
        **settings,
    )
    model = AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "norm" in name:
                weight.uniform_(0.5, 1.5)
            else:
                weight.normal_(0, 0.3 if weight.ndim == 1 else 1.2 / weight.shape[1] ** 0.5)
    return model


def sentence(rng: random.Random) -> str:
    return " ".join(rng.choices(WORDS.split(), k=rng.randint(3, 8))) + "."


def train(model: Any, tokenizer: Any, rng: random.Random, steps: int = 400) -> None:
    """Teaches it to answer in words and stop, and to answer CUE with SPLIT_TEXT."""

    def example() -> str:
        question, answer = (
            (CUE, SPLIT_TEXT) if rng.random() < 0.3 else (sentence(rng), sentence(rng))
        )
        if rng.random() < 0.5:
            turns = [
                {"role": "user", "content": question},
                {"role": "assistant", "content": answer},
            ]
            return str(tokenizer.apply_chat_template(turns, tokenize=False))
        if question == CUE:
            return CUE + SPLIT_TEXT + "<|endoftext|>"
        return " ".join(sentence(rng) for _ in range(4))

    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for _ in range(steps):
        rows = [tokenizer.encode("".join(example() for _ in range(12)))[:112] for _ in range(8)]
        batch = torch.tensor(rows, device=model.device)
        model(batch, labels=batch).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()


def use_old_rope_keys(folder: Path, type_key: str) -> None:
    path = folder / "config.json"
    config = json.loads(path.read_text())
    scaling = config.pop("rope_parameters")
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling[type_key] = scaling.pop("rope_type")
    config["rope_scaling"] = scaling
    config["torch_dtype"] = config.pop("dtype")
    path.write_text(json.dumps(config, indent=2) + "\n")


def save(name: str, model: Any, tokenizer: Any, **options: Any) -> Path:
    folder = FIXTURES / name
    shutil.rmtree(folder, ignore_errors=True)
    model.generation_config.eos_token_id = [END_OF_TURN, END_OF_TEXT]
    model.save_pretrained(folder, **options)
    tokenizer.save_pretrained(folder)
    return folder


def main() -> None:
    torch.manual_seed(1)
    rng = random.Random(1)
    tokenizer = make_tokenizer()

    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
    qwen3 = make_model(
        "qwen3",
        hidden_size=72,
        intermediate_size=104,
        num_attention_heads=4,
        num_key_value_heads=2,
        head_dim=64,
        rope_parameters={"rope_theta": 1e6, **yarn},
    )
    train(qwen3, tokenizer, rng)
    folders = [save("qwen3", qwen3.to(torch.bfloat16), tokenizer)]

    qwen2 = make_model(
        "qwen2",
        hidden_size=40,
        intermediate_size=56,
        num_attention_heads=3,
        num_key_value_heads=1,
        head_dim=128,
        tie_word_embeddings=True,
        rope_parameters={"rope_theta": 5e4, "rope_type": "linear", "factor": 2.5},
    )
    folders.append(save("qwen2", qwen2.to(torch.float16), tokenizer))
    use_old_rope_keys(folders[-1], "type")

    llama = make_model(
        "llama",
        hidden_size=54,
        intermediate_size=37,
        num_attention_heads=3,
        num_key_value_heads=3,
        attention_bias=True,
        mlp_bias=True,
        rms_norm_eps=1e-5,
        rope_parameters={
            "rope_theta": 500.0,
            "rope_type": "llama3",
            "factor": 8.0,
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 128,
        },
    )
    folders.append(save("llama", llama, tokenizer, max_shard_size="100KB"))
    use_old_rope_keys(folders[-1], "rope_type")

    prompts = [[rng.randrange(256) for _ in range(length)] for length in (1, 7, 16, 45, 130, 700)]
    for folder in folders:
        cases = continuations.record(folder, prompts, 12)
        continuations.add_bfloat16_error(folder, cases)
        continuations.save(cases, folder / "expected.jsonl")


if __name__ == "__main__":
    main()
