import pytest
from api_support import CONTEXT, copy_model
from scripted_model import make_scripted_model

from harness import Cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """A prefill and a decode worker serving "tiny", with room for endless requests."""
    model = copy_model(tmp_path_factory.mktemp("api"))
    flags = ["--served-model-name", "tiny", "--local-prefill-tokens", 0, "--max-context", CONTEXT]
    with Cluster(*flags, "--page-size", 16, "--kv-pages", 13_000, model=model) as running:
        yield running


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """A prefill and a decode worker serving the model of scripted_model.py as "org/scripted"."""
    model = make_scripted_model(tmp_path_factory.mktemp("scripted") / "model")
    flags = ["--served-model-name", "org/scripted", "--local-prefill-tokens", 0]
    with Cluster(*flags, "--page-size", 16, "--kv-pages", 512, model=model) as running:
        yield running
