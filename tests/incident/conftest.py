import pytest

from harness.checkpoints import copy_model
from incident.support import CONTEXT, ROOMY, Operator, PatientFleet


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return copy_model(tmp_path_factory.mktemp("incident") / "m", max_position_embeddings=CONTEXT)


@pytest.fixture(scope="module")
def fleet(model):
    """One prefill worker, which gets every prompt, and one decode worker with two seats."""
    decode = (*ROOMY, "--max-running", 2, "--local-prefill-tokens", 0)
    with PatientFleet(ROOMY, decode, model=model) as running:
        yield running


@pytest.fixture
def operator(fleet):
    fleet.wait_linked()
    fleet.wait_clean(60)
    return Operator(fleet.grpc_address)
