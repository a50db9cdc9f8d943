import pickle
from contextlib import nullcontext

import pytest

from tests.oracle import far_from_rounding, loop_of
from voxcpm2_talker import Engine


@pytest.fixture(scope="package")
def solo(tiny):
    """Returns a function that speaks a request alone.

    Timing picks a server's batches, so rounding must not matter.
    """
    engine = Engine(tiny, device="cpu")
    generations = {}

    def speak(request, among_others=True):
        if (key := pickle.dumps((request, among_others))) not in generations:
            with far_from_rounding(loop_of(engine).talker.model) if among_others else nullcontext():
                generations[key] = engine.speak(**request).audio
        return generations[key]

    return speak
