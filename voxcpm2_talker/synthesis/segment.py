"""A segment of a text, one generation of it, and the cache that may keep generations."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.text.prepared import PreparedText

MAX_ATTEMPTS = 3  # in a row, as in the authors' package
BAD = 1  # the `badness` from which a generation is tried again


@dataclass(eq=False)
class Segment:
    """As much of a text as the model speaks in one generation."""

    index: int  # from 0
    text: PreparedText
    voice: str | None = None  # in place of the request's
    occurrence: int = 0  # the number of earlier segments with the same text and voice


@dataclass(eq=False)
class Generation:
    """One attempt at a segment, and the audio of it that the session has not yet yielded."""

    segment: Segment
    attempt: int  # from 0
    written: Request  # with this attempt's seed and clip, and the text as it was written
    audio: deque[Samples] = field(default_factory=deque)
    finish_reason: FinishReason | None = None
    badness: float = 0
    has_begun: bool = False  # some of it has been yielded, so no other attempt may replace it
    is_final: bool = False  # it has ended, and no other attempt follows

    @cached_property
    def request(self) -> Request:
        """The request for the model. With `normalize`, this is too slow for an event loop."""
        spoken = self.segment.text.spoken(self.written, is_first=self.segment.index == 0)
        return replace(self.written, text=spoken)


Attempts = Callable[[int], Generation]  # describes any attempt at one segment, by its number


class SegmentCache(Protocol):
    """Keeps generations between runs, and remembers which attempt at each segment was chosen."""

    async def first_attempt(self, attempts: Attempts) -> int:
        """Returns the number of the attempt with which to begin."""

    async def load(self, generation: Generation) -> Chunk | None:
        """Returns the generation's whole audio, or None if it has to be made."""

    async def store(self, generation: Generation, whole: Chunk) -> None: ...

    async def review(self, generation: Generation) -> float:
        """Returns the badness of a generation that has ended."""

    async def choose(
        self, attempts: Attempts, tried: Sequence[Generation], best: Generation
    ) -> None:
        """Records which of the generations is used."""
