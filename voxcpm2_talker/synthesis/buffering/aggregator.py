"""Decides how much of a text that is still being written to speak, and when.

A longer segment sounds better, but playback must wait for its end to be written. So the first is
a clause, and the later ones are whole sentences, more of them as more audio is buffered.
"""

import math
import time

from voxcpm2_talker.inputs.request import is_blank
from voxcpm2_talker.synthesis.buffering.text_buffer import BufferLevel, TextBuffer
from voxcpm2_talker.synthesis.events import Flushed
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.phrases import Boundaries, settled_length

WINDOW = 1000  # characters that are searched. This runs on the event loop, so it reads no more
GROWTH = 2  # a passage takes further sentences up to this many times all that came before


class TextAggregator(TextBuffer):
    def __init__(self, delay: float) -> None:
        """Text that has no ending waits for at most `delay` seconds."""
        super().__init__()
        self._delay = delay
        self._taken = 0
        self._is_start = True
        self._oldest = self._newest = math.inf  # when the open text's two ends were pushed
        self._looked_at = -math.inf

    def push(self, text: str) -> None:
        super().push(text)
        if text:
            self._newest = time.monotonic()
            self._oldest = min(self._oldest, self._newest)
        if self._delay == 0:
            self._release(self._settled())

    def insert(self, tag: str) -> None:
        """Adds a tag after the text so far, but before any half tag at its end."""
        text = "".join(self._open)
        end = settled_length(text, is_start=False)
        self._open = [text[:end], tag, text[end:]]
        self.unspoken += len(tag)

    def flush(self) -> None:
        """Ends the passage, but keeps a tag that is only half written for its rest."""
        self._release(self._settled())
        held = self._open
        self._open = []
        super().flush()
        self._open = held

    def take(self, level: BufferLevel) -> str | Flushed | None:
        if not level.has_room:
            return None
        if not self._passages:
            self._release(self._speakable(level))
        self._split_first()
        passage = super().take(level)
        if isinstance(passage, str):
            self._taken += len(_without_tags(passage).strip())
        return passage

    def due_at(self, level: BufferLevel) -> float:
        times = self._newest + self._delay, level.by, max(level.by, self._oldest + self._delay)
        later = (each for each in times if each > self._looked_at)  # `take` has tried the others
        return min(later, default=math.inf) if level.has_room else math.inf

    def _speakable(self, level: BufferLevel) -> int:
        """Returns how many characters of the open text to speak now."""
        now = self._looked_at = time.monotonic()
        settled = self._settled()
        if now >= self._newest + self._delay:
            return settled
        text = self._open[0]
        is_long = settled > WINDOW
        is_needed = now >= level.by
        is_late = is_needed and now >= self._oldest + self._delay
        searched = settled_length(text[:WINDOW], is_start=False) if is_long else settled
        ends = Boundaries(text[:searched], self._is_start)
        found = ends.sentences() or (ends.clauses() if is_needed or is_long else [])
        found = found or (ends.words() if is_late or is_long else [])
        return found[-1] if found else searched * is_long

    def _settled(self) -> int:
        self._open = ["".join(self._open)]
        return settled_length(self._open[0], self._is_start)

    def _release(self, length: int) -> None:
        """Makes a passage of the open text's first `length` characters."""
        if not length:
            return
        passage, rest = self._open[0][:length], self._open[0][length:]
        self._passages.append(passage)
        self._open = [rest]
        self._oldest = self._newest if rest.strip() else math.inf
        self._is_start &= is_blank(_without_tags(passage))

    def _split_first(self) -> None:
        """Shortens the next passage to whole sentences within its allowed growth."""
        passage = self._passages[0] if self._passages else None
        if not isinstance(passage, str):
            return
        searched = tags.whole_length(passage[:WINDOW]) if len(passage) > WINDOW else WINDOW
        ends = Boundaries(passage[:searched], self._taken == 0).sentences()
        max_length = GROWTH * self._taken
        if not ends or len(passage) <= max_length:
            return
        if is_blank(_without_tags(passage[: ends[-1]])):  # pauses cost no generation
            max_length = WINDOW
        end = max((end for end in ends if end <= max_length), default=ends[0])
        if end < len(passage):
            self._passages[0] = passage[end:]
            self._passages.appendleft(passage[:end])


def _without_tags(passage: str) -> str:
    """Removes the tags from a passage's first `WINDOW` characters."""
    return tags.without(tags.MARKUP, passage[:WINDOW]) + passage[WINDOW:]
