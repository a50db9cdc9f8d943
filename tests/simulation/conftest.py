import secrets
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from tests.host import Host
from tests.oracle import HIGH, LOW, far_from_rounding
from tests.recorder import Recorder
from tests.simulation.machine import MAX_LIVE, Lifecycle
from voxcpm2_talker.audio.clips import read_clip
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.model.kv_cache import CacheShape

SHAPE = CacheShape(num_blocks=96, block_size=4, max_length=64)
MAX_ROUNDS = 6


@pytest.fixture(scope="package")
def talker(model):
    talker = Talker(model, SHAPE, MAX_LIVE)
    talker.capture(Recorder())
    return talker


@pytest.fixture(scope="package")
def examples(model, prompt):
    """Returns prompts with their solo audio.

    The two voices have equal length, so that only their content tells them apart.
    """
    low, high = ((read_clip(clip, 16_000)[:19_000], 16_000) for clip in (LOW, HIGH))
    quick = {"inference_timesteps": 2}
    prompts = [
        prompt("One", 7, 1, ref_audio=low, **quick),
        prompt("Two", 6, 2, ref_audio=high, **quick),
        prompt("Another text", 5, 3, ref_audio=low, cfg_value=1.2, **quick),
        prompt("Plain words", 8, 4, inference_timesteps=4, solver="ab2", cfg_interval=2),
        prompt("Plain words", 6, 5, **quick),
        prompt("On", 5, 6, ref_audio=low, ref_text="a ", mode="ref_continuation", **quick),
        prompt("On", 4, 7, ref_audio=high, ref_text="a ", **quick),
        prompt("Ten steps", 3, 8),
    ]
    # Without their hashes, so that a bug can be planted in the hashing.
    prompts = [replace(each, reference_hash="", continuation_hash="") for each in prompts]
    with far_from_rounding(model):
        return [(p, Host.eager(model).add(a=p).run().jobs["a"].chunks) for p in prompts]


@pytest.fixture
def simulate(talker, examples, pytestconfig):
    """Runs rounds of simulations until each of `paths` has been reached."""
    asked = pytestconfig.getoption("--simulations")
    chosen = settings(
        max_examples=asked or 30,
        stateful_step_count=40,
        phases=[Phase.generate],  # a failing run is printed as it was: shrinking takes minutes
        database=None,
        deadline=None,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )

    def run(make_host, paths, talker=talker):
        reached, first = Counter(), secrets.randbits(32) if asked else 0

        def machine():
            return Lifecycle(make_host, talker, examples, reached)

        for number in range(first, first + MAX_ROUNDS):
            run_state_machine_as_test(seed(number)(machine), settings=chosen)
            print(f"seed {number}: {dict(reached)}")
            if not (missed := [path for path in paths if not reached[path]]):
                return
        pytest.fail(f"never reached: {missed}")

    return run
