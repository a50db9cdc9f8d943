"""The events that a session yields. Protocols and file writers turn them into their own output."""

from collections.abc import Sequence
from dataclasses import dataclass

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.segment import Segment
from voxcpm2_talker.synthesis.words import Word


@dataclass(frozen=True, eq=False)
class Audio:
    """A chunk of speech or of a pause, at the request's speed and sample rate."""

    samples: Samples
    segment: Segment | None = None  # None in a pause
    ends_segment: bool = False
    words: Sequence[Word] = ()  # of the segment that it ends, if they are being timed
    start: float = 0  # seconds into the text's audio, or into the sentence's
    end: float = 0

    @property
    def text(self) -> str:
        """The segment's text as it was written, or "" in a pause."""
        return self.segment.text.written if self.segment else ""


class Flushed:
    """Says that all text before a flush has been spoken."""


@dataclass(frozen=True)
class SentenceStart:
    """Opens the audio of one sentence, in a session whose text is a `SentenceBuffer`."""

    text: str


@dataclass(frozen=True)
class SentenceEnd:
    """Closes a sentence. After an `error`, the session goes on with the next one."""

    finish_reason: FinishReason
    error: Exception | None = None


Event = Audio | Flushed | SentenceStart | SentenceEnd
