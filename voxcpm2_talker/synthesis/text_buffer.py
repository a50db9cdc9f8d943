"""A session's text, from the moment that it is pushed until it is cut into segments."""

import math
from collections import deque
from typing import NamedTuple

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import check_length, check_text


class Flush:
    """Marks the place in a text at which its writer flushed."""


FLUSH = Flush()


class BufferLevel(NamedTuple):
    """What a session knows of its listener. Times are those of `time.monotonic`."""

    has_room: bool  # a segment could start now
    by: float  # when one must start, or the listener hears a gap


class TextBuffer:
    """Keeps all that is pushed until it is flushed or closed."""

    is_streamed = False

    def __init__(self, start: str = "") -> None:
        check_length(len(start))
        self.unspoken = self._length = len(start)  # a flush counts as a character
        self._passages: deque[str | Flush] = deque()  # each is cut by itself
        self._open, self._is_closed = [start], False

    @property
    def is_spent(self) -> bool:
        return self._is_closed and not self._passages

    def push(self, text: str) -> None:
        if self._is_closed:
            raise RequestError("the text has been closed")
        check_text("text", text)
        check_length(self._length + len(text))
        self._open.append(text)
        self._length += len(text)
        self.unspoken += len(text)

    def flush(self) -> None:
        self._end_passage()
        self._passages.append(FLUSH)
        self.unspoken += 1

    def close(self) -> None:
        self._end_passage()
        self._is_closed = True

    def take(self, need: BufferLevel) -> str | Flush | None:
        """The next passage, if one should be spoken now."""
        if not self._passages:
            return None
        passage = self._passages.popleft()
        self.unspoken -= len(passage) if isinstance(passage, str) else 1
        return passage

    def due_at(self, need: BufferLevel) -> float:
        """When `take` may give something although nothing more was pushed."""
        return math.inf

    def _end_passage(self) -> None:
        if passage := "".join(self._open):
            self._passages.append(passage)
        self._open = []
