"""Compares an answer with a continuation that continuations.py recorded. Needs no PyTorch."""

from typing import Any


def error_of(case: dict[str, Any], step: int, token: int, logprob: float) -> float:
    """A token outside the recorded best few is held to the last of them."""
    ids, logprobs = case["top_ids"][step], case["top_logprobs"][step]
    return abs(logprob - float(logprobs[ids.index(token) if token in ids else -1]))
