"""What a session needs to have its segments spoken, in this process or by a server."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple, Protocol, Self

from voxcpm2_talker.audio.clips import Clip
from voxcpm2_talker.audio.watermark.marker import Watermarker
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.text.segment_size import SegmentSize


class BuiltPrompt(NamedTuple):
    prompt: Any  # in the form that its source generates from
    text_tokens: int = 0
    clip_samples: int = 0


class SpeechSource(Protocol):
    """Speaks single segments. `Synthesizer` does so on an engine, and a book may use a server."""

    sample_rate: int
    patch_samples: int
    ahead: int  # segments of one session that may be under way, or waiting to be yielded
    segment_size: SegmentSize
    admission: Admission
    watermarker: Watermarker | None

    def solver_of(self, request: Request) -> SolverSettings:
        """Returns the request's own settings, with the preset's for those that it leaves open."""

    async def apply_voice(self, request: Request) -> Request:
        """Returns the request with its voice in the form that `build_prompt` needs."""

    async def read_clip(self, clip: Clip) -> Any:
        """Returns the clip in the form that `build_prompt` needs."""

    def build_prompt(self, request: Request, clip: Any) -> BuiltPrompt:
        """Builds one segment's prompt. It blocks, so call it off the event loop."""

    def generate(
        self, prompt: Any, request_id: str, deadline: Deadline | None
    ) -> AsyncGenerator[Chunk, None]:
        """Yields the audio, as `EngineClient.generate` does."""

    async def is_healthy(self) -> bool: ...


class SharedClip:
    """A clip that is fetched and decoded on its first use, once for all sessions that have it."""

    def __init__(self, source: SpeechSource, fetch: Callable[[], Awaitable[Clip]]) -> None:
        self._source = source
        self._fetch = fetch
        self._lock = asyncio.Lock()
        self._clip: Any = None
        self._fault: str | None = None

    @classmethod
    def of(cls, source: SpeechSource, clip: Clip) -> Self:
        async def fetch() -> Clip:
            return clip

        return cls(source, fetch)

    async def read(self) -> Any:
        """Returns the decoded clip. A failed fetch is tried again, but a bad clip stays bad."""
        async with self._lock:
            if self._fault:
                raise RequestError(self._fault)
            if self._clip is None:
                fetched = await self._fetch()
                try:
                    self._clip = await self._source.read_clip(fetched)
                except RequestError as error:
                    self._fault = str(error)
                    raise
        return self._clip
