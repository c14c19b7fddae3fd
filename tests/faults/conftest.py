import pytest

from e2e.conftest import combined, slow, slow_combined  # noqa: F401
from faults.relay import Relay


@pytest.fixture
def relay():
    with Relay() as running:
        yield running
