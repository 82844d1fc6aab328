import logging
import os

import pytest
from hypothesis import settings

from fedrnc.processes import QUIET

os.environ.update(QUIET)  # before anything imports Flower

settings.register_profile(
    "quick", max_examples=40, derandomize=True, deadline=None, database=None
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The folder, result and grid of one undisturbed run of `fedrnc`."""
    from tests.grid import DirectGrid, run

    out, grid = tmp_path_factory.mktemp("unbroken") / "run", DirectGrid.simulating()
    return out, run(out, grid=grid), grid


@pytest.fixture
def said(caplog):
    """The server's lines so far, as one text."""
    logger = logging.getLogger("flwr")
    logger.addHandler(caplog.handler)
    yield lambda: caplog.text
    logger.removeHandler(caplog.handler)
