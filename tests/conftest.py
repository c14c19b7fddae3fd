import pytest

from harness import Cluster


@pytest.fixture(scope="module")
def cluster():
    """One prefill and one decode worker serving tests/fixtures/qwen3.

    That model has one token for each byte, answers in short sentences of plain words, and
    answers "Say it:" with "猫 é雨🙂x".
    """
    with Cluster("--local-prefill-tokens", 0) as running:
        yield running
