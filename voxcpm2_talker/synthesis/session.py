"""`SynthesisSession`: the one path from a text to its audio, for every protocol and for Python."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace
from typing import Literal, NoReturn, Self

from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.generations import Generations, Usage
from voxcpm2_talker.synthesis.segment_queue import Audio, SegmentQueue
from voxcpm2_talker.synthesis.synthesizer import SharedClip, Synthesizer
from voxcpm2_talker.synthesis.text_buffer import BufferLevel, TextBuffer
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.synthesis.words import Aligner, WordTimer
from voxcpm2_talker.text.script import Script
from voxcpm2_talker.text.tags import Pause
from voxcpm2_talker.text.wording import Wording

# "live" gives audio as it is made. "segments" gives each once it is whole, so any may be made
# again. "whole" is the same for a listener who wants all or nothing: it fails as soon as any does.
Pace = Literal["live", "segments", "whole"]

LEAD_SECONDS = 1  # a segment should start this long before its listener needs it


class SynthesisSession:
    """One voice speaking a text that may still be growing.

    Iterate over it for the audio, in order. A segment that fails raises its error, after all that
    comes before it. Whoever stops early must `cancel`.
    """

    def __init__(
        self,
        synthesizer: Synthesizer,
        request: Request,
        pace: Pace,
        *,
        clip: SharedClip | None = None,
        text: TextBuffer | None = None,
        script: Script | None = None,
        opening: VoiceAnchor | None = None,
        live_stream: LiveStream | None = None,
        speed: float = 1,
        aligner: Aligner | None = None,
        request_id: str = "speech",
    ) -> None:
        """`clip` and `text` stand for the request's own. With an `aligner`, words are timed.

        Sessions that share a `script` are parts of one text, and with an `opening`, of one call.
        A `live_stream` plays them in turn, and whoever made it makes it leave. Otherwise a live
        session has one of its own, who plays at `speed`.
        """
        self.sample_rate = rate = synthesizer.sample_rate
        self.text = text or TextBuffer(request.text)
        self.seconds = 0.0  # that have been given
        self.busy_since = time.monotonic()  # when it last got text after having had none
        self.clip_samples = 0  # that each prompt carries, once the session is prepared
        self.request = request
        self._synthesizer = synthesizer
        self._pace = pace
        self._script = script or Script(request, synthesizer.segment_size)
        self._timer = WordTimer(aligner, rate) if aligner else None
        self._has_news, self._own_live_stream = asyncio.Event(), LiveStream(speed)
        self._live_stream = (live_stream or self._own_live_stream) if pace == "live" else None
        self._queue = SegmentQueue(
            request, rate, buffered=pace != "live", ahead=synthesizer.ahead, opening=opening
        )
        self._generations = Generations(
            synthesizer, self._queue, self._live_stream, request_id, self._has_news.set
        )
        if clip:
            self._generations.use_clip(request.ref_audio, clip)
        self._is_prepared = self._is_cancelled = False
        self._failure: Exception | None = None

    def push(self, text: str) -> None:
        self.text.push(text)
        self._has_news.set()

    def flush(self) -> None:
        """Speaks what has been pushed, and marks its end in the audio."""
        self.text.flush()
        self._has_news.set()

    def close(self) -> Self:
        """Speaks what has been pushed, and says that no more will come."""
        self.text.close()
        self._has_news.set()
        return self

    def cancel(self) -> None:
        """Aborts every generation, and ends the iteration."""
        self._is_cancelled = True
        self._own_live_stream.leave()
        self._generations.cancel()
        self._has_news.set()

    def fail(self, error: Exception) -> None:
        """Aborts every generation, and has the iteration raise this."""
        self._failure = error
        self._generations.cancel()
        self._has_news.set()

    async def aclose(self) -> None:
        """Cancels, and waits until the engine has been told and its places are free."""
        self.cancel()
        await self._generations.wait_for_aborts()

    @property
    def seed(self) -> int:
        return self._queue.seed

    @property
    def usage(self) -> Usage:
        return self._generations.usage

    @property
    def is_idle(self) -> bool:
        """All its text has been spoken, though more may come."""
        return self._queue.is_idle and not self.text.unspoken

    @property
    def segment_count(self) -> int:
        """Of the text that has been cut so far."""
        return len(self._queue.texts)

    @property
    def failed_segment(self) -> int | None:
        """The text ends at the earliest segment that failed, which need not have failed first."""
        return min(self._generations.errors, default=None)

    @property
    def finish_reason(self) -> FinishReason | None:
        """None until the last audio has been given."""
        return self._queue.finish_reason if self._queue.is_over else None

    async def cut(self) -> None:
        """Cuts what is ready to be spoken into segments. Iterating does so by itself."""
        while passage := self.text.take(self._need()):
            if self.text.is_streamed and self._queue.is_idle:
                self.busy_since = time.monotonic()
            if isinstance(passage, str):
                self._queue.add(*await asyncio.to_thread(self._read, passage))
            else:
                self._queue.add([passage])
        if self.text.is_spent:
            self._script.check_end()
            self._queue.close()

    def _read(self, passage: str) -> tuple[list[str | Pause], Wording]:
        return self._script.read(passage), self._script.wording

    def _need(self) -> BufferLevel:
        playback = (self._live_stream or self._own_live_stream).playback
        by = playback.runs_out_at - LEAD_SECONDS if self._queue.is_idle else math.inf
        return BufferLevel(self._queue.has_room, by)

    async def prepare(self, has_begun: bool = False) -> None:
        """Raises whatever refuses the request, and starts nothing. Iterating does so by itself.

        The later part of a text that `has_begun` waits for room, where a new text is refused.
        """
        if self._is_prepared:
            return
        await self.cut()
        admission, live_stream = self._synthesizer.admission, self._live_stream
        if live_stream:
            live_stream.ask_for(self._synthesizer.solver_of(self.request))
        place = await (admission.wait if has_begun else admission.enter)(live_stream)
        try:
            self._queue.speak_as(request := await self._synthesizer.apply_voice(self.request))
            if prompt := await self._generations.reserve_first(place):
                self.clip_samples = prompt.reference.numel() + prompt.continuation.numel()
            else:
                await self._generations.read_clip(request)
        except BaseException:
            place.release()
            raise
        self._is_prepared = True

    def start(self) -> None:
        """Begins the first segment of a prepared session, ahead of its listener."""
        if not self._is_cancelled:
            self._generations.start_due()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Audio:
        audio = None
        try:
            audio = await self._next_audio()
        finally:
            if audio is None:
                self.cancel()
        if audio is None:
            raise StopAsyncIteration
        return audio

    async def _next_audio(self) -> Audio | None:
        while not self._is_cancelled:
            self._has_news.clear()
            await self.prepare()
            await self.cut()
            if self._is_cancelled:
                break
            if self._failure:
                raise self._failure
            if self._generations.errors and (self._pace == "whole" or self._queue.is_over):
                self._fail()
            if self._queue.is_over:
                break
            self._generations.start_due()
            if audio := next(self._queue.ready(), None):
                return await self._timed(self._checked(audio))
            await self._wait_for_news()
        return None

    async def _wait_for_news(self) -> None:
        seconds = self.text.due_at(self._need()) - time.monotonic()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else max(0, seconds)):
                await self._has_news.wait()

    async def _timed(self, audio: Audio) -> Audio:
        self.seconds += (seconds := len(audio.samples) / self.sample_rate)
        (self._live_stream or self._own_live_stream).hear(seconds, time.monotonic())
        if self._timer:
            self._timer.hear(audio.samples, is_speech=bool(audio.text))
            if audio.ends_segment:
                words = await asyncio.to_thread(self._timer.end_segment, audio.text)
                return replace(audio, words=words)
        return audio

    def _checked(self, audio: Audio) -> Audio:
        """A failed segment gives the audio that it made, but no end."""
        if self._queue.finish_reason != "error":
            return audio
        if not len(audio.samples):
            self._fail()
        return replace(audio, ends_segment=False)

    def _fail(self) -> NoReturn:
        raise self._generations.errors[min(self._generations.errors)]
