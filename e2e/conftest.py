from contextlib import nullcontext

import pytest

from tests.oracle import far_from_rounding
from voxcpm2_talker import Engine


@pytest.fixture(scope="package")
def solo(tiny):
    """A request's audio alone. Timing picks a server's batches, so rounding must not matter."""
    engine = Engine(tiny, device="cpu")

    def speak(request, among_others=True):
        with far_from_rounding(engine._loop._talker.model) if among_others else nullcontext():
            return engine.speak(**request).audio

    return speak
