"""The short form of the load suite and of the soak, with admission at the measured capacity."""

import pytest

from e2e.demo.test_load import target, test_the_load_suite, test_the_soak  # noqa: F401
from e2e.server import LIVE_STREAMS, running


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    command = ["voxcpm2-talker", "serve", "demo", "--engine", "embedded"]
    with running(command, tmp_path_factory.mktemp("load"), **{LIVE_STREAMS: "auto"}) as server:
        yield server
