"""What the PyTorch drafters say the server must do."""

from typing import Any

import torch

from speculation.drafters import Drafter

# Far above float32's error, so that a recorded choice cannot turn on rounding.
MARGIN = 1e-3


class TooClose(Exception):
    """Two tokens are nearly tied for the best."""


def best(logits: torch.Tensor) -> int:
    top = logits.topk(2)
    if top.values[0] - top.values[1] < MARGIN:
        raise TooClose
    return int(top.indices[0])


def continuation(target: Any, prompt: list[int], count: int) -> list[int]:
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(best(target(torch.tensor([tokens])).logits[0, -1]))
    return tokens[len(prompt) :]


def draft(
    drafter: Drafter, tokens: list[int], depths: int, blank: int = 0
) -> tuple[list[int], list[list[float]]]:
    """The greedy drafts after `tokens`, whose last the target has not run, and their logits."""
    states = drafter.target(torch.tensor([tokens[:-1]]), output_hidden_states=True).hidden_states
    drafts: list[int] = []
    rows = []
    for depth in range(1, depths + 1):
        logits = drafter.logits(states, torch.tensor([tokens + drafts]), depth, blank)[-1][0, -1]
        drafts.append(int(drafter.vocabulary()[best(logits)]))
        rows.append([round(value, 5) for value in logits.tolist()])
    return drafts, rows


def counts(
    drafter: Drafter, prompt: list[int], output: list[int], width: int, withheld: bool = False
) -> dict[str, int]:
    """The drafts proposed and accepted for `output`, with a fixed budget of `width`.

    The prompt gives the first token. No step verifies a draft that the request has no room for.
    `withheld` leaves the prompt's draft KV as zeros.
    """
    proposed = accepted = 0
    done = 1
    while done < len(output):
        depths = min(width, len(output) - done - 1)
        drafts, _ = draft(drafter, prompt + output[:done], depths, withheld * (len(prompt) - 1))
        run = next((i for i, token in enumerate(drafts) if token != output[done + i]), depths)
        proposed += depths
        accepted += run
        done += run + 1
    return {"proposed": proposed, "accepted": accepted}
