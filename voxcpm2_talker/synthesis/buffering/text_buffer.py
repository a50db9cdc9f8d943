"""Holds a session's text, from the moment that it is pushed until it is cut into segments."""

import math
from collections import deque
from typing import NamedTuple

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import check_length, check_text, has_speech
from voxcpm2_talker.synthesis.events import Flushed


class BufferLevel(NamedTuple):
    """How urgently a session needs more text. Times are those of `time.monotonic`."""

    has_room: bool  # a segment could start now
    by: float  # when one must start, or playback has a gap


class TextBuffer:
    """Keeps all that is pushed until it is flushed or closed."""

    gives_sentences = False  # each passage is then spoken as a text of its own

    def __init__(self, start: str = "") -> None:
        check_length(len(start))
        self.unspoken = len(start)  # a flush counts as a character
        self._length = len(start)
        self._passages: deque[str | Flushed] = deque()  # each is cut by itself
        self._open = [start]
        self._is_closed = False

    @property
    def is_spent(self) -> bool:
        return self._is_closed and not self._passages

    @property
    def has_words_ready(self) -> bool:
        return any(isinstance(passage, str) and has_speech(passage) for passage in self._passages)

    def push(self, text: str) -> None:
        if self._is_closed:
            raise RequestError("the text has been closed")
        check_text("text", text)
        self._add(text)
        self.unspoken += len(text)

    def flush(self) -> None:
        self._end_passage()
        self._passages.append(Flushed())
        self.unspoken += 1

    def close(self) -> None:
        self._end_passage()
        self._is_closed = True

    def take(self, level: BufferLevel) -> str | Flushed | None:
        """Returns the next passage, if one should be spoken now."""
        if not self._passages:
            return None
        passage = self._passages.popleft()
        self.unspoken -= len(passage) if isinstance(passage, str) else 1
        return passage

    def due_at(self, level: BufferLevel) -> float:
        """Returns the time at which `take` may give something although nothing more was pushed."""
        return math.inf

    def _add(self, text: str) -> None:
        check_length(self._length + len(text))
        self._length += len(text)
        self._open.append(text)

    def _end_passage(self) -> None:
        if passage := "".join(self._open):
            self._passages.append(passage)
        self._open = []
