"""Speaks the open responses of one socket."""

import asyncio
import time
from dataclasses import dataclass, field
from functools import partial
from itertools import islice

import anyio
from anyio.abc import TaskGroup

from voxcpm2_talker.audio.encoders import Pipe
from voxcpm2_talker.inputs.request import Request, has_speech
from voxcpm2_talker.server.errors import ApiError, as_api_errors
from voxcpm2_talker.server.parsing import ParsedSpeechRequest
from voxcpm2_talker.server.protocols.connection import Connection
from voxcpm2_talker.server.protocols.encoding import encode
from voxcpm2_talker.server.protocols.realtime.events import ResponseEvents
from voxcpm2_talker.server.protocols.realtime.playlist import Playlist, ResponseStream
from voxcpm2_talker.server.usage.meter import Meter
from voxcpm2_talker.synthesis.buffering.text_buffer import TextBuffer
from voxcpm2_talker.synthesis.events import Event
from voxcpm2_talker.synthesis.generations import Usage
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor


@dataclass(eq=False)
class Response:
    """A response, from its `response.created` to its `response.done`."""

    text: str
    parsed: ParsedSpeechRequest
    request: Request  # without the text
    anchor: VoiceAnchor | None  # keeps the voice, if the request names none
    events: ResponseEvents
    characters: int  # of the messages that it came in
    meter: Meter
    usage: Usage = field(default_factory=Usage)
    has_started: bool = False
    has_audio: bool = False
    interruption: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    has_stopped: asyncio.Event = field(default_factory=asyncio.Event)

    def may_start_beside(self, earlier: "Response") -> bool:
        """Whether it would neither delay the earlier one's first audio, nor lack its voice."""
        awaits_voice = self.anchor is not None and not self.anchor.is_settled
        return earlier.has_audio and not awaits_voice


class Responses:
    """Speaks the oldest open response and the one after it. The others wait, and hold no permit."""

    def __init__(self, connection: Connection, group: TaskGroup) -> None:
        self.open: dict[str, Response] = {}
        self.unended = 0  # the open ones, and those whose ending is being sent
        self._connection = connection
        self._group = group
        self._playlist = Playlist()
        self._streams: dict[Response, ResponseStream] = {}

    async def add(self, response: Response) -> None:
        await response.events.created()
        self.open[response.events.id] = response
        self.unended += 1
        self._streams[response] = self._playlist.add(response.request.speed)
        self._start_due()

    async def cancel(self, responses: list[Response]) -> None:
        """Stops the responses, and ends each once it sends no audio and holds no permit."""
        for response in responses:
            response.interruption.cancel()
            self._remove(response, is_whole=False)
        for response in responses:
            if response.has_started:
                await response.has_stopped.wait()
            await self._end(response, "cancelled")

    def close(self) -> None:
        self._playlist.close()

    def _start_due(self) -> None:
        earlier = None
        for response in islice(self.open.values(), 2):
            if not response.has_started and (not earlier or response.may_start_beside(earlier)):
                response.has_started = True
                self._group.start_soon(self._run, response, self._streams[response])
            earlier = response

    async def _run(self, response: Response, stream: ResponseStream) -> None:
        outcome: str | ApiError = "stop"
        try:
            with response.interruption, as_api_errors():
                if has_speech(response.text):
                    outcome = await self._speak(response, stream)
        except ApiError as error:
            outcome = error
        finally:
            response.has_stopped.set()
        if not response.interruption.cancel_called:  # or else `cancel` ends it
            self._remove(response, is_whole=not isinstance(outcome, ApiError))
            await self._end(response, outcome)

    async def _speak(self, response: Response, stream: ResponseStream) -> str:
        """Sends the response's output, and returns why it ended."""
        session = self._connection.service.session(
            response.parsed,
            response.request,
            self._connection.call,
            text=TextBuffer(response.text),
            anchor=response.anchor,
            live_stream=stream,
            meter=response.meter,
        ).close()
        response.usage = session.usage
        pipe = Pipe()
        try:
            await session.prepare(self._playlist.has_begun(time.monotonic()))
            session.start()
            await response.events.begin_output()
            send_audio = partial(self._send_audio, response, pipe)
            await encode(session, response.parsed.encoding, pipe, send_audio)
        finally:
            with anyio.CancelScope(shield=True):
                await session.aclose()
        return str(session.finish_reason)

    async def _send_audio(self, response: Response, pipe: Pipe, event: Event) -> None:
        await self._connection.pacer.wait_to_send(event)
        if encoded := pipe.drain():
            await response.events.audio(encoded)
            response.has_audio = True
            self._start_due()

    def _remove(self, response: Response, is_whole: bool) -> None:
        del self.open[response.events.id]
        self._playlist.remove(self._streams.pop(response), is_whole, time.monotonic())

    async def _end(self, response: Response, outcome: str | ApiError) -> None:
        if isinstance(outcome, ApiError):  # a response may end without ever having a session
            response.meter.record_error(outcome)
        elif outcome != "cancelled":
            response.meter.record_all_made()
        response.meter.end()
        await response.events.done(outcome, response.usage)
        self.unended -= 1
        self._start_due()
