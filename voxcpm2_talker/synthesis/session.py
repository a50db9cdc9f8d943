"""`SynthesisSession`: the one path from a text to its audio, for protocols, Python and books."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal, Self

from voxcpm2_talker.inputs.request import ANONYMOUS, Caller, Request
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.buffering.text_buffer import BufferLevel, TextBuffer
from voxcpm2_talker.synthesis.cutter import cut_passage
from voxcpm2_talker.synthesis.events import Audio, Event, Flushed, SentenceEnd, SentenceStart
from voxcpm2_talker.synthesis.generations import Generations, Usage
from voxcpm2_talker.synthesis.postprocess import Levels, Postprocessor
from voxcpm2_talker.synthesis.segment import Segment, SegmentCache
from voxcpm2_talker.synthesis.segment_queue import SegmentQueue
from voxcpm2_talker.synthesis.source import SharedClip, SpeechSource
from voxcpm2_talker.synthesis.spans import NO_SPAN, Span
from voxcpm2_talker.synthesis.tagged_voices import TaggedVoices
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.synthesis.words import Aligner
from voxcpm2_talker.text.preparer import Dialect, TextPreparer
from voxcpm2_talker.text.tags import Pause

# "live" yields audio as it is made. "segments" yields each once it is whole, so any may be made
# again. "whole" is the same for a client that wants all or nothing: it fails as soon as any does.
Pace = Literal["live", "segments", "whole"]

LEAD_SECONDS = 1  # a segment should start this long before playback needs it


@dataclass(frozen=True)
class SegmentPlan:
    """A text that has been cut already, such as a book, and whose voices have been applied."""

    parts: Iterable[Segment | Pause]
    voices: Mapping[str | None, Request]  # for each `Segment.voice`
    cache: SegmentCache | None = None


class SynthesisSession:
    """Speaks a text that may still be growing. Iterate over it for the events, in order.

    A segment that fails raises its error, after all that comes before it. If the text comes in
    sentences, the error ends only its sentence. Whoever stops iterating early must `cancel`.
    """

    def __init__(
        self,
        source: SpeechSource,
        request: Request,
        pace: Pace,
        *,
        caller: Caller = ANONYMOUS,
        request_id: str = "speech",
        text: TextBuffer | None = None,
        plan: SegmentPlan | None = None,
        dialect: Dialect = "ours",
        preparer: TextPreparer | None = None,
        clip: SharedClip | None = None,
        anchor: VoiceAnchor | None = None,
        live_stream: LiveStream | None = None,
        levels: Levels | None = None,
        aligner: Aligner | None = None,
        span: Span = NO_SPAN,
    ) -> None:
        """`text` or `plan` replaces the request's text, and `clip` its `ref_audio`.

        Sessions that share an `anchor` keep one voice. With an `aligner`, words are timed.
        With the `preparer` of an earlier session, this one keeps its style and its open tags.
        """
        self.request = request
        self.caller = caller
        self.text = text or TextBuffer("" if plan else request.text)
        self.busy_since = time.monotonic()  # when it last got text after having had none
        self.clip_samples = 0  # that each prompt carries, once the session is prepared
        self.segment_count = 0  # of the text that has been cut so far
        self.idle_since = math.inf  # when it began to wait for text, with all its audio taken
        self.preparer = preparer or TextPreparer(request, source.segment_size, dialect=dialect)
        self._source = source
        self._pace = pace
        self._span = span
        self._anchor = anchor
        self._tagged_voices = TaggedVoices(source, request)
        self._max_rate = 0.0  # of the segments so far
        watermarker = None if plan else source.watermarker  # a book marks only what it writes
        self._postprocessor = Postprocessor(
            request, source.sample_rate, levels or Levels(), aligner, watermarker
        )
        self._live_stream = live_stream or LiveStream(request.speed)
        self._voices: dict[str | None, Request] = dict(plan.voices) if plan else {None: request}
        self._main = self._new_queue()
        self._queues = deque([self._main])  # any sentences come first, each in a queue of its own
        self._unannounced: dict[SegmentQueue, str] = {}  # sentences, until their `SentenceStart`
        self._has_changed = asyncio.Event()
        self._generations = Generations(
            source,
            self._queues,
            self._live_stream if pace == "live" else None,
            plan.cache if plan else None,
            request_id,
            self._has_changed.set,
            span,
        )
        self._is_prepared = plan is not None
        self._is_cancelled = False
        self._is_all_cut = False
        self._failure: Exception | None = None
        if clip:
            self._generations.use_clip(request.ref_audio, clip)
        if plan:
            self._main.add(plan.parts)
            self.segment_count = self._main.segment_count

    def push(self, text: str) -> None:
        self.text.push(text)
        self._has_changed.set()

    def flush(self) -> None:
        """Speaks what has been pushed, and yields `Flushed` after its audio."""
        self.text.flush()
        self._has_changed.set()

    def close(self) -> Self:
        """Speaks what has been pushed, and says that no more will come."""
        self.text.close()
        self._has_changed.set()
        return self

    def cancel(self) -> None:
        """Aborts every generation, and ends the iteration."""
        self._is_cancelled = True
        self._live_stream.leave()
        self._generations.cancel()
        self._has_changed.set()

    def fail(self, error: Exception) -> None:
        """Aborts every generation, and has the iteration raise this error."""
        self._failure = error
        self._generations.cancel()
        self._has_changed.set()

    async def aclose(self) -> None:
        """Cancels, and waits until the engine has been told and the permits are free."""
        self.cancel()
        await self._generations.wait_for_aborts()

    @property
    def sample_rate(self) -> int:
        """The rate of the audio that the session yields."""
        return self._postprocessor.sample_rate

    @property
    def seed(self) -> int:
        return self._main.seed

    @property
    def usage(self) -> Usage:
        return self._generations.usage

    @property
    def is_idle(self) -> bool:
        """Whether all its text has been spoken, though more may come."""
        return self._has_no_segment() and not self.text.unspoken

    @property
    def failed_segment(self) -> int | None:
        """The index at which the text ended with an error. A later one may have failed first."""
        return self._main.failed_segment

    @property
    def finish_reason(self) -> FinishReason | None:
        """Why the text ended, or None until its last audio has been yielded."""
        return self._main.finish_reason if self._main.is_over else None

    async def cut(self) -> None:
        """Cuts the text that is ready to be spoken into segments. Iterating does so by itself."""
        while passage := self.text.take(self._buffer_level()):
            if self._has_no_segment():
                self.busy_since = time.monotonic()
            if isinstance(passage, Flushed):
                self._main.add([passage])
            elif self.text.gives_sentences:
                await self._add_sentence(passage)
            else:
                self._main.add(await self._segments_of(passage))
                self._main.is_continued = self.text.has_words_ready
        if self.text.is_spent and not self._is_all_cut:
            self._is_all_cut = True
            self._main.add(self.preparer.finish())
            self._main.close()

    async def prepare(self, has_begun: bool = False) -> None:
        """Raises whatever refuses the request, and starts nothing. Iterating does so by itself.

        A later part of work that `has_begun` waits for a permit, where new work is refused.
        """
        if self._is_prepared:
            return
        await self.cut()
        admission = self._source.admission
        live_stream = self._live_stream if self._pace == "live" else None
        self._reserve_for(0)
        with self._span.child("queue"):
            permit = await (admission.wait if has_begun else admission.enter)(live_stream)
        try:
            with self._span.child("voice"):
                request = self._voices[None] = await self._tagged_voices.apply(self.request)
            if prompt := await self._generations.reserve_first(permit):
                self.clip_samples = prompt.clip_samples
            else:  # the first segment, when it comes, need not wait for this
                await self._generations.read_clip(request)
        except BaseException:
            permit.release()
            raise
        self._is_prepared = True

    def start(self) -> None:
        """Starts the segments of a prepared session that are due, ahead of the iteration."""
        if self._is_prepared and not (self._is_cancelled or self._failure):
            self._generations.start_due()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        event = None
        try:
            event = await self._next_event()
        finally:
            if event is None:
                self.cancel()
        if event is None:
            raise StopAsyncIteration
        return event

    async def _next_event(self) -> Event | None:
        while not self._is_cancelled:
            self._has_changed.clear()
            await self.cut()
            await self._prepare_next_text()
            if self._is_cancelled:
                break
            if self._failure:
                raise self._failure
            queue = self._queues[0]
            if self._pace == "whole":
                queue.abort_if_any_failed()
            self.start()
            if queue in self._unannounced:
                return SentenceStart(self._unannounced.pop(queue))
            if event := queue.next_event():
                return await self._postprocessed(event) if isinstance(event, Audio) else event
            if queue.is_over:
                return self._end_text(queue)
            await self._postprocessor.warm_up()
            await self._wait_for_a_change()
        return None

    async def _prepare_next_text(self) -> None:
        """Prepares the session. A refusal ends only a sentence, and the next one asks again."""
        queue = self._queues[0]
        if not self.text.gives_sentences:
            await self.prepare()
        elif queue is not self._main and not queue.is_over:
            try:
                await self.prepare()
            except Exception as error:
                queue.abort(error)

    def _end_text(self, queue: SegmentQueue) -> SentenceEnd | None:
        if queue is self._main:
            if queue.error:
                raise queue.error
            return None
        self._generations.abort(self._queues.popleft())
        self._postprocessor.restart()
        return SentenceEnd(queue.finish_reason, queue.error)

    async def _postprocessed(self, audio: Audio) -> Audio:
        seconds = len(audio.samples) / self._source.sample_rate
        rate = audio.segment.text.rate if audio.segment else 1
        self._live_stream.record_sent(seconds / rate, time.monotonic())
        return await self._postprocessor.process(audio)

    async def _add_sentence(self, sentence: str) -> None:
        queue = self._new_queue()
        try:
            queue.add(await self._segments_of(sentence))
        except Exception as error:
            queue.abort(error)
        queue.close()
        if queue.error or not queue.is_over:
            self._queues.insert(len(self._queues) - 1, queue)
            self._unannounced[queue] = sentence

    async def _segments_of(self, passage: str) -> list[Segment | Pause]:
        prepared = await cut_passage(self.preparer, passage)
        texts = [part for part in prepared if not isinstance(part, Pause)]
        self._voices |= await self._tagged_voices.find(text.voice for text in texts if text.voice)
        self._reserve_for(max((text.rate for text in texts), default=0))
        parts: list[Segment | Pause] = []
        for part in prepared:
            if isinstance(part, Pause):
                parts.append(part)
            else:
                parts.append(Segment(self.segment_count, part, part.voice))
                self.segment_count += 1
        return parts

    def _reserve_for(self, rate: float) -> None:
        """Has admission count the stream at the fastest rate that its text has had."""
        self._max_rate = max(self._max_rate, rate)
        self._live_stream.ask_for(self._source.solver_of(self.request), self._max_rate or 1)

    def _new_queue(self) -> SegmentQueue:
        rate = self._source.sample_rate
        return SegmentQueue(self._voices, rate, buffered=self._pace != "live", anchor=self._anchor)

    def _has_no_segment(self) -> bool:
        return not any(queue.in_flight or queue.has_unstarted for queue in self._queues)

    def _buffer_level(self) -> BufferLevel:
        has_room = self._generations.has_room and len(self._queues) <= self._source.ahead
        runs_out_at = self._live_stream.playback.runs_out_at
        by = runs_out_at - LEAD_SECONDS if self._has_no_segment() else math.inf
        return BufferLevel(has_room, by)

    async def _wait_for_a_change(self) -> None:
        seconds = self.text.due_at(self._buffer_level()) - time.monotonic()
        self.idle_since = time.monotonic() if self.is_idle else math.inf
        with suppress(TimeoutError):
            async with asyncio.timeout(None if seconds == math.inf else max(0, seconds)):
                await self._has_changed.wait()
        self.idle_since = math.inf
