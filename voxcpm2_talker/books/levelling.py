"""Finds the gain that brings each voice of a book to one loudness."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from voxcpm2_talker.audio.loudness import SILENT, LoudnessMeter
from voxcpm2_talker.synthesis.events import Audio

Gains = dict[str | None, float]  # decibels, for each `Segment.voice`

MAX_ROUNDS = 5
CLOSE_ENOUGH = 0.2  # decibels
MAX_GAIN = 40
MIN_EFFECT = 0.3  # of a decibel of gain, on the loudness


def find_gains(
    speak: Callable[[Gains], Iterable[Audio]],
    voices: Collection[str | None],
    lufs: float,
    rate: int,
) -> Gains:
    """Returns one gain for each voice, so that a whisper stays a whisper.

    The limiter takes some of a gain away again, so the book is measured in rounds.
    """
    searches = {voice: _Search(lufs) for voice in voices}
    for _ in range(MAX_ROUNDS):
        levels = _measure(speak({v: each.gain for v, each in searches.items()}), voices, rate)
        changed = [searches[voice].improve(level) for voice, level in levels.items()]
        if not any(changed):
            break
    return {voice: search.gain for voice, search in searches.items()}


def _measure(
    chunks: Iterable[Audio], voices: Collection[str | None], rate: int
) -> dict[str | None, float]:
    """Returns each voice's loudness, with the pauses after it: a meter counts their edges."""
    meters = {voice: LoudnessMeter(rate) for voice in voices}
    meter = None
    for chunk in chunks:
        if chunk.segment:
            meter = meters[chunk.segment.voice]
        if meter:
            meter.add(chunk.samples)
    return {voice: meter.finish() for voice, meter in meters.items()}


@dataclass
class _Search:
    target: float
    gain: float = 0
    last_step: float = 0
    last_level: float = 0

    def improve(self, level: float) -> bool:
        """Moves the gain, which gave this level, toward the target. Returns whether it moved."""
        if level <= SILENT or abs(self.target - level) < CLOSE_ENOUGH:
            return False
        effect = (level - self.last_level) / self.last_step if self.last_step else 1
        effect = min(1, max(MIN_EFFECT, effect))
        self.last_step = min(MAX_GAIN - self.gain, (self.target - level) / effect)
        self.last_level = level
        self.gain += self.last_step
        return True
