import pytest

from faults.conftest import relay  # noqa: F401
from harness import Cluster
from window.shapes import FIXTURE_SHAPES


@pytest.fixture(scope="package", params=FIXTURE_SHAPES, ids=lambda shape: shape.model.name)
def shape(request):
    return request.param


@pytest.fixture(scope="package")
def combined(shape):
    """The reference: it computes a prompt in one step, and so retires nothing meanwhile."""
    flags = ("--prefill", 0, "--kv-pages", 1000, "--chunk-tokens", 2048)
    with Cluster(*flags, model=shape.model) as running:
        yield running
