import pytest

from harness import Cluster
from harness.checkpoints import slow_model


@pytest.fixture(scope="package")
def combined():
    """The reference: one worker that computes its own prompts."""
    with Cluster("--prefill", 0, "--kv-pages", 2000) as running:
        yield running


@pytest.fixture(scope="package")
def slow(tmp_path_factory):
    return slow_model(tmp_path_factory.mktemp("models") / "slow")


@pytest.fixture(scope="package")
def slow_combined(slow):
    with Cluster("--prefill", 0, "--kv-pages", 300, model=slow) as running:
        yield running
