from contextlib import ExitStack

import pytest

from harness import Cluster
from speculation.support import COMBINED, DRAFTERS, SPLIT, TARGET, speculating


@pytest.fixture(scope="package")
def plain():
    """The reference: a combined worker that does not speculate."""
    with Cluster(*COMBINED, "--kv-pages", 400, model=TARGET) as running:
        yield running


@pytest.fixture(scope="package")
def servers():
    """Starts each drafter's split or combined server once, with three drafts a step."""
    started = {}
    with ExitStack() as stack:

        def server(drafter, roles=SPLIT):
            if (drafter, roles) not in started:
                cluster = speculating(DRAFTERS[drafter], *roles)
                started[drafter, roles] = stack.enter_context(cluster)
            return started[drafter, roles]

        yield server
