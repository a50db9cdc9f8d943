"""One try at one segment of a text, and the audio of it that has not been handed out."""

from collections import deque
from dataclasses import dataclass, field, replace
from functools import cached_property

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.text.numbers import spell_out
from voxcpm2_talker.text.tags import unbracketed


@dataclass(eq=False)
class Segment:
    index: int
    written: Request  # with its numbers still in figures
    language: str | None
    style: str = ""
    tries: int = 1
    audio: deque[Samples] = field(default_factory=deque)
    has_begun: bool = False  # some of it has been handed out, so there is no second try
    finish_reason: FinishReason | None = None

    @cached_property
    def request(self) -> Request:
        """What to speak. With `normalize`, this is too slow for an event loop."""
        text = unbracketed(self.written.text)
        if self.written.normalize:
            text = spell_out(text, self.language)
        return replace(self.written, text=self.style + text, normalize=False)
