import pytest

from faults.conftest import relay  # noqa: F401
from scale.site import Site


@pytest.fixture
def site(kube, tmp_path):
    """A namespace with the shipped manifests."""
    with Site(kube, tmp_path) as installed:
        yield installed
