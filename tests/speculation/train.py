"""Trains the tiny target, then its drafters on what it predicts."""

import random
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from speculation import language
from speculation.drafters import Drafter

ROWS, LENGTH = 16, 72
DEPTHS = 3


def examples(tokenizer: Any, rng: random.Random) -> Tensor:
    """Mostly the language; the first two rows begin with the cue, plain and as a chat."""
    turns = [
        {"role": "user", "content": language.CUE},
        {"role": "assistant", "content": language.SPLIT_TEXT},
    ]
    starts = [
        tokenizer.encode(language.CUE + language.SPLIT_TEXT + "<|endoftext|>"),
        tokenizer.encode(tokenizer.apply_chat_template(turns, tokenize=False)),
    ]
    starts += [[]] * (ROWS - len(starts))
    rows = [start + language.text(LENGTH - len(start), rng.getrandbits(32)) for start in starts]
    return torch.tensor(rows)


def minimise(loss: Callable[[], Tensor], parameters: Iterable[Tensor], steps: int) -> None:
    weights = [weight.requires_grad_() for weight in parameters]
    optimizer = torch.optim.AdamW(weights, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-2, total_steps=steps)
    for step in range(1, steps + 1):
        (value := loss()).backward()
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            print(f"step {step} of {steps}: loss {value.item():.3f}", flush=True)
    for weight in weights:
        weight.requires_grad_(False)


def train_target(target: Any, tokenizer: Any, steps: int = 500) -> None:
    rng = random.Random(1)

    def loss() -> Tensor:
        tokens = examples(tokenizer, rng)
        return target(tokens, labels=tokens, use_cache=False).loss

    minimise(loss, target.parameters(), steps)


def train_drafters(drafters: list[Drafter], tokenizer: Any, steps: int = 300) -> None:
    rng = random.Random(2)

    def loss() -> Tensor:
        tokens = examples(tokenizer, rng)
        answer = drafters[0].target(tokens, output_hidden_states=True, use_cache=False)
        states = [state[:, :-DEPTHS] for state in answer.hidden_states]
        losses = []
        for drafter in drafters:
            wanted = answer.logits[..., drafter.vocabulary()].softmax(2)
            for depth, logits in enumerate(drafter.logits(states, tokens, DEPTHS)):
                ahead = wanted[:, depth + 1 : depth + 1 + logits.shape[1]]
                losses.append(functional.cross_entropy(logits.flatten(0, 1), ahead.flatten(0, 1)))
        return torch.stack(losses).mean()

    minimise(loss, [weight for drafter in drafters for weight in drafter.weights.values()], steps)
