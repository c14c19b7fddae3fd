import pytest

from e2e.conftest import combined  # noqa: F401
from faults.conftest import relay  # noqa: F401
from harness.checkpoints import copy_model
from lifecycle.dns import own_zone


@pytest.fixture
def zone(tmp_path):
    with own_zone(tmp_path) as running:
        yield running


@pytest.fixture(scope="package")
def roomy(tmp_path_factory):
    """The usual model, with a context in which a request can outlast any test."""
    return copy_model(tmp_path_factory.mktemp("models") / "roomy", max_position_embeddings=200_000)
