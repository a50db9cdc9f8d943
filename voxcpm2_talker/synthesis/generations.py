"""Runs a session's segments on the engine, each as a task, and files their audio in its queue."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass

from voxcpm2_talker.errors import GenerationError, ReplicaLostError
from voxcpm2_talker.inputs.prompt_clip import PromptClip
from voxcpm2_talker.inputs.request import Request, is_blank
from voxcpm2_talker.scheduling.admission import Permit
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.live_stream import PAUSE_SECONDS, LiveStream
from voxcpm2_talker.step.plan import Prompt
from voxcpm2_talker.synthesis.segment import Segment
from voxcpm2_talker.synthesis.segment_queue import SegmentQueue
from voxcpm2_talker.synthesis.synthesizer import SharedClip, Synthesizer


@dataclass
class Usage:
    """Summed over all generations, those that were made again included."""

    text_tokens: int = 0
    patches: int = 0


class Generations:
    def __init__(
        self,
        synthesizer: Synthesizer,
        queue: SegmentQueue,
        live_stream: LiveStream | None,
        request_id: str,
        on_news: Callable[[], None],
    ) -> None:
        self.usage = Usage()
        self.errors: dict[int, Exception] = {}  # by segment
        self._synthesizer, self._queue = synthesizer, queue
        self._request_id, self._on_news = request_id, on_news
        self._live_stream, self._first_order = (
            live_stream,
            live_stream.next_session() if live_stream else 0,
        )
        self._kept: tuple[Permit, asyncio.TimerHandle] | None = None
        self._is_cancelled = False
        self._clip: tuple[object, SharedClip] | None = None  # with the `ref_audio` that it reads
        self._reserved: dict[Segment, tuple[Permit, Prompt]] = {}
        self._unstarted: list[Segment] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._aborting: list[asyncio.Task[None]] = []

    def use_clip(self, ref_audio: object, clip: SharedClip) -> None:
        self._clip = ref_audio, clip

    async def reserve_first(self, place: Permit) -> Prompt | None:
        """Builds the first prompt, whose faults are then the request's, and starts nothing."""
        for segment in self._queue.due():  # one at most, until some audio has been heard
            self._unstarted.append(segment)
            self._reserved[segment] = place, (prompt := await self._prompt(segment))
            return prompt
        place.release()
        return None

    async def read_clip(self, request: Request) -> None:
        """For a text that is yet to come, so that its first segment need not wait for this."""
        await self._clip_of(request)

    def start_due(self) -> None:
        due, self._unstarted = [*self._unstarted, *self._queue.due()], []
        for segment in due:
            self._tasks.add(task := asyncio.create_task(self._run(segment)))
            task.add_done_callback(self._tasks.discard)

    def cancel(self) -> None:
        """Each task is cancelled once, since a second time would interrupt its abort."""
        self._is_cancelled = True
        self._release_kept()
        while self._tasks:
            self._aborting.append(self._tasks.pop())
            self._aborting[-1].cancel()
        while self._reserved:
            self._reserved.popitem()[1][0].release()

    async def wait_for_aborts(self) -> None:
        if self._aborting:
            await asyncio.wait(self._aborting)

    async def _run(self, segment: Segment) -> None:
        place, prompt = self._reserved.pop(segment, (None, None))
        try:
            place = place or self._take_kept()
            place = place or await self._synthesizer.admission.wait(self._live_stream)
            await self._generate_on_any_replica(segment, prompt or await self._prompt(segment))
        except Exception as error:  # the session raises it, when the text gets there
            self.errors[segment.index] = error
            self._queue.end(segment, "error")
        finally:
            if place:
                self._keep_or_release(place)
            self._on_news()

    def _keep_or_release(self, place: Permit) -> None:
        """A newcomer must not take a listener's last place between two of its segments."""
        is_last = self._live_stream is not None and self._live_stream.places == 1
        if is_last and self._queue.has_unstarted and not self._is_cancelled:
            timer = asyncio.get_running_loop().call_later(PAUSE_SECONDS, self._release_kept)
            self._kept = place, timer
        else:
            place.release()

    def _take_kept(self) -> Permit | None:
        if self._kept is None:
            return None
        (place, timer), self._kept = self._kept, None
        timer.cancel()
        return place

    def _release_kept(self) -> None:
        if place := self._take_kept():
            place.release()

    def _deadline(self, segment: Segment) -> Deadline | None:
        if self._live_stream is None:
            return None
        order, unsent = self._first_order + segment.index, self._queue.unsent_before(segment)
        return self._live_stream.deadline(order, unsent, time.monotonic())

    async def _generate_on_any_replica(self, segment: Segment, prompt: Prompt) -> None:
        """Only once more, in case it is this prompt that kills them."""
        try:
            await self._generate(segment, prompt)
        except ReplicaLostError:
            if segment.has_begun or not await self._synthesizer.client.is_healthy():
                raise
            segment.audio.clear()
            await self._generate(segment, prompt)

    async def _generate(self, segment: Segment, prompt: Prompt) -> None:
        client, config = self._synthesizer.client, self._synthesizer.prompts.config
        patch_length = config.samples_in * config.vae.out_sample_rate // config.vae.sample_rate
        name, reason = f"{self._request_id}-{segment.index}", None
        async with aclosing(client.generate(prompt, name, self._deadline(segment))) as made:
            async for chunk in made:
                reason = chunk.finish_reason
                self.usage.patches += len(chunk.audio) // patch_length
                self._queue.hear(segment, chunk.audio)
                if not reason:  # the last audio goes out with the news that it is the last
                    self._on_news()
        if not reason:
            raise GenerationError("the generation was cut off")
        self._queue.end(segment, reason)

    async def _prompt(self, segment: Segment) -> Prompt:
        clip = await self._clip_of(segment.written)
        prompt, tokens = await asyncio.to_thread(self._build, segment, clip)
        self.usage.text_tokens += tokens
        return prompt

    def _build(self, segment: Segment, clip: PromptClip | None) -> tuple[Prompt, int]:
        prompts, request = self._synthesizer.prompts, segment.request
        prompt = prompts.build(request, clip)
        texts = [
            text for text in (request.text, request.instructions) if text and not is_blank(text)
        ]
        return prompt, sum(len(prompts.tokenizer.encode(text)) for text in texts)

    async def _clip_of(self, request: Request) -> PromptClip | None:
        """A text's clip changes only while its opening grows into one."""
        if (source := request.ref_audio) is None:
            return None
        if self._clip is None or self._clip[0] is not source:
            self._clip = source, SharedClip.of(self._synthesizer, source)
        return await self._clip[1].read()
