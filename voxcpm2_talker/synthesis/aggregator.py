"""Decides how much of a text that is still being written to speak, and when.

A longer segment sounds better, but its listener waits for its end to be written. So the first is a
clause, and the later ones are whole sentences, more of them as the listener falls behind.
"""

import math
import time

from voxcpm2_talker.inputs.request import is_blank
from voxcpm2_talker.synthesis.text_buffer import BufferLevel, Flush, TextBuffer
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.phrases import TAG, Boundaries, settled_length

WINDOW = 1000  # characters that are searched for a boundary
GROWTH = 2  # a passage takes further sentences up to this many times all that came before


class TextAggregator(TextBuffer):
    is_streamed = True

    def __init__(self, delay: float) -> None:
        """Text that has no ending waits for at most `delay` seconds."""
        super().__init__()
        self._delay, self._taken, self._is_start = delay, 0, True
        self._oldest = self._newest = math.inf  # when the open text's ends were pushed
        self._looked_at = -math.inf

    def push(self, text: str) -> None:
        super().push(text)
        if text:
            self._newest = time.monotonic()
            self._oldest = min(self._oldest, self._newest)
        if self._delay == 0:
            self._release(self._settled())

    def flush(self) -> None:
        """A tag that is only half written waits for its rest."""
        self._release(self._settled())
        held, self._open = self._open, []
        super().flush()
        self._open = held

    def take(self, need: BufferLevel) -> str | Flush | None:
        if not need.has_room:
            return None
        if not self._passages:
            self._release(self._speakable(need))
        self._split_first()
        passage = super().take(need)
        self._taken += len(tags.without(TAG, passage).strip()) if isinstance(passage, str) else 0
        return passage

    def due_at(self, need: BufferLevel) -> float:
        times = self._newest + self._delay, need.by, max(need.by, self._oldest + self._delay)
        # Each that `take` has seen pass was of no use.
        later = (each for each in times if each > self._looked_at)
        return min(later, default=math.inf) if need.has_room else math.inf

    def _speakable(self, need: BufferLevel) -> int:
        """How much of the open text to speak now."""
        self._looked_at, settled = (now := time.monotonic()), self._settled()
        if now >= self._newest + self._delay:
            return settled
        is_long, is_needed, text = settled > WINDOW, now >= need.by, self._open[0]
        searched = settled_length(text[:WINDOW], is_start=False) if is_long else settled
        ends = Boundaries(text[:searched], self._is_start)
        is_late = is_needed and now >= self._oldest + self._delay
        found = ends.sentences() or (ends.clauses() if is_needed or is_long else [])
        found = found or (ends.words() if is_late or is_long else [])
        return found[-1] if found else searched * is_long

    def _settled(self) -> int:
        self._open = ["".join(self._open)]
        return settled_length(self._open[0], self._is_start)

    def _release(self, length: int) -> None:
        """Makes a passage of the open text's start."""
        if length:
            passage, rest = self._open[0][:length], self._open[0][length:]
            self._passages.append(passage)
            self._open, self._oldest = [rest], self._newest if rest.strip() else math.inf
            self._is_start &= is_blank(tags.without(TAG, passage))

    def _split_first(self) -> None:
        if not self._passages or not isinstance(passage := self._passages[0], str):
            return
        ends = Boundaries(passage[:WINDOW], self._taken == 0).sentences()
        if ends and len(passage) > (most := GROWTH * self._taken):
            end = max((end for end in ends if end <= most), default=ends[0])
            if passage[end:]:
                self._passages[0] = passage[end:]
                self._passages.appendleft(passage[:end])
