"""`/v1/audio/speech/stream`: reads vllm-omni's protocol for text that is still being written."""

import asyncio
from collections import deque
from typing import Any

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.server.errors import ApiError, invalid
from voxcpm2_talker.server.protocols.connection import MAX_TEXT_MESSAGE, Connection, check_unspoken
from voxcpm2_talker.server.protocols.omni_socket.speaker import Speaker, error_event
from voxcpm2_talker.server.protocols.omni_socket.utterances import Setup, Utterance
from voxcpm2_talker.server.protocols.openai import ignored
from voxcpm2_talker.server.schemas import (
    EXTRA_PARAMS,
    SESSION_FIELDS,
    SessionConfig,
)
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor

CONFIG_SECONDS = 10
MAX_CONFIG_MESSAGE = 4 << 20  # it may hold a clip
MAX_UTTERANCES = 1024  # that wait to be spoken
MAX_WAITING_CONFIGS = 8 * MAX_CONFIG_MESSAGE


class SpeechSocket:
    """Reads in one task and speaks in another, so it can be told to stop at any moment."""

    _setup: Setup

    def __init__(self, connection: Connection) -> None:
        self._connection, self._is_configured = connection, False
        self._waiting: deque[Utterance] = deque()  # the first is being spoken
        self._open: Utterance | None = None
        self._count, self._is_closing, self._has_news = 0, False, asyncio.Event()

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    async def converse(self, group: TaskGroup) -> None:
        if await self._read_first_config():
            group.start_soon(self._read)
            await self._speak()
        await self._connection.close()
        group.cancel_scope.cancel()

    async def _read_first_config(self) -> bool:
        """Until there is one, any fault ends the connection."""
        with anyio.move_on_after(CONFIG_SECONDS):
            await self._read_one()
            return self._is_configured
        await self._connection.send(error_event("Timeout waiting for session.config"))
        return False

    async def _read(self) -> None:
        while True:
            await self._read_one()
            self._has_news.set()

    async def _read_one(self) -> None:
        try:
            event, length = await self._connection.receive(MAX_CONFIG_MESSAGE)
            if not self._is_closing or event.get("type") == "input.cancel":
                self._answer(event, length)
        except RequestError as error:
            await self._connection.send(error_event(str(error)))

    def _answer(self, event: dict[str, Any], length: int) -> None:
        match event.get("type"):
            case "session.config":
                self._configure(event, length)
            case kind if not self._is_configured:
                raise RequestError(f"Expected session.config, got: {kind!s:.60}")
            case _ if length > MAX_TEXT_MESSAGE:
                raise RequestError("input.text message too large")
            case "input.text":
                self._add(event.get("text", ""))
            case "input.done":
                self._utterance().finish()
                self._open = None
            case "input.cancel":
                for utterance in self._waiting:
                    utterance.cancel()
                self._open = None
            case "session.close":
                self._is_closing = True
                if self._open:
                    self._open.abandon()
            case kind:
                raise RequestError(f"Unknown message type: {kind!s:.60}")

    def _add(self, text: object) -> None:
        if not isinstance(text, str):
            raise RequestError("input.text requires a string value")
        if text:
            check_unspoken(sum(each.unspoken for each in self._waiting) + len(text))
            self._utterance().add(text)

    def _utterance(self) -> Utterance:
        if self._open is None:
            setups = {self._setup, *(each.setup for each in self._waiting)}
            if len(self._waiting) >= MAX_UTTERANCES:
                raise RequestError(f"at most {MAX_UTTERANCES} utterances may wait on a WebSocket")
            if sum(setup.length for setup in setups) > MAX_WAITING_CONFIGS:
                raise RequestError("the utterances that wait have over 32 MiB of configs")
            self._open, self._count = Utterance(self._count, self._setup), self._count + 1
            self._waiting.append(self._open)
        return self._open

    def _configure(self, event: dict[str, Any], length: int) -> None:
        """A config that is refused leaves the last one in force."""
        if self._open:
            raise RequestError(
                "session.config cannot be applied while an utterance is in progress; "
                "send input.done first"
            )
        service = self._connection.service
        try:
            config = SessionConfig.model_validate(event)
            service.check_model(config.model)
            opening, clip = self._opening_for(config), service.clip_at(config.ref_audio)
            names = ignored.few_of(_unused(event))
            self._setup = Setup(config, service.synthesizer, clip, opening, names, length)
        except (ValidationError, ApiError, RequestError) as error:
            why = invalid(error) if isinstance(error, ValidationError) else error
            raise RequestError(f"Invalid session config: {why}") from error
        self._is_configured = True

    def _opening_for(self, config: SessionConfig) -> VoiceAnchor | None:
        """With a seed, a sentence must sound as it does over HTTP, whatever came before it."""
        if config.seed is not None:
            return None
        is_same = self._is_configured and config.instructions == self._setup.config.instructions
        kept = self._setup.opening if is_same else None
        return kept or VoiceAnchor(self._connection.service.synthesizer.sample_rate)

    async def _speak(self) -> None:
        while self._waiting or not self._is_closing:
            self._has_news.clear()
            if self._waiting:
                await Speaker(self._connection, self._waiting[0]).speak()
                self._waiting.popleft()
            else:
                await self._has_news.wait()


def _unused(config: dict[str, Any]) -> list[str]:
    unknown = ignored.among(config.get("extra_params") or {}, EXTRA_PARAMS)
    return [*ignored.among(config, SESSION_FIELDS), *(f"extra_params.{key}" for key in unknown)]
