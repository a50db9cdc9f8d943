"""Decides when a session's segments start, and runs each as a task, with its further attempts."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

import numpy as np

from voxcpm2_talker.errors import GenerationError, ReplicaLostError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.scheduling.admission import Permit
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.live_stream import PAUSE_SECONDS, LiveStream
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.segment import BAD, MAX_ATTEMPTS, Generation, Segment, SegmentCache
from voxcpm2_talker.synthesis.segment_queue import SegmentQueue
from voxcpm2_talker.synthesis.source import BuiltPrompt, SharedClip, SpeechSource
from voxcpm2_talker.synthesis.spans import NO_SPAN, Span


@dataclass
class Usage:
    """Token counts, summed over all generations, those that were made again included."""

    text_tokens: int = 0
    patches: int = 0


class Generations:
    def __init__(
        self,
        source: SpeechSource,
        queues: deque[SegmentQueue],
        live_stream: LiveStream | None,
        cache: SegmentCache | None,
        request_id: str,
        on_change: Callable[[], None],
        span: Span = NO_SPAN,
    ) -> None:
        """`queues` are the session's texts in order. They share one look-ahead."""
        self.usage = Usage()
        self._source = source
        self._queues = queues
        self._live_stream = live_stream
        self._cache = cache
        self._request_id = request_id
        self._on_change = on_change
        self._span = span
        self._has_audio = False
        self._is_cancelled = False
        self._clips: dict[int, tuple[object, SharedClip]] = {}  # by the id of a `ref_audio`
        self._traced_clips: set[SharedClip] = set()
        self._reserved: tuple[SegmentQueue, Generation, Permit] | None = None
        self._prompts: dict[Generation, BuiltPrompt] = {}  # built ahead of their generation
        self._kept: tuple[Permit, asyncio.TimerHandle] | None = None
        self._tasks: dict[asyncio.Task[None], SegmentQueue] = {}
        self._aborting: set[asyncio.Task[None]] = set()

    @property
    def has_room(self) -> bool:
        """Whether a further segment could start at once."""
        is_blocked = any(queue.has_unstarted for queue in self._queues)
        return self._room() > 0 and not (is_blocked or self._queues[-1].is_blocked)

    def use_clip(self, ref_audio: object, clip: SharedClip) -> None:
        self._clips[id(ref_audio)] = ref_audio, clip

    async def read_clip(self, request: Request) -> object:
        """Returns the request's decoded clip, if it has one. Each clip is decoded only once."""
        if request.ref_audio is None:
            return None
        if id(request.ref_audio) not in self._clips:
            self.use_clip(request.ref_audio, SharedClip.of(self._source, request.ref_audio))
        _, clip = self._clips[id(request.ref_audio)]
        span = NO_SPAN if clip in self._traced_clips else self._span.child("clip")
        self._traced_clips.add(clip)
        with span:
            return await clip.read()

    async def reserve_first(self, permit: Permit) -> BuiltPrompt | None:
        """Builds the first prompt, so that its faults refuse the request, and starts nothing."""
        queue = self._queues[0]
        for generation in queue.due(1):
            prompt = self._prompts[generation] = await self._build(generation)
            if not self._is_cancelled:
                self._reserved = queue, generation, permit
                return prompt
        permit.release()
        return None

    def start_due(self) -> None:
        if self._reserved:
            self._start(*self._reserved)
            self._reserved = None
        for queue in self._queues:
            for generation in queue.due(self._room()):
                self._start(queue, generation, None)
            if queue.blocks_later_texts:
                break

    def cancel(self) -> None:
        self._is_cancelled = True
        self._release_kept()
        for queue in self._queues:
            self.abort(queue)
        if self._reserved:
            self._reserved[2].release()
            self._reserved = None

    def abort(self, queue: SegmentQueue) -> None:
        """Cancels one text's tasks, each only once, since a second time would cut its abort off."""
        for task in [task for task, owner in self._tasks.items() if owner is queue]:
            del self._tasks[task]
            self._aborting.add(task)
            task.cancel()

    async def wait_for_aborts(self) -> None:
        if self._aborting:
            await asyncio.wait(self._aborting)

    def _room(self) -> int:
        """Returns how many more segments may start. The first audio waits for no other segment."""
        limit = self._source.ahead if self._has_audio else 1
        return limit - sum(queue.in_flight for queue in self._queues)

    def _start(self, queue: SegmentQueue, first: Generation, permit: Permit | None) -> None:
        held = [permit] if permit else []
        task = asyncio.create_task(self._run(queue, first, held))
        self._tasks[task] = queue
        task.add_done_callback(partial(self._forget, held))

    def _forget(self, held: list[Permit], task: asyncio.Task[None]) -> None:
        """Drops a task that has ended, and frees its permit if it was cancelled before it ran."""
        self._tasks.pop(task, None)
        self._aborting.discard(task)
        for permit in held:
            permit.release()

    async def _run(self, queue: SegmentQueue, first: Generation, held: list[Permit]) -> None:
        permit = held.pop() if held else self._take_kept()
        try:
            if permit is None:
                with self._span.child("queue", segment=first.segment.index):
                    permit = await self._source.admission.wait(self._live_stream)
            queue.end(await self._best_attempt(queue, first))
        except Exception as error:  # the session reports it when the text gets there
            queue.fail(first.segment, error)
        finally:
            if permit:
                self._keep_or_release(permit)
            self._on_change()

    async def _best_attempt(self, queue: SegmentQueue, first: Generation) -> Generation:
        """Generates a segment until an attempt is good, or no further one is allowed."""
        attempts = partial(queue.describe, first.segment)
        start = await self._cache.first_attempt(attempts) if self._cache else 0
        tried = []
        for attempt in range(start, start + MAX_ATTEMPTS):
            generation = queue.begin(first.segment, attempt) if attempt else first
            tried.append(generation)
            if self._cache:
                await self._load_or_generate(self._cache, generation)
                generation.badness = await self._cache.review(generation)
            else:
                await self._generate_on_any_replica(generation)
                is_cut_short = generation.finish_reason == "length"
                generation.badness = BAD * (is_cut_short and queue.may_retry(generation))
            if generation.badness < BAD:
                break
        best = min(reversed(tried), key=lambda each: each.badness)
        if self._cache:
            await self._cache.choose(attempts, tried, best)
        return best

    async def _load_or_generate(self, cache: SegmentCache, generation: Generation) -> None:
        """Leaves the generation's audio as one chunk, whether it was kept or is new."""
        whole = await cache.load(generation)
        if whole is None:
            try:
                await self._generate_on_any_replica(generation)
                whole = Chunk(np.concatenate(generation.audio), generation.finish_reason)
            finally:
                generation.audio.clear()
            await cache.store(generation, whole)
        self._has_audio = True
        generation.audio.append(whole.audio)
        generation.finish_reason = whole.finish_reason

    async def _generate_on_any_replica(self, generation: Generation) -> None:
        """Tries a second replica if the first dies, but no third: this prompt may kill them."""
        built = self._prompts.pop(generation, None) or await self._build(generation)
        try:
            await self._generate(generation, built)
        except ReplicaLostError:
            if generation.has_begun or not await self._source.is_healthy():
                raise
            generation.audio.clear()
            await self._generate(generation, built)

    async def _generate(self, generation: Generation, built: BuiltPrompt) -> None:
        index = generation.segment.index
        with self._span.child("segment", segment=index, attempt=generation.attempt) as span:
            await self._read_chunks(generation, built, span)
            span.set(finish_reason=str(generation.finish_reason))

    async def _read_chunks(self, generation: Generation, built: BuiltPrompt, span: Span) -> None:
        name = f"{self._request_id}-{generation.segment.index}"
        deadline = self._deadline(generation.segment)
        is_first = True
        async with aclosing(self._source.generate(built.prompt, name, deadline)) as chunks:
            async for chunk in chunks:
                if is_first:
                    span.mark("first_chunk")
                    is_first = False
                self._has_audio = True
                self.usage.patches += len(chunk.audio) // self._source.patch_samples
                generation.audio.append(chunk.audio)
                generation.finish_reason = chunk.finish_reason
                if not chunk.finish_reason:  # the last audio is yielded together with its ending
                    self._on_change()
        if not generation.finish_reason:
            raise GenerationError("the generation was cut off")

    async def _build(self, generation: Generation) -> BuiltPrompt:
        clip = await self.read_clip(generation.written)
        built = await asyncio.to_thread(lambda: self._source.build_prompt(generation.request, clip))
        self.usage.text_tokens += built.text_tokens
        return built

    def _deadline(self, segment: Segment) -> Deadline | None:
        if self._live_stream is None:
            return None
        unsent = sum(queue.unsent_before(segment) for queue in self._queues)
        return self._live_stream.deadline(
            segment.index, unsent, time.monotonic(), segment.text.rate
        )

    def _keep_or_release(self, permit: Permit) -> None:
        """Keeps a live stream's last permit between two segments, so that no newcomer takes it."""
        is_last = self._live_stream is not None and self._live_stream.permits == 1
        has_more = any(queue.has_unstarted for queue in self._queues)
        if is_last and has_more and not self._is_cancelled:
            timer = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._release_kept)
            self._kept = permit, timer
        else:
            permit.release()

    def _take_kept(self) -> Permit | None:
        if self._kept is None:
            return None
        permit, timer = self._kept
        self._kept = None
        timer.cancel()
        return permit

    def _release_kept(self) -> None:
        if permit := self._take_kept():
            permit.release()
