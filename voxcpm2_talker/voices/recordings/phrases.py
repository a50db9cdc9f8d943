"""Divides a recording's speech into phrases at its pauses, and rates how clean each one is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.recordings.activity import FRAME_SECONDS
from voxcpm2_talker.voices.recordings.recording import Frames, MeasuredRecording, Span

# Probabilities. A phrase lasts while they stay above the first, and must reach the second.
POSSIBLE = 0.35
CERTAIN = 0.8
# In frames.
MIN_PAUSE = 4
MIN_PHRASE = 6
MARGIN = 6  # kept on each side of speech, whose soft edges the detector misses

# The noise is that of the third quietest frame. A percentile would be speech in a long phrase.
NOISE_RANK = 3
MIN_SPEECH_POWER = 1e-8  # -80 dB, below which 16 bits hold only a few steps
MAX_SNR = 45  # dB. Any more is not heard
CLIPPING_PENALTY = 30  # dB, for a phrase that is badly clipped
BADLY_CLIPPED = 0.15  # of the frames. Among such phrases, more speech counts for more
DOUBT_PENALTY = 20  # dB, at a probability of 0


@dataclass(frozen=True)
class Phrase:
    """Speech between two pauses."""

    span: Span  # with its margins, which overlap no other phrase's
    seconds: float  # without them
    pause: float  # seconds until the next phrase
    power: float
    snr: float  # dB above the noise in and around it
    worst_snr: float  # that of its noisier half, so that silence on one side hides no noise
    clipped: float  # the share of its frames
    probability: float

    @property
    def quality(self) -> float:
        """The signal-to-noise ratio in dB, less penalties for clipping and for doubtful speech."""
        clipping = min(self.clipped / BADLY_CLIPPED, 1)
        doubt = 1 - self.probability
        return self.worst_snr - CLIPPING_PENALTY * clipping - DOUBT_PENALTY * doubt


def find_phrases(recording: MeasuredRecording, max_seconds: float) -> list[Phrase]:
    """Returns the phrases, none longer than `max_seconds`. Raises if there is no speech."""
    frames = recording.frames
    longest = max(int(max_seconds / FRAME_SECONDS) - 2 * MARGIN, 2 * MIN_PHRASE)
    runs = [part for run in _runs(frames) for part in _split(frames, *run, longest)]
    if not runs:
        raise RequestError("ref_audio holds no speech, so it has no voice to clone")
    phrases = []
    for index, (start, end) in enumerate(runs):
        earliest = (runs[index - 1][1] + start) / 2 if index else 0
        following = runs[index + 1][0] if index + 1 < len(runs) else np.inf
        span = Span(
            max(start - MARGIN, earliest) * FRAME_SECONDS,
            min(min(end + MARGIN, (end + following) / 2) * FRAME_SECONDS, recording.seconds),
        )
        phrases.append(_rated(frames, start, end, span, (following - end) * FRAME_SECONDS))
    return phrases


def span_of(phrases: Sequence[Phrase]) -> Span:
    return Span(phrases[0].span.start, phrases[-1].span.end)


def speech_seconds(phrases: Sequence[Phrase]) -> float:
    return sum(phrase.seconds for phrase in phrases)


def mean_of(phrases: Sequence[Phrase], values: Sequence[float]) -> float:
    """Returns the mean of one value for each phrase, weighted by the phrases' lengths."""
    weighted = (phrase.seconds * value for phrase, value in zip(phrases, values, strict=True))
    return sum(weighted) / speech_seconds(phrases)


def decibels(power: float) -> float:
    return float(10 * np.log10(power))


def _runs(frames: Frames) -> Iterator[tuple[int, int]]:
    """Yields the first frame of each run of speech, and the frame after its last."""
    possible = np.flatnonzero(frames.speech >= POSSIBLE)
    for run in np.split(possible, np.flatnonzero(np.diff(possible) > MIN_PAUSE) + 1):
        is_speech = len(run) >= MIN_PHRASE and frames.speech[run].max() >= CERTAIN
        if is_speech and frames.power[run].mean() >= MIN_SPEECH_POWER:
            yield int(run[0]), int(run[-1]) + 1


def _split(frames: Frames, start: int, end: int, longest: int) -> Iterator[tuple[int, int]]:
    """Cuts speech that has no pause for too long, each time at its quietest tenth of a second."""
    while end - start > longest:
        first = start + longest // 3
        power = frames.power[first : min(start + longest, end - MIN_PHRASE)]
        cut = first + 1 + int(np.convolve(power, np.ones(3), "valid").argmin())
        yield start, cut
        start = cut
    yield start, end


def _rated(frames: Frames, start: int, end: int, span: Span, pause: float) -> Phrase:
    around = frames.power[max(0, start - MARGIN) : end + MARGIN]
    noises = [np.sort(half)[:NOISE_RANK].max() for half in np.array_split(around, 2)]
    power = float(frames.power[start:end].mean())
    return Phrase(
        span,
        seconds=(end - start) * FRAME_SECONDS,
        pause=pause,
        power=power,
        snr=min(decibels(power / min(noises)), MAX_SNR),
        worst_snr=min(decibels(power / max(noises)), MAX_SNR),
        clipped=float(frames.is_clipped[start:end].mean()),
        probability=float(frames.speech[start:end].mean()),
    )
