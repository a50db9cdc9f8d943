"""A voice's clip from a recording: what is chosen, what is changed and what is said about it."""

import io
import subprocess
import sys
import tracemalloc
from itertools import pairwise

import numpy as np
import pytest

from tests.sounds import browser_webm, hiss, phone_m4a, speech, written
from voxcpm2_talker import RequestError
from voxcpm2_talker.server.preparation.job import Job, prepare
from voxcpm2_talker.voices.recordings.choice import all_stretches
from voxcpm2_talker.voices.recordings.phrases import find_phrases, span_of
from voxcpm2_talker.voices.recordings.recording import MeasuredRecording, Span

RATE = 16_000
TIME = np.arange(9 * RATE) / RATE


def file_of(samples, rate=RATE):
    return io.BytesIO(written(samples, rate, subtype="FLOAT"))


def prepared(samples, rate=RATE, **job):
    return prepare(file_of(samples, rate), Job(30, **job))


def decibels(samples):
    return 20 * np.log10(samples.std() + 1e-9)


def melody():
    time = TIME[: RATE // 3]
    pitches = 110 * 2 ** (np.random.default_rng(0).integers(0, 17, 27) / 12)
    notes = (sum(np.sin(2 * np.pi * k * f * time) / k for k in range(1, 9)) for f in pitches)
    return np.concatenate([0.2 * note * np.exp(-4 * time) for note in notes])


@pytest.mark.parametrize("seconds", [2.4, 30])
def test_a_short_clean_clip_is_kept_sample_for_sample_with_its_transcript(seconds):
    clip = prepared(samples := speech(RATE, seconds), transcript="Words.")
    assert np.array_equal(clip.samples, samples)
    assert (clip.transcript, clip.report.remarks) == ("Words.", [])


def test_a_codecs_padding_does_not_make_thirty_seconds_too_long():
    clip = prepare(io.BytesIO(phone_m4a(seconds=30)), Job(30, "Words."))
    assert (len(clip.samples), clip.transcript) == (30 * clip.rate, "Words.")


@pytest.mark.parametrize(
    "sound",
    [hiss(RATE, 9), hiss(RATE, 9, 1e-3), 0.3 * np.sin(1400 * TIME), melody(), 0 * TIME, TIME[:3]],
    ids=["hiss", "faint hiss", "tone", "music", "silence", "three samples"],
)
def test_a_sound_without_speech_is_refused(sound):
    with pytest.raises(RequestError, match="no speech"):
        prepared(sound)


@pytest.mark.parametrize("place", range(3))
def test_the_clean_stretch_is_chosen_and_cut_at_pauses(place):
    clean = speech(RATE, 24)
    parts = [clean + hiss(RATE, 24), np.clip(20 * clean, -1, 1)]
    parts.insert(place, clean / 8)
    clip = prepared(np.concatenate(parts))
    assert 24 * place - 0.2 <= clip.report.start < clip.report.end <= 24 * (place + 1) + 0.2
    assert 8 < len(clip.samples) / RATE <= 12 and clip.report.remarks == []
    assert -25 < decibels(clip.samples) < -17
    assert max(decibels(clip.samples[:160]), decibels(clip.samples[-160:])) < -40


def test_a_brief_phrase_does_not_win_for_being_less_badly_clipped():
    phrase = np.pad(speech(RATE), RATE // 4)
    samples = np.concatenate([gain * phrase for gain in [10] * 6 + [5] + [10] * 6])
    assert len(prepared(np.clip(samples, -1, 1)).samples) > 8 * RATE


def test_speech_without_pauses_is_not_taken_for_noise():
    pieces = speech(RATE).reshape(-1, 160)
    unbroken = pieces[pieces.std(axis=1) > pieces.std() / 4].ravel()
    phrases = [np.pad(np.tile(unbroken, count), RATE // 2) for count in (6, 6, 1, 6, 6)]
    clip = prepared(np.concatenate(phrases))
    assert len(clip.samples) > 8 * RATE and clip.report.remarks == []


@pytest.mark.parametrize("format", ["FLAC", "m4a"])
def test_a_file_that_is_cut_short_is_called_so(format):
    whole = phone_m4a() if format == "m4a" else written(speech(RATE), RATE, format)
    with pytest.raises(RequestError, match="cut short"):
        prepare(io.BytesIO(whole[: len(whole) // 2]), Job(30))


@pytest.mark.parametrize(
    ("samples", "remark"),
    [
        (np.clip(20 * speech(RATE, 5), -1, 1), "clipped"),
        (speech(RATE, 5) + hiss(RATE, 5), "noisy"),
        (np.pad(speech(RATE, 0.8), 5 * RATE), "very little speech"),
    ],
    ids=["clipped", "noisy", "brief"],
)
def test_a_fault_gets_its_own_remark(samples, remark):
    (said,) = prepared(samples).report.remarks
    assert remark in said


def test_silent_ends_are_cut_off_unless_a_transcript_is_of_the_whole():
    samples = np.pad(speech(RATE), 8 * RATE)
    assert len(prepared(samples).samples) < 3 * RATE
    assert np.array_equal(prepared(samples, transcript="Words.").samples, samples)


def test_a_quiet_clip_is_amplified_and_keeps_its_transcript():
    clip = prepared(speech(RATE) / 200, transcript="Words.")
    assert -25 < decibels(clip.samples) < -17 and clip.transcript == "Words."


@pytest.mark.parametrize("rate", [8000, 44_100])
def test_denoising_brings_a_clip_closer_to_its_clean_speech(rate):
    def signal_to_noise(samples):
        signal = clean * (samples @ clean) / (clean @ clean)
        return decibels(signal) - decibels(samples - signal)

    clean = np.pad(speech(rate, 4.8), rate // 2)
    noisy = clean + hiss(rate, 5.8)
    assert signal_to_noise(prepared(noisy, rate, denoise=True).samples) > signal_to_noise(noisy) + 3


def test_channels_in_opposite_phase_do_not_cancel():
    samples = speech(RATE)
    assert np.array_equal(prepared(np.stack([samples, -samples], 1)).samples, samples)


@pytest.mark.parametrize("make", [phone_m4a, browser_webm], ids=["stated", "not stated"])
def test_a_recording_past_the_limit_is_refused(make):
    with pytest.raises(RequestError, match=r"limit of 0\.1 minutes"):
        MeasuredRecording(io.BytesIO(make(seconds=7)), max_seconds=6)


def test_stretches_are_read_exactly_across_blocks():
    samples = speech(RATE, 40)
    spans = [Span(0, 1), Span(1, 20), Span(30.5, 40)]
    for span, read in zip(spans, MeasuredRecording(file_of(samples)).read(spans), strict=True):
        assert np.array_equal(read, samples[int(span.start * RATE) : int(span.end * RATE)])


def test_a_training_sets_stretches_hold_all_the_speech_once():
    samples = np.concatenate([speech(RATE, 48), np.zeros(5 * RATE), speech(RATE, 4.8)])
    recording = MeasuredRecording(file_of(samples))
    spans = [span_of(stretch) for stretch in all_stretches(find_phrases(recording, 15), 15)]
    assert all(1 < span.seconds <= 15 for span in spans)
    assert all(one.end <= other.start for one, other in pairwise(spans))
    energy = sum(np.square(clip).sum() for clip in recording.read(spans))
    assert energy == pytest.approx(np.square(samples).sum(), rel=1e-3)


def test_memory_does_not_grow_with_the_length():
    def peak_bytes(seconds):
        file = file_of(speech(RATE, seconds))
        tracemalloc.start()
        try:
            prepare(file, Job(30))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak_bytes(2)  # loads the libraries
    assert peak_bytes(240) < 1.5 * peak_bytes(40)


@pytest.mark.parametrize("module", ["server.preparation.child", "cli.voices.command"])
def test_neither_a_child_nor_the_command_imports_torch(module):
    code = f"import sys, voxcpm2_talker.{module}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
