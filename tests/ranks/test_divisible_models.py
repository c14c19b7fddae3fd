"""On one rank, the widened fixtures still give transformers' answers for the originals."""

import pytest

from e2e.test_reference import TOLERANCE, check, on_cpu, read_cases
from ranks.models import divisible

pytestmark = on_cpu


@pytest.mark.parametrize("name", ["deepseek_v32", "minimax_m3_vl"])
def test_one_rank_matches_transformers(tmp_path, name):
    folder = divisible(name, tmp_path)
    assert check(folder, "float32", read_cases(folder / "expected.jsonl"), TOLERANCE) > 0.9
