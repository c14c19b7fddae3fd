import pytest

from harness import Cluster
from harness.kube import TOOLS, Kube


@pytest.fixture(scope="module")
def cluster():
    """One prefill and one decode worker serving tests/fixtures/qwen3.

    That model has one token for each byte, answers in short sentences of plain words, and
    answers "Say it:" with "猫 é雨🙂x".
    """
    with Cluster("--local-prefill-tokens", 0) as running:
        yield running


@pytest.fixture(scope="session")
def kube(tmp_path_factory):
    """A Kubernetes API server."""
    if not (TOOLS / "kube-apiserver").exists():
        pytest.skip("kube-apiserver is not installed: scripts/setup needs micromamba for it")
    with Kube(tmp_path_factory.mktemp("kube")) as running:
        yield running
