"""One try at one segment of a text, and the audio of it that has not been handed out."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.text.wording import Wording


@dataclass(eq=False)
class Segment:
    index: int
    written: Request  # with its numbers still in figures
    wording: Wording
    tries: int = 1
    audio: deque[Samples] = field(default_factory=deque)
    has_begun: bool = False  # some of it has been handed out, so there is no second try
    finish_reason: FinishReason | None = None

    @cached_property
    def request(self) -> Request:
        """What to speak. With `normalize`, this is too slow for an event loop."""
        return replace(self.written, text=self.wording.spoken(self.written))
