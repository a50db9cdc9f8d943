"""The text of vllm-omni's WebSocket. An utterance is all up to `input.done`, in sentences."""

import asyncio
import math
import time
from collections import deque
from dataclasses import dataclass, field

import anyio

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.server.parsing import ParsedSpeechRequest, parse, read_body
from voxcpm2_talker.server.schemas import EXTRA_PARAMS, SessionConfig
from voxcpm2_talker.synthesis.opening import Opening
from voxcpm2_talker.synthesis.synthesizer import SharedClip, Synthesizer
from voxcpm2_talker.text.phrases import is_only_a_style, settled_length
from voxcpm2_talker.text.streaming import Splitter


@dataclass(eq=False)
class Setup:
    """A `session.config`, and what the utterances under it share."""

    config: SessionConfig
    synthesizer: Synthesizer
    clip: SharedClip | None
    opening: Opening | None
    ignored_fields: list[str]
    length: int  # of its message

    def parsed(self, text: str) -> ParsedSpeechRequest:
        given = self.config.extra_params or {}
        extra = {key: given[key] for key in EXTRA_PARAMS if key in given}
        fields = {"input": text, "stream": self.config.stream_audio, "extra_params": extra}
        return parse(read_body(dict(self.config) | fields), self.synthesizer.sample_rate)

    def __post_init__(self) -> None:
        plain = self.config.model_dump(include={"response_format", "sample_rate"})
        self.encoding = parse(
            read_body(plain | {"input": ""}), self.synthesizer.sample_rate
        ).encoding


@dataclass(eq=False)
class Utterance:
    index: int
    setup: Setup
    unspoken: int = 0
    is_abandoned: bool = False  # the session was closed before `input.done`
    interruption: anyio.CancelScope = field(default_factory=anyio.CancelScope)

    def __post_init__(self) -> None:
        self._splitter = Splitter(self.setup.config.split_granularity)
        self._sentences: deque[str] = deque()
        self._style: str | None = ""  # what has been held back of it; None once it has ended
        self._is_whole, self._stalls_at, self._has_news = False, math.inf, asyncio.Event()

    def add(self, text: str) -> None:
        self.unspoken += len(text)
        if (delay := self.setup.config.max_buffer_delay_ms) is not None:
            self._stalls_at = time.monotonic() + delay / 1000
        self._queue(self._splitter.feed(text))
        if delay == 0:
            self._stall()

    def finish(self) -> None:
        self._queue(self._splitter.flush())
        if self._style:
            self._sentences.append(self._style)
        self._is_whole = True

    def abandon(self) -> None:
        self._is_whole = self.is_abandoned = True
        self._has_news.set()

    def cancel(self) -> None:
        self.interruption.cancel()
        self._sentences.clear()
        self.unspoken = 0

    async def next_sentence(self) -> str | None:
        while not self._sentences and not self._is_whole:
            self._has_news.clear()
            with anyio.move_on_after(self._stalls_at - time.monotonic()):
                await self._has_news.wait()
            if time.monotonic() >= self._stalls_at and not self._is_whole:
                self._stall()
        if not self._sentences:
            return None
        self.unspoken -= len(sentence := self._sentences.popleft())
        return sentence

    def _stall(self) -> None:
        """A tag that is only half written waits for its rest."""
        self._stalls_at, held = math.inf, self._splitter.take_held()
        end = settled_length(held, is_start=False)
        self._queue([held[:end].strip()] if has_speech(held[:end]) else [])
        self._queue(self._splitter.feed(held[end:]))

    def _queue(self, sentences: list[str]) -> None:
        """A style has commas of its own, and stays whole with the first words after it."""
        for sentence in sentences:
            if self._style is not None:
                sentence = f"{self._style} {sentence}".lstrip()
                self._style = sentence if is_only_a_style(sentence) else None
            if self._style is None:
                self._sentences.append(sentence)
        self._has_news.set()
