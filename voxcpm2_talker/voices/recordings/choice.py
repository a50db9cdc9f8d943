"""Chooses consecutive phrases: the best ones for a voice, or all of them for a training set."""

import math
from collections.abc import Iterator, Sequence

from voxcpm2_talker.voices.recordings.phrases import Phrase, mean_of, span_of, speech_seconds

MAX_PAUSE = 2.0  # seconds within a clip. The model would imitate a longer one
SENTENCE_PAUSE = 0.6  # seconds, after which a sentence has probably ended
PAUSE_BONUS = 3  # dB, for each end of a clip that lies at such a pause
LENGTH_BONUS = 6  # dB, for twice as much speech


def best_stretch(phrases: Sequence[Phrase], max_seconds: float) -> Sequence[Phrase]:
    """Returns the cleanest phrases that fit, preferring more speech and whole sentences."""

    def score(stretch: slice) -> float:
        chosen = phrases[stretch]
        qualities = [phrase.quality for phrase in chosen]
        quality = (mean_of(chosen, qualities) + min(qualities)) / 2
        pauses = phrases[stretch.start - 1].pause, chosen[-1].pause  # the last pause is infinite
        endings = sum(min(pause / SENTENCE_PAUSE, 1) for pause in pauses)
        return quality + PAUSE_BONUS * endings + LENGTH_BONUS * math.log2(speech_seconds(chosen))

    stretches = (
        slice(start, end)
        for start in range(len(phrases))
        for end in _ends(phrases, start, max_seconds)
    )
    return phrases[max(stretches, key=score)]


def all_stretches(phrases: Sequence[Phrase], max_seconds: float) -> Iterator[Sequence[Phrase]]:
    """Yields every phrase once, in stretches that end at the longest pause in their later part."""
    start = 0
    while start < len(phrases):
        ends = list(_ends(phrases, start, max_seconds))
        late = [end for end in ends if span_of(phrases[start:end]).seconds >= max_seconds / 3]
        end = max(reversed(late or ends[-1:]), key=lambda end: phrases[end - 1].pause)
        yield phrases[start:end]
        start = end


def _ends(phrases: Sequence[Phrase], start: int, max_seconds: float) -> Iterator[int]:
    """Yields each `end` for which `phrases[start:end]` can be one clip."""
    yield start + 1
    for last in range(start + 1, len(phrases)):
        seconds = phrases[last].span.end - phrases[start].span.start
        if seconds > max_seconds or phrases[last - 1].pause > MAX_PAUSE:
            return
        yield last + 1
