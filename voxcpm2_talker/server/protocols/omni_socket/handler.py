"""`/v1/audio/speech/stream`: reads vllm-omni's protocol for text that is still being written."""

import asyncio
import itertools
from collections import deque
from typing import Any

import anyio
from anyio.abc import TaskGroup
from pydantic import ValidationError

from voxcpm2_talker.errors import GenerationError, RequestError
from voxcpm2_talker.inputs.request import TEXT_TO_COME
from voxcpm2_talker.server.errors import ApiError, invalid
from voxcpm2_talker.server.parsing import ParsedSpeechRequest, parse, read_body, with_lora
from voxcpm2_talker.server.protocols import ignored
from voxcpm2_talker.server.protocols.connection import MAX_TEXT_MESSAGE, Connection, check_unspoken
from voxcpm2_talker.server.protocols.omni_socket.utterance import (
    ParsedConfig,
    Utterance,
    error_event,
)
from voxcpm2_talker.server.schemas import EXTRA_PARAMS, SESSION_FIELDS, SessionConfig
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor

CONFIG_SECONDS = 10
MAX_CONFIG_MESSAGE = 4 << 20  # it may hold a clip
MAX_UTTERANCES = 1024  # that wait to be spoken
MAX_WAITING_CONFIGS = 8 * MAX_CONFIG_MESSAGE


class SpeechSocket:
    """Reads in one task and writes in another, so that it can be told to stop at any moment."""

    _setup: ParsedConfig

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._waiting: deque[Utterance] = deque()  # the first is being spoken
        self._open: Utterance | None = None  # the one that takes text
        self._indices = itertools.count()
        self._is_configured = False
        self._is_closing = False
        self._has_changed = asyncio.Event()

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
        """Returns whether the first message came in time, and was a valid config."""
        with anyio.move_on_after(CONFIG_SECONDS):
            await self._read_one()
            return self._is_configured
        await self._connection.send(error_event("Timeout waiting for session.config"))
        return False

    async def _read(self) -> None:
        while True:
            await self._read_one()
            self._has_changed.set()

    async def _read_one(self) -> None:
        try:
            event, length = await self._connection.receive(MAX_CONFIG_MESSAGE)
            if not self._is_closing or event.get("type") == "input.cancel":
                await self._answer(event, length)
        except (RequestError, GenerationError) as error:
            await self._connection.send(error_event(str(error)))

    async def _answer(self, event: dict[str, Any], length: int) -> None:
        match event.get("type"):
            case "session.config":
                await self._configure(event, length)
            case kind if not self._is_configured:
                raise RequestError(f"Expected session.config, got: {kind!s:.60}")
            case _ if length > MAX_TEXT_MESSAGE:
                raise RequestError("input.text message too large")
            case "input.text":
                self._add(event.get("text", ""))
            case "input.done":
                self._utterance().session.close()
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
            self._utterance().session.push(text)

    def _utterance(self) -> Utterance:
        if self._open is None:
            setups = {self._setup, *(each.setup for each in self._waiting)}
            if len(self._waiting) >= MAX_UTTERANCES:
                raise RequestError(f"at most {MAX_UTTERANCES} utterances may wait on a WebSocket")
            if sum(setup.length for setup in setups) > MAX_WAITING_CONFIGS:
                raise RequestError("the utterances that wait have over 32 MiB of configs")
            self._open = Utterance(self._connection, next(self._indices), self._setup)
            self._waiting.append(self._open)
        return self._open

    async def _configure(self, event: dict[str, Any], length: int) -> None:
        """Applies a config. One that is refused leaves the last one in force."""
        if self._open:
            raise RequestError(
                "session.config cannot be applied while an utterance is in progress; "
                "send input.done first"
            )
        service = self._connection.service
        try:
            config = SessionConfig.model_validate(event)
            lora = service.check_model(config.model)
            parsed = _as_speech_request(config, lora, service.synthesizer.sample_rate)
            self._setup = ParsedConfig(
                config,
                parsed,
                await asyncio.to_thread(parsed.request),
                service.clip_at(config.ref_audio),
                self._anchor_for(config),
                ignored.few_of(_unused(event)),
                length,
            )
        except (ValidationError, ApiError, RequestError) as error:
            why = invalid(error) if isinstance(error, ValidationError) else error
            raise RequestError(f"Invalid session config: {why}") from error
        self._is_configured = True

    def _anchor_for(self, config: SessionConfig) -> VoiceAnchor | None:
        """Returns what keeps the call's voice, which lasts until its `instructions` change.

        With a seed there is none: a sentence must then sound as it does over HTTP.
        """
        if config.seed is not None:
            return None
        is_same = self._is_configured and config.instructions == self._setup.config.instructions
        kept = self._setup.anchor if is_same else None
        return kept or VoiceAnchor(self._connection.service.synthesizer.sample_rate)

    async def _speak(self) -> None:
        while self._waiting or not self._is_closing:
            self._has_changed.clear()
            if self._waiting:
                await self._waiting[0].speak()
                self._waiting.popleft()
            else:
                await self._has_changed.wait()


def _as_speech_request(
    config: SessionConfig, lora: str | None, model_rate: int
) -> ParsedSpeechRequest:
    given = config.extra_params or {}
    extra = {key: given[key] for key in EXTRA_PARAMS if key in given}
    fields = {"input": TEXT_TO_COME, "stream": config.stream_audio, "extra_params": extra}
    return parse(with_lora(read_body(dict(config) | fields), lora), model_rate)


def _unused(config: dict[str, Any]) -> list[str]:
    unknown = ignored.among(config.get("extra_params") or {}, EXTRA_PARAMS)
    return [*ignored.among(config, SESSION_FIELDS), *(f"extra_params.{key}" for key in unknown)]
