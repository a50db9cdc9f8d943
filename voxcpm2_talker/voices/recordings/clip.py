"""Makes a voice's clip from a recording, and says what was done to it and what is wrong with it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import CheckpointError, RequestError
from voxcpm2_talker.voices.recordings.choice import MAX_PAUSE, best_stretch
from voxcpm2_talker.voices.recordings.cleaning import denoised, levelled
from voxcpm2_talker.voices.recordings.phrases import (
    Phrase,
    decibels,
    find_phrases,
    mean_of,
    span_of,
    speech_seconds,
)
from voxcpm2_talker.voices.recordings.recording import PADDING_SECONDS, MeasuredRecording, Span

# vllm-omni's own talker reads the store too, and takes no other lengths.
MIN_CLIP_SECONDS = 1
MAX_CLIP_SECONDS = 30
# Of the longest usable clip, when there is a choice: every request's prompt holds the clip.
STRETCH_SHARE = 0.4
LITTLE_SPEECH_SECONDS = 1.2
QUIET = -35  # dB of full scale
NOISY = 25  # dB of signal over noise
CLIPPED = 0.02  # of the frames


@dataclass(frozen=True)
class Report:
    """What a clip was made from, in seconds. The upload's reply holds these fields."""

    seconds: float  # of the whole recording
    start: float
    end: float
    is_cut: bool
    is_levelled: bool
    is_denoised: bool
    remarks: list[str]


def read_clip_seconds(model_folder: Path) -> int:
    """Returns the longest clip that a checkpoint can use: `clip_seconds` in its config.json."""
    path = model_folder / "config.json"
    seconds = json.loads(path.read_bytes()).get("clip_seconds", MAX_CLIP_SECONDS)
    if type(seconds) is not int or seconds < MIN_CLIP_SECONDS:
        raise CheckpointError(f"{path}: clip_seconds must be at least 1, not {seconds!r:.40}")
    return min(seconds, MAX_CLIP_SECONDS)


def make_clip(
    recording: MeasuredRecording, max_seconds: int, denoise: bool, has_transcript: bool
) -> tuple[Samples, Report]:
    """Returns a clip at the recording's rate. A short, clean recording is returned unchanged."""
    stretch_seconds = max(STRETCH_SHARE * max_seconds, MIN_CLIP_SECONDS)
    phrases: Sequence[Phrase] = find_phrases(recording, stretch_seconds)
    if recording.seconds < MIN_CLIP_SECONDS:
        raise RequestError(
            f"ref_audio is too short: a voice needs at least {MIN_CLIP_SECONDS} second of speech"
        )
    if recording.seconds > max_seconds + PADDING_SECONDS:
        phrases = best_stretch(phrases, stretch_seconds)
        is_cut = True
    else:
        is_cut = not has_transcript and _has_silent_end(phrases, recording.seconds)
    span = span_of(phrases) if is_cut else Span(0, recording.seconds)
    span = _fitted(span, max_seconds, recording.seconds)
    (samples,) = recording.read([span])
    is_quiet = decibels(mean_of(phrases, [phrase.power for phrase in phrases])) < QUIET
    is_levelled = is_cut or is_quiet or denoise
    if denoise:
        samples = denoised(levelled(samples, recording.rate), recording.rate)
    if is_levelled:
        samples = levelled(samples, recording.rate)
    remarks = faults_of(phrases, denoise)
    if (spoken := speech_seconds(phrases)) < LITTLE_SPEECH_SECONDS + span.seconds / 10:
        remarks.append(
            f"There is very little speech, {spoken:.1f} s. A few sentences give a closer voice."
        )
    seconds, start, end = (round(time, 3) for time in (recording.seconds, *span))
    return samples, Report(seconds, start, end, is_cut, is_levelled, denoise, remarks)


def faults_of(phrases: Sequence[Phrase], is_denoised: bool) -> list[str]:
    """Returns a sentence for each fault of the speech that the model would imitate."""
    faults = []
    if mean_of(phrases, [phrase.clipped for phrase in phrases]) > CLIPPED:
        faults.append(
            "The speech is clipped, and the voice may sound distorted. "
            "Record again at a lower level to avoid the clipping."
        )
    if (snr := mean_of(phrases, [phrase.snr for phrase in phrases])) < NOISY:
        advice = "Some of it may remain." if is_denoised else "Denoise it, or record again."
        faults.append(
            f"The recording is noisy: the speech is only {max(snr, 0):.0f} dB above the noise. "
            + advice
        )
    return faults


def _has_silent_end(phrases: Sequence[Phrase], seconds: float) -> bool:
    speech = span_of(phrases)
    return max(speech.start, seconds - speech.end) > MAX_PAUSE


def _fitted(span: Span, max_seconds: int, recording_seconds: float) -> Span:
    """Returns the span, lengthened or shortened as far as the store and the model require."""
    if MIN_CLIP_SECONDS <= span.seconds <= max_seconds:
        return span
    seconds = max_seconds if span.seconds > max_seconds else MIN_CLIP_SECONDS
    start = min(span.start, recording_seconds - seconds)
    return Span(start, start + seconds)
