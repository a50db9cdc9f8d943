"""`/v1/realtime`: reads each of the client's events, and answers it."""

import asyncio
from typing import Any

from anyio.abc import TaskGroup

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request, is_blank
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import validated
from voxcpm2_talker.server.protocols.connection import POLICY_VIOLATION, Connection, check_unspoken
from voxcpm2_talker.server.protocols.realtime import schemas
from voxcpm2_talker.server.protocols.realtime.events import (
    ProtocolError,
    ResponseEvents,
    describe_error,
    new_id,
    send_event,
)
from voxcpm2_talker.server.protocols.realtime.responses import Response, Responses
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.voices.catalogue import unknown_voice
from voxcpm2_talker.voices.voice import key_of

SUBPROTOCOL = "realtime"  # which a browser offers beside its key, and must get back
MAX_RESPONSES = 1024


class RealtimeSocket:
    _responses: Responses

    def __init__(self, connection: Connection, model: str | None) -> None:
        self._connection = connection
        self._service = connection.service
        self._id = new_id("sess")
        self._model = model or self._service.settings.model_names[0]
        self._settings = schemas.SpeechSettings(schemas.Format())
        self._instructions = ""
        # Messages that wait for a response without an `input`, and the length that they came in.
        self._messages: list[schemas.Message] = []
        self._message_characters = 0
        self._anchor: tuple[str | None, VoiceAnchor] | None = None  # with its style

    @property
    def is_idle(self) -> bool:
        return not (self._responses.unended or self._messages)

    async def converse(self, group: TaskGroup) -> None:
        self._responses = Responses(self._connection, group)
        try:
            self._check_model(self._model)
        except ApiError as error:
            await self._refuse({}, error)
            await self._connection.close(POLICY_VIOLATION)
            group.cancel_scope.cancel()
            return
        await self._send_session("session.created", [])
        try:
            await self._connection.answer_each(self._answer, self._refuse)
        finally:
            self._responses.close()

    async def _answer(self, fields: dict[str, Any], length: int) -> None:
        match fields.get("type"):
            case "session.update":
                await self._update(validated(schemas.SessionUpdate, fields).session)
            case "conversation.item.create":
                await self._keep(validated(schemas.ItemCreate, fields).item, length)
            case "response.create":
                with self._connection.call.opening_a_turn():
                    asked = validated(schemas.ResponseCreate, fields).response
                    await self._create(asked or schemas.ResponseRequest(), length)
            case "response.cancel":
                await self._cancel(validated(schemas.ResponseCancel, fields).response_id)
            case other:
                why = f"the event {other!r:.60} is not supported; {schemas.ONLY_SPEECH}"
                raise ProtocolError("invalid_event", why, "type")

    async def _refuse(self, fields: dict[str, Any], error: ApiError) -> None:
        given = fields.get("event_id")
        cause = {"event_id": given[:512] if isinstance(given, str) else None}
        await send_event(self._connection, "error", error=describe_error(error) | cause)

    def _check_model(self, name: str | None) -> str | None:
        return self._service.check_model(None if schemas.is_openai_model(name or "") else name)

    async def _update(self, changes: schemas.SessionChanges) -> None:
        self._check_model(changes.model)
        if voice := changes.output.voice:
            voices = self._service.synthesizer_for(self._connection.call).voices
            names = await asyncio.to_thread(voices.names)
            if key_of(voice) not in names:
                raise RequestError(unknown_voice(voice, names))
        self._settings = self._settings.changed(changes)
        self._model = changes.model or self._model
        if changes.instructions is not None:
            self._instructions = changes.instructions
        await self._send_session("session.updated", changes.ignored_fields)

    async def _send_session(self, kind: str, ignored_fields: list[str]) -> None:
        session = {"type": "realtime", "object": "realtime.session", "id": self._id}
        session |= {"model": self._model, "instructions": self._instructions}
        fields = session | self._settings.as_json() | _naming(ignored_fields)
        await send_event(self._connection, kind, session=fields)

    async def _keep(self, message: schemas.Message, length: int) -> None:
        """Keeps a message for the next response that has no `input`."""
        self._check_room(length)
        previous = self._messages[-1].id if self._messages else None
        message.id = message.id or new_id("item")
        self._messages.append(message)
        self._message_characters += length
        item = message.model_dump() | {"object": "realtime.item", "status": "completed"}
        for kind in ("conversation.item.added", "conversation.item.done"):
            await send_event(self._connection, kind, item=item, previous_item_id=previous)

    async def _create(self, asked: schemas.ResponseRequest, length: int) -> None:
        self._check_room(length)
        if len(self._responses.open) >= MAX_RESPONSES:
            raise ApiError(429, f"a WebSocket may have {MAX_RESPONSES} responses at once")
        text = schemas.text_of(self._messages if asked.input is None else asked.input)
        if is_blank(text):
            raise RequestError(f"the response has no text to speak; {schemas.ONLY_SPEECH}")
        settings = self._settings.changed(asked)
        parsed = schemas.as_ours(asked, settings, self._check_model(self._model))
        request = await asyncio.to_thread(parsed.request)
        if asked.input is None:
            length += self._message_characters
            self._messages = []
            self._message_characters = 0
        fields = settings.as_json() | {"metadata": asked.metadata} | _naming(asked.ignored_fields)
        events = ResponseEvents(self._connection, text, fields)
        anchor = self._anchor_for(request)
        meter = self._connection.call.open_meter(len(text))
        await self._responses.add(Response(text, parsed, request, anchor, events, length, meter))

    def _check_room(self, length: int) -> None:
        held = sum(response.characters for response in self._responses.open.values())
        check_unspoken(held + self._message_characters + length)

    def _anchor_for(self, request: Request) -> VoiceAnchor | None:
        """Returns what keeps the voice `default`, which lasts until the style changes."""
        if request.voice is not None:
            return None
        if self._anchor is None or self._anchor[0] != request.instructions:
            self._anchor = request.instructions, VoiceAnchor(self._service.synthesizer.sample_rate)
        return self._anchor[1]

    async def _cancel(self, response_id: str | None) -> None:
        """Cancels one response, or every open one if the event names none."""
        chosen = [r for name, r in self._responses.open.items() if response_id in (None, name)]
        if not chosen:
            why = "there is no such response in progress"
            raise ProtocolError("response_cancel_not_active", why)
        await self._responses.cancel(chosen)


def _naming(ignored_fields: list[str]) -> dict[str, list[str]]:
    return {"ignored_fields": ignored_fields} if ignored_fields else {}
