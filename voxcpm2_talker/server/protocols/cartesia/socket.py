"""`/tts/websocket`: reads each message, and hands it to its turn."""

import asyncio
import time
import uuid
from collections import deque
from typing import Any

import anyio
from anyio.abc import TaskGroup

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import is_blank
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.parsing import validated
from voxcpm2_talker.server.protocols import ignored
from voxcpm2_talker.server.protocols.cartesia.events import Events
from voxcpm2_talker.server.protocols.cartesia.http import check_is_raw
from voxcpm2_talker.server.protocols.cartesia.schemas import (
    FIELDS,
    CartesiaRequest,
    SpeedMessage,
    TextMessage,
)
from voxcpm2_talker.server.protocols.cartesia.turn import Expired, Turn
from voxcpm2_talker.server.protocols.connection import Connection, check_unspoken

MAX_TURNS = 32
STALE_SECONDS = 60  # without text, after which an open turn gives way to a new one


class CartesiaSocket:
    _group: TaskGroup

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._turns: dict[str, Turn] = {}
        # Turns that failed while their text was arriving. The rest of it must not start another.
        self._failed: deque[str] = deque(maxlen=MAX_TURNS)
        self._expired: dict[str, Expired] = {}  # the latest few
        self._answering = asyncio.Lock()  # so that no message finds a turn that is expiring

    @property
    def is_idle(self) -> bool:
        return not self._turns

    async def converse(self, group: TaskGroup) -> None:
        self._group = group
        await self._connection.answer_each(self._answer_locked, self._refuse)

    async def _answer_locked(self, fields: dict[str, Any], _length: int) -> None:
        async with self._answering:
            await self._answer(fields)

    async def _answer(self, fields: dict[str, Any]) -> None:
        text = validated(TextMessage, fields)
        if text.context_id is None and (text.cancel or text.goes_on):
            raise RequestError("cancel and continue need a context_id")
        name = text.context_id or uuid.uuid4().hex
        if name in self._failed:
            self._drop_message(name, text)
        elif text.cancel:
            self._expired.pop(name, None)
            await self._end(name, "cancelled")
        else:
            with self._connection.call.opening_a_turn():
                turn = self._turns.get(name) or await self._open(name, fields)
            self._add(turn, text, fields)

    def _drop_message(self, name: str, text: TextMessage) -> None:
        """Drops a message for a failed turn.

        The last one gets an error, since the client may have meant it as a new attempt.
        """
        if not text.goes_on:
            self._failed.remove(name)
            if not is_blank(text.transcript):
                raise RequestError(
                    "this context has failed, and the rest of its text is not spoken"
                )

    def _add(self, turn: Turn, text: TextMessage, fields: dict[str, Any]) -> None:
        if not turn.is_open and is_blank(text.transcript):
            return
        if not turn.is_open:
            raise RequestError("this context has had its last text; send continue: true with more")
        held = sum(each.session.text.unspoken for each in self._turns.values())
        check_unspoken(held + len(text.transcript or ""))
        turn.add(text, fields)

    async def _open(self, name: str, fields: dict[str, Any]) -> Turn:
        earlier = self._expired.pop(name, None)
        if earlier and "output_format" in fields and not _has_same_settings(earlier, fields):
            earlier = None
        given = fields | {"context_id": name}
        asked = earlier.asked if earlier else validated(CartesiaRequest, given)
        check_is_raw(asked)
        await self._make_room()
        unused = (field for field in ignored.among(fields, FIELDS) if fields[field] is not False)
        turn = Turn(self._connection, asked, ignored.few_of(unused))
        await turn.open(earlier)
        self._turns[name] = turn
        self._group.start_soon(self._speak, name, turn)
        self._group.start_soon(self._expire, name, turn)
        return turn

    async def _make_room(self) -> None:
        """Ends a stale turn if the socket is full, since some clients never close theirs."""
        if len(self._turns) < MAX_TURNS:
            return
        for name, turn in self._turns.items():
            if turn.session.is_idle and time.monotonic() - turn.written_at > STALE_SECONDS:
                await self._end(name, "stop")
                return
        raise ApiError(429, f"a WebSocket may have {MAX_TURNS} contexts at once")

    async def _speak(self, name: str, turn: Turn) -> None:
        try:
            if await turn.speak() and self._forget(name, turn):
                await turn.end(turn.session.finish_reason)
        except ApiError as error:
            if self._forget(name, turn):
                if turn.is_open:
                    self._failed.append(name)
                await turn.end(error)

    async def _expire(self, name: str, turn: Turn) -> None:
        """Ends the turn once it has been quiet for a while, since some clients never close it.

        A client that has yet to read the audio may be waiting for its own text. It would stop
        reading at this `done`, and miss the rest.
        """
        while self._turns.get(name) is turn:
            with anyio.move_on_after(max(0, turn.seconds_left)):
                await turn.has_stopped.wait()
                return
            if turn.seconds_left <= 0 and not await self._connection.pacer.has_caught_up():
                turn.behind_at = time.monotonic()
            async with self._answering:
                if turn.seconds_left <= 0 and self._forget(name, turn):
                    self._expired[name] = await turn.expire()
                    await turn.end(turn.session.finish_reason or "stop")
                    if len(self._expired) > MAX_TURNS:
                        del self._expired[next(iter(self._expired))]

    def _forget(self, name: str, turn: Turn) -> bool:
        """Removes the turn, and returns True to the one caller that is to send its ending."""
        return self._turns.get(name) is turn and bool(self._turns.pop(name))

    async def _end(self, name: str, outcome: str | ApiError) -> None:
        """Stops a turn and sends its ending, unless it is over and has had one."""
        if turn := self._turns.pop(name, None):
            if isinstance(outcome, ApiError):
                turn.session.meter.record_error(outcome)
            await turn.stop()
            await turn.end(outcome)

    async def _refuse(self, fields: dict[str, Any], error: ApiError) -> None:
        """Ends the message's turn, since its words would otherwise be missing from it."""
        given = fields.get("context_id")
        name = given[:256] if isinstance(given, str) else None
        if name and fields.get("continue") and name not in self._failed:
            self._failed.append(name)
        if name and name in self._turns:
            await self._end(name, error)
        else:
            await Events(self._connection.send, name, self._connection.call.id).error(error)


def _has_same_settings(earlier: Expired, fields: dict[str, Any]) -> bool:
    """Whether a message continues an expired turn. With other settings, it only reuses the id."""
    changing = {*TextMessage.model_fields, *SpeedMessage.model_fields}
    asked = validated(CartesiaRequest, fields)
    return asked.model_dump(exclude=changing) == earlier.asked.model_dump(exclude=changing)
