import pickle
from contextlib import nullcontext

import pytest

from tests.oracle import far_from_rounding
from voxcpm2_talker import Engine


@pytest.fixture(scope="package")
def solo(tiny):
    """A request's audio alone. Timing picks a server's batches, so rounding must not matter."""
    engine = Engine(tiny, device="cpu")
    takes = {}

    def speak(request, among_others=True):
        if (key := pickle.dumps((request, among_others))) not in takes:
            with far_from_rounding(engine._loop._talker.model) if among_others else nullcontext():
                takes[key] = engine.speak(**request).audio
        return takes[key]

    return speak
