"""Places the speech of a subtitle file's cues at their times, on one track.

It works on finished segments, so a cue's times are no part of what is generated or cached.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.stages import Stretcher
from voxcpm2_talker.books.plan import Pauses, Plan, PlannedSegment, pauses_of
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.words import Word
from voxcpm2_talker.text.documents.document import Document
from voxcpm2_talker.text.documents.subtitles.cues import Timing
from voxcpm2_talker.text.documents.subtitles.reader import CueLine, SubtitleDocument

DEFAULT_MAX_SPEED = 1.5
QUIET = 0.003  # -50 dB, of a segment's peak
MARGIN_SECONDS = 0.03  # of quiet, which stays before and after the speech
TOLERANCE_SECONDS = 0.02  # by which a cue may miss a time without being listed
MAX_STRETCHES = 3


@dataclass(frozen=True)
class Misfit:
    """A cue whose speech is not within its times. All times are in seconds."""

    cue: int  # its place in the file, from 1
    start: float  # as the file gives it
    delay: float  # of its speech, because earlier cues had not ended
    overrun: float  # of its speech, past the cue's end
    segments: tuple[int, ...]  # from 1
    text: str


def is_dubbed(plan: Plan) -> bool:
    return isinstance(plan.document, SubtitleDocument)


def pauses_for(
    document: Document, output: Path | None, paragraph: float | None, heading: float | None
) -> Pauses | None:
    """Returns the pauses of any document. A subtitle file has none, since its cues have times."""
    if not isinstance(document, SubtitleDocument):
        return pauses_of(document, output, paragraph, heading)
    if paragraph is not None or heading is not None:
        raise RequestError("a subtitle file takes no pauses, since its cues have their own times")
    return Pauses(0, 0)


def timing_of(segment: PlannedSegment) -> Timing:
    assert isinstance(segment.block, CueLine)
    return segment.block.timing


class Track:
    """Fits each cue between its start and its end, or the next cue's start if that comes first.

    Speech is never cut or mixed. What does not fit at `max_speed` delays the cues after it, which
    are sped up in turn until they are back at their times.
    """

    def __init__(self, plan: Plan, rate: int, max_speed: float | None) -> None:
        self.misfits: list[Misfit] = []
        self._timings = [timing_of(segment) for segment in plan.segments]
        self._starts = [timing.start for timing in self._timings]
        self._rate = rate
        self._speed = float(plan.request.speed)
        self._max_speed = max(self._speed, max_speed or DEFAULT_MAX_SPEED)
        self._written = 0  # samples

    def place(self, chunks: Iterable[Audio]) -> Iterator[Audio]:
        """Yields the track, from a session's audio at speed 1 with one chunk for each segment."""
        cue: list[Audio] = []
        for chunk in chunks:
            if chunk.segment is None:
                cue += [chunk] if cue else []  # a pause counts only inside a cue
                continue
            cue.append(_trimmed(chunk, self._rate))
            timing, *following = self._timings[chunk.segment.index : chunk.segment.index + 2]
            if following != [timing]:
                yield from self._place_cue(cue, timing)
                cue = []
        yield from self._silence_until(max(timing.end for timing in self._timings))

    @property
    def _now(self) -> float:
        return self._written / self._rate

    def _past(self, time: float) -> float:
        """Returns the seconds by which the track has passed a time, or 0 if that is negligible."""
        return round(self._now - time, 3) if self._now - time > TOLERANCE_SECONDS else 0

    def _place_cue(self, chunks: list[Audio], timing: Timing) -> Iterator[Audio]:
        yield from self._silence_until(timing.start)
        delay = self._past(timing.start)
        later = bisect_right(self._starts, timing.start)
        next_start = self._starts[later] if later < len(self._starts) else math.inf
        fitted = self._fitted(chunks, min(timing.end, next_start) - self._now)
        for chunk, samples in zip(chunks, fitted, strict=True):
            yield self._appended(chunk, samples)
        overrun = self._past(timing.end)
        if delay or overrun:
            numbers = tuple(chunk.segment.index + 1 for chunk in chunks if chunk.segment)
            text = " ".join(chunk.text for chunk in chunks if chunk.segment)
            self.misfits.append(Misfit(timing.number, timing.start, delay, overrun, numbers, text))

    def _fitted(self, chunks: list[Audio], seconds: float) -> list[Samples]:
        """Returns the chunks at the lowest allowed speed that fits them into these seconds."""
        room = max(1, seconds * self._rate)
        speed = sum(len(chunk.samples) for chunk in chunks) / room
        for _ in range(MAX_STRETCHES):  # a stretch may come out a little longer than was asked for
            speed = min(max(speed, self._speed), self._max_speed)
            fitted = [self._stretched(chunk.samples, speed) for chunk in chunks]
            length = sum(map(len, fitted))
            if length <= room + 1 or speed == self._max_speed:
                break
            speed *= length / room
        return fitted

    def _stretched(self, samples: Samples, speed: float) -> Samples:
        return samples if speed == 1 else Stretcher(self._rate, speed)(samples, True)

    def _silence_until(self, time: float) -> Iterator[Audio]:
        while (missing := round(time * self._rate) - self._written) > 0:
            silence = np.zeros(min(missing, self._rate), np.float32)
            yield self._appended(Audio(silence), silence)

    def _appended(self, chunk: Audio, samples: Samples) -> Audio:
        """Returns the chunk with these samples, as the next of the track."""
        start = self._now
        self._written += len(samples)
        end = self._now
        scale = len(samples) / max(1, len(chunk.samples))

        def moved(time: float) -> float:
            return min(end, start + max(0, time - chunk.start) * scale)

        words = [Word(word.text, moved(word.start), moved(word.end)) for word in chunk.words]
        return replace(chunk, samples=samples, words=words, start=start, end=end)


def _trimmed(chunk: Audio, rate: int) -> Audio:
    """Removes the silence around a segment, which would delay its speech and use up its time."""
    levels = np.abs(chunk.samples)
    sounding = np.flatnonzero(levels > QUIET * levels.max(initial=0))
    if not len(sounding):
        return chunk
    margin = round(MARGIN_SECONDS * rate)
    first = max(0, int(sounding[0]) - margin)
    samples = chunk.samples[first : sounding[-1] + margin]
    return replace(chunk, samples=samples, start=chunk.start + first / rate)
