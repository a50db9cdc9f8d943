"""The mark is Perth's, changes nothing else, and is found only where it is."""

import asyncio
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import PackageNotFoundError
from itertools import repeat
from unittest.mock import Mock

import numpy as np
import pytest
import torch

from tests.marks import decibels, detector, is_found, marked, spoken, watermarker
from voxcpm2_talker.audio.limits import OUTPUT_RATES
from voxcpm2_talker.audio.watermark import perth
from voxcpm2_talker.audio.watermark.marker import Watermarker
from voxcpm2_talker.errors import GenerationError, TalkerError

RATE = 8000
TIMES = np.arange(2 * RATE) / RATE


def in_patches(samples, rate):
    return marked(samples, rate, range(rate * 4 // 25, len(samples), rate * 4 // 25))


@pytest.mark.parametrize("rate", OUTPUT_RATES)
def test_a_stream_gets_the_mark_of_the_whole_and_keeps_its_length_and_high_band(rate):
    plain = spoken(rate)
    mark = in_patches(plain, rate) - plain
    assert is_found(plain + mark, rate) and not is_found(plain, rate)
    assert -20 < decibels(mark, plain) < -13
    assert decibels(mark - asyncio.run(watermarker().mark_of(plain, rate)), plain) < -40
    # A click at a chunk's edge would reach every frequency.
    high = np.fft.rfft(mark) * (np.fft.rfftfreq(len(mark), 1 / rate) > 3000)
    assert np.abs(np.fft.irfft(high)).max() < 1e-4


@pytest.mark.parametrize("length", [0, 1, 2, 39, 41, 160, 161, 201, 3000])
def test_chunks_of_any_size_keep_the_length_and_the_ends(length):
    plain = spoken(RATE)[4000:][:length]
    cuts = np.sort(np.random.default_rng(length).integers(0, length + 1, 20))
    result = marked(plain, RATE, cuts)
    assert len(result) == length and result.dtype == np.float32
    assert np.array_equal(result[:1], plain[:1])
    assert result[-1:] == pytest.approx(plain[-1:], abs=1e-7)


def test_silence_stays_silent():
    assert not marked(np.zeros(5 * RATE, np.float32), RATE).any()


def test_the_library_makes_the_same_mark_and_each_finds_the_others():
    from perth import PerthImplicitWatermarker

    library = PerthImplicitWatermarker()
    plain = spoken(48_000)
    ours = in_patches(plain, 48_000)
    theirs = library.apply_watermark(plain, 48_000)
    assert (library.get_watermark(ours, 48_000), library.get_watermark(plain, 48_000)) == (1, 0)
    assert is_found(theirs, 48_000)
    assert decibels(ours[: len(theirs)] - theirs, plain) < -35


@pytest.mark.parametrize("level", [0, 1e-4, 0.01, 0.5])
def test_silence_noise_and_tones_raise_no_alarm(level):
    """Perth's decoder alone takes several of these tones for the mark."""
    tones = [np.sin(2 * np.pi * hertz * TIMES) for hertz in (50, 120, 220, 440, 1000, 1500)]
    noise = np.random.default_rng(0).normal(size=len(TIMES))
    for sound in (*tones, noise, noise.cumsum() / 100, np.sign(tones[2]), np.ones_like(TIMES)):
        assert not is_found(level * sound, RATE)


def test_under_half_a_second_is_not_judged():
    speech = marked(spoken(RATE), RATE)[RATE // 8 :]
    assert not any(is_found(speech[:length], RATE) for length in (0, 1, 100, RATE * 4 // 10))
    assert is_found(speech[: RATE * 9 // 10], RATE)


def test_a_marked_part_is_found_across_a_blocks_edge():
    plain = np.tile(spoken(RATE), 12)[: 19 * RATE + RATE // 4]
    audio = np.concatenate([plain, marked(spoken(RATE), RATE), plain])
    assert 18.2 < detector().find(np.array_split(audio, 77), RATE) < 20.5


def test_a_long_recording_is_not_held_in_memory():
    second = spoken(RATE)[:RATE]
    detector()
    tracemalloc.start()
    try:
        assert detector().find(map(np.copy, repeat(second, 600)), RATE) is None
        assert tracemalloc.get_traced_memory()[1] < 200 * second.nbytes
    finally:
        tracemalloc.stop()


def test_a_mark_that_is_not_finite_is_an_error():
    with pytest.raises(GenerationError, match="watermark"):
        marked(np.full(RATE, np.nan, np.float32), RATE)


def test_it_runs_on_one_core_and_leaves_other_threads_theirs(monkeypatch):
    counts = []
    monkeypatch.setattr(perth, "gains_of", lambda x: counts.append(torch.get_num_threads()) or x)
    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        Watermarker(2)
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(before)
    assert counts == [1]


def test_a_missing_package_is_named(monkeypatch):
    monkeypatch.setattr(perth, "distribution", Mock(side_effect=PackageNotFoundError))
    with pytest.raises(TalkerError, match=r"\[watermark\] extra"):
        Watermarker()
