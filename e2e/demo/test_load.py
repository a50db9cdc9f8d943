"""The short form of the load suite and of the soak, and proof that their checks can fail."""

import asyncio

import numpy as np
import pytest

from e2e.load import soak, suite
from e2e.load.outcomes import fault_in
from e2e.load.target import Target
from tests.sounds import speech


@pytest.fixture
def target(demo):
    target = Target(demo.url, demo.log_path)
    yield target
    assert target.alarms() == []


def test_the_load_suite(demo, target):
    with demo.counting() as gained:
        outcomes = asyncio.run(suite.run(target, share=0.05, order=suite.ORDER[:5]))
    assert len(outcomes) >= 30 and gained["mixed_steps_total"]
    assert [outcome.fault for outcome in outcomes if outcome.fault] == []


def test_the_soak(demo, target):
    with demo.counting() as gained:
        faults, _ = asyncio.run(soak.run(target, count=60, windows=2))
    assert faults == []
    # A third is abandoned. Some of those may end first, since clients leave at random times.
    assert 40 <= gained["takes_total.stop"] + gained["takes_total.length"] < 60


@pytest.mark.parametrize(
    ("damage", "rate", "cause"),
    [
        (lambda x: x, 24_000, "rate"),
        (lambda x: x[:9000], 48_000, "length"),
        (lambda x: np.tile(x, 5), 48_000, "length"),
        (lambda x: np.append(x, np.nan), 48_000, "not finite"),
        (lambda x: x / 100, 48_000, "inaudible"),
        (lambda x: (x * 10).clip(-1, 1), 48_000, "clipped"),
    ],
)
@pytest.mark.parametrize("text", ["Good morning, welcome.", "你好，欢迎光临。"])
def test_bad_audio_is_noticed(text, damage, rate, cause):
    assert fault_in(speech(48_000), 48_000, text) is None
    assert cause in fault_in(damage(speech(48_000)), rate, text)


def test_an_alarm_in_the_log_is_noticed(tmp_path):
    (log := tmp_path / "log").write_text("NaN-clamp, at start-up\n")
    target = Target("unused", log)
    with log.open("a") as file:
        file.write("A financial report\nTraceback (most recent call last):\n")
    assert target.alarms() == ["Traceback (most recent call last):"]
