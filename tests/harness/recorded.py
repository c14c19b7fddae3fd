"""Reads transformers' recorded answers, and holds ours to them."""

import json
from pathlib import Path
from typing import Any

import pytest

from harness.answers import Answer

TOLERANCE = 1e-3  # Of a logprob, in float32.


def read_cases(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def compare(answer: Answer, case: dict[str, Any], tolerance: float) -> int:
    """Returns how many tokens agree. A different one is allowed only at a near-tie."""
    assert len(answer.token_ids) == len(case["top_ids"])
    for step, (ids, logprobs) in enumerate(zip(case["top_ids"], case["top_logprobs"], strict=True)):
        token = answer.token_ids[step]
        assert token in ids, f"step {step}"
        assert answer.logprobs[step] == pytest.approx(logprobs[ids.index(token)], abs=tolerance)
        if token != ids[0]:
            assert logprobs[0] - logprobs[ids.index(token)] <= 2 * tolerance, f"step {step}"
            return step
        ours = sorted(answer.top_logprobs[step].values(), reverse=True)
        assert ours == pytest.approx(logprobs, abs=tolerance), f"step {step}"
    return len(answer.token_ids)
