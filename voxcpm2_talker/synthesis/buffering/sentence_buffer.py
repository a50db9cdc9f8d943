"""Splits a text that is still being written into sentences, each spoken as a text of its own."""

import math
import time

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.synthesis.buffering.text_buffer import BufferLevel, TextBuffer
from voxcpm2_talker.synthesis.events import Flushed
from voxcpm2_talker.text.phrases import is_style_undecided, settled_length
from voxcpm2_talker.text.streaming import Granularity, Splitter
from voxcpm2_talker.text.style import split_style


class SentenceBuffer(TextBuffer):
    gives_sentences = True

    def __init__(self, granularity: Granularity, delay: float | None) -> None:
        """Text that has no ending waits for `delay` seconds, or with None for the close."""
        super().__init__()
        self._splitter = Splitter(granularity)
        self._delay = math.inf if delay is None else delay
        self._stalls_at = math.inf
        self._start: str | None = ""  # the text so far, until it is known whether it has a style
        self._style = ""  # it waits here for the first sentence that has words

    def close_without_the_rest(self) -> None:
        """Closes the text, and drops the sentence that has no ending yet."""
        self._is_closed = True
        self._stalls_at = math.inf

    def take(self, level: BufferLevel) -> str | Flushed | None:
        if not level.has_room:
            return None
        if not self._passages and time.monotonic() >= self._stalls_at:
            self._release_stalled()
        return super().take(level)

    def due_at(self, level: BufferLevel) -> float:
        return self._stalls_at if level.has_room else math.inf

    def _add(self, text: str) -> None:
        self._stalls_at = time.monotonic() + self._delay
        if self._start is None:
            self._append(self._splitter.feed(text))
        else:
            self._start = (self._start + text).lstrip()
            if not is_style_undecided(self._start):
                self._release_start()
        if self._delay == 0:
            self._release_stalled()

    def _end_passage(self) -> None:
        if self._is_closed:
            return
        self._stalls_at = math.inf
        self._release_start()
        self._append(self._splitter.flush())
        if self._style:
            self._passages.append(self._style)
            self._style = ""

    def _release_start(self) -> None:
        """Passes the text on to the splitter, without the style, whose commas end no clause."""
        if self._start is None:
            return
        self._style, _ = split_style(self._start, allow_space=False)
        text = self._start.removeprefix(self._style)
        self._start = None
        self._append(self._splitter.feed(text))

    def _release_stalled(self) -> None:
        """Makes a sentence of the text that has no ending. Half a tag or a style still waits."""
        self._stalls_at = math.inf
        if self._start is not None and not settled_length(self._start, is_start=True):
            return
        self._release_start()
        held = self._splitter.take_held()
        end = settled_length(held, is_start=False)
        self._append([held[:end].strip()])
        self._append(self._splitter.feed(held[end:]))

    def _append(self, sentences: list[str]) -> None:
        """Adds the sentences that have words. One such as "..." has nothing to speak."""
        for sentence in sentences:
            if has_speech(sentence):
                self._passages.append(self._style + sentence)
                self._style = ""
