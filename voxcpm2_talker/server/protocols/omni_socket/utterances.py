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
from voxcpm2_talker.synthesis.synthesizer import SharedClip, Synthesizer
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.text.phrases import is_style_undecided, settled_length
from voxcpm2_talker.text.streaming import Splitter
from voxcpm2_talker.text.style import split_style


@dataclass(eq=False)
class Setup:
    """A `session.config`, and what the utterances under it share."""

    config: SessionConfig
    synthesizer: Synthesizer
    clip: SharedClip | None
    opening: VoiceAnchor | None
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
        self._start: str | None = ""  # the text so far, until it is known whether it has a style
        self._style = ""  # it waits here for the first sentence that has words
        self._is_whole, self._stalls_at, self._has_news = False, math.inf, asyncio.Event()

    def add(self, text: str) -> None:
        self.unspoken += len(text)
        if (delay := self.setup.config.max_buffer_delay_ms) is not None:
            self._stalls_at = time.monotonic() + delay / 1000
        if self._start is None:
            self._queue(self._splitter.feed(text))
        else:
            self._start = (self._start + text).lstrip()
            self._has_news.set()
            if not is_style_undecided(self._start):
                self._release_start()
        if delay == 0:
            self._stall()

    def finish(self) -> None:
        self._release_start()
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

    def _release_start(self) -> None:
        """Passes the text on to the splitter, without the style, whose commas end no clause."""
        if self._start is None:
            return
        style, _ = split_style(self._start, allow_space=False)
        text = self._start.removeprefix(style)
        self._style = style
        self._start = None
        self._queue(self._splitter.feed(text))

    def _stall(self) -> None:
        """Queues the text that has no ending yet. Half a tag or a style waits for its rest."""
        self._stalls_at = math.inf
        if self._start is not None and not settled_length(self._start, is_start=True):
            return
        self._release_start()
        held = self._splitter.take_held()
        end = settled_length(held, is_start=False)
        self._queue([held[:end].strip()] if has_speech(held[:end]) else [])
        self._queue(self._splitter.feed(held[end:]))

    def _queue(self, sentences: list[str]) -> None:
        for sentence in sentences:
            if self._style and not has_speech(sentence):
                self._style += sentence
            else:
                self._sentences.append(self._style + sentence)
                self._style = ""
        self._has_news.set()
