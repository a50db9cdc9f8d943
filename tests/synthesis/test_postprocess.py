"""Speed and sample rate, applied chunk by chunk."""

import asyncio

import numpy as np
import pytest
import soxr

from tests.audio.test_encoders import HERTZ, PATCH, RATE, TONE, pitch
from voxcpm2_talker import Request, RequestError
from voxcpm2_talker.audio.limits import OUTPUT_RATES
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.postprocess import Levels, Postprocessor
from voxcpm2_talker.synthesis.segment import Segment
from voxcpm2_talker.text.prepared import PreparedText


def processed(samples=TONE, size=PATCH, **options):
    """Returns the samples that each chunk of one segment lets out."""
    stage = Postprocessor(Request("One.", **options), RATE, Levels(), None)
    segment = Segment(0, PreparedText("One."))
    chunks = [
        Audio(samples[start : start + size], segment, start + size >= len(samples))
        for start in range(0, len(samples), size)
    ]

    async def process():
        return [(await stage.process(chunk)).samples for chunk in chunks]

    return asyncio.run(process())


@pytest.mark.parametrize("rate", OUTPUT_RATES)
@pytest.mark.parametrize("size", [PATCH, PATCH - 240], ids=["whole", "less a join's fade"])
def test_most_of_the_first_patch_leaves_at_once(rate, size):
    assert len(processed(size=size, sample_rate=rate)[0]) / rate > 0.12


def test_by_default_the_samples_are_not_even_copied():
    assert all(np.shares_memory(chunk, TONE) for chunk in processed())


@pytest.mark.parametrize("rate", OUTPUT_RATES[:-1])
def test_resampled_chunks_join_to_the_whole(rate):
    whole = soxr.resample(TONE, RATE, rate, "VHQ" if rate == 8000 else "HQ")
    np.testing.assert_allclose(np.concatenate(processed(sample_rate=rate)), whole, atol=1e-4)


@pytest.mark.parametrize("speed", [0.25, 0.4, 0.5, 0.9, 1.01, 1.5, 2, 3, 4])
def test_speed_changes_the_length_and_keeps_the_pitch_without_seams(speed):
    samples = np.concatenate(processed(speed=speed))
    assert 0 <= len(samples) - round(len(TONE) / speed) < 0.08 * RATE
    assert pitch(samples, RATE) == pytest.approx(HERTZ, abs=2)
    assert np.abs(np.diff(samples[: -len(samples) // 5])).max() < 1.2 * np.diff(TONE).max()
    np.testing.assert_array_equal(samples, np.concatenate(processed(size=1001, speed=speed)))


@pytest.mark.parametrize("speed", [0.25, 0.7, 2, 4])
def test_the_last_sound_survives_a_change_of_speed(speed):
    late = np.where(np.arange(len(TONE)) < 9 * PATCH, 0, TONE)
    samples = np.concatenate(processed(late, speed=speed))
    assert (samples**2).sum() * speed == pytest.approx((late**2).sum(), rel=0.3)


def test_a_few_samples_pass_both_filters():
    assert len(np.concatenate(processed(TONE[:480], speed=4, sample_rate=8000))) >= 20


@pytest.mark.parametrize(
    "options",
    [{"speed": 0.2}, {"speed": float("nan")}, {"sample_rate": 12_345}, {"sample_rate": 8000.0}],
    ids=str,
)
def test_a_request_has_the_bounds_of_http(options):
    with pytest.raises(RequestError, match=f"{next(iter(options))} must be"):
        Request("One.", **options)
