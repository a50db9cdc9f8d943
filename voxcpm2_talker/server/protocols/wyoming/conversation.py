"""Reads one connection's events, and speaks its texts in the order of their arrival."""

import asyncio
import time
from collections import deque

import anyio
from anyio.abc import TaskGroup
from wyoming.event import Event
from wyoming.ping import Pong

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.parsing import validated
from voxcpm2_talker.server.protocols.connection import MAX_UNSPOKEN
from voxcpm2_talker.server.protocols.wyoming import schemas
from voxcpm2_talker.server.protocols.wyoming.speech import Speech
from voxcpm2_talker.server.protocols.wyoming.stream import EventStream, FramingError
from voxcpm2_talker.server.service import Service

MAX_WAITING = 32  # responses on one connection
FIRST_EVENT_SECONDS = 20
IDLE_SECONDS = 300
# Home Assistant ignores `error`, and learns that a `synthesize` has failed when the connection
# closes. An `audio-stop` would pass the partial audio off as whole.
SECONDS_AFTER_FAILURE = 2


class WyomingConversation:
    """Reads in one task and writes in another, so that it sees at once when the client leaves."""

    def __init__(self, service: Service, stream: EventStream) -> None:
        self.last_error: ApiError | None = None  # to be sent as the connection closes
        self._service = service
        self._stream = stream
        self._waiting: deque[Speech] = deque()  # the first is being spoken
        self._open: Speech | None = None  # between `synthesize-start` and `synthesize-stop`
        self._has_changed = asyncio.Event()
        self._idle_seconds = FIRST_EVENT_SECONDS
        self._has_just_failed = False

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    async def converse(self, group: TaskGroup) -> None:
        group.start_soon(self._read)
        group.start_soon(self._speak)
        while not self._should_close():
            await anyio.sleep(0.05 if self._service.drain.cause else 0.5)
        group.cancel_scope.cancel()

    def _should_close(self) -> bool:
        if not self.last_error and (error := self._service.keys.recheck(self._stream.call)):
            self.last_error = error
            self._service.end_call(self._stream.call, error)
        quiet_seconds = time.monotonic() - self._stream.active_at
        if quiet_seconds > self._idle_seconds:
            why = f"no event was sent or read for {self._idle_seconds} s"
            self.last_error = self.last_error or ApiError(408, why)
            return True
        has_failed = self._has_just_failed and quiet_seconds > SECONDS_AFTER_FAILURE
        is_ending = self.last_error is not None or self._service.drain.closes_idle_sockets
        return self.is_idle and (has_failed or is_ending)

    async def _read(self) -> None:
        while not self.last_error:
            try:
                with as_api_errors():
                    event = await self._stream.receive()
                    self._idle_seconds = IDLE_SECONDS
                    self._has_just_failed = False
                    await self._answer(event)
            except ApiError as error:
                await self._refuse(error)
            self._has_changed.set()

    async def _refuse(self, error: ApiError) -> None:
        """Ends any open text with the error, since words would otherwise be missing from it."""
        if isinstance(error, FramingError):
            self.last_error = error
        if self._open and not self._open.error:
            self._open.fail(error)
        elif not self.last_error:
            await self._stream.send_error(error)

    async def _answer(self, event: Event) -> None:
        """Handles an event. As the protocol asks, one of an unknown type is ignored."""
        match event.type:
            case "describe":
                voices = self._service.synthesizer_for(self._stream.call).voices
                await self._stream.send(await asyncio.to_thread(schemas.describe, voices))
            case "ping":
                await self._stream.send(Pong(validated(schemas.PingData, event.data).text))
            case "synthesize" if not self._open:  # in a stream, it only repeats the chunks
                self._begin(event, is_streamed=False).close()
            case "synthesize-start":
                if self._open:
                    self._open.fail(ApiError(400, "synthesize-start came before synthesize-stop"))
                self._open = self._begin(event, is_streamed=True)
            case "synthesize-chunk" if self._open:
                self._add(self._open, validated(schemas.ChunkData, event.data).text)
            case "synthesize-stop" if self._open:
                self._open.close()
                self._open = None
            case "synthesize-chunk" | "synthesize-stop":
                raise RequestError(f"{event.type} needs a synthesize-start before it")

    def _begin(self, event: Event, is_streamed: bool) -> Speech:
        """Queues a response. One that is refused keeps its place, so its error comes in order."""
        if len(self._waiting) >= MAX_WAITING:
            raise ApiError(429, f"at most {MAX_WAITING} texts may wait on a connection")
        speech = Speech(self._stream, is_streamed)
        self._waiting.append(speech)
        try:
            with as_api_errors():
                speech.open(self._service, validated(schemas.StartData, event.data))
                if not is_streamed:
                    self._add(speech, _whole_text(event))
        except ApiError as error:
            speech.fail(error)
        return speech

    def _add(self, speech: Speech, text: str) -> None:
        if sum(each.unspoken for each in self._waiting) + len(text) > MAX_UNSPOKEN:
            raise TooLongError(f"a connection holds at most {MAX_UNSPOKEN} unspoken characters")
        speech.add(text)

    async def _speak(self) -> None:
        while True:
            self._has_changed.clear()
            if self._waiting:
                await self._waiting[0].speak()
                spoken = self._waiting.popleft()
                self._has_just_failed = bool(spoken.error) and not spoken.is_streamed
            else:
                await self._has_changed.wait()


def _whole_text(event: Event) -> str:
    text = validated(schemas.ChunkData, event.data).text
    if not has_speech(text):
        raise RequestError("the text has nothing to speak")
    return text
