"""Reads and writes the events of one TCP connection.

The `wyoming` package's reader is not used. It takes a message of any size, and answers a malformed
one as it does the end of the stream.
"""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any

import anyio
from pydantic import BaseModel, NonNegativeInt, TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_write_event

from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.errors import ApiError, invalid
from voxcpm2_talker.server.metrics import REFUSALS
from voxcpm2_talker.server.protocols.connection import MAX_TEXT_MESSAGE

logger = logging.getLogger(__name__)

MAX_EVENT_BYTES = 4 * MAX_TEXT_MESSAGE  # a WebSocket's longest text, in any script
CLOSING_SECONDS = 1
DATA = TypeAdapter(dict[str, Any])


class FramingError(ApiError):
    """An error after which the start of the next event cannot be found."""


class _Header(BaseModel):
    type: str
    data: dict[str, Any] | None = None
    data_length: NonNegativeInt | None = None
    payload_length: NonNegativeInt | None = None


class EventStream:
    """Raises `ClientDisconnect` once the client has left."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, call: Call):
        self.call = call
        self.active_at = time.monotonic()  # when an event last passed, in either direction
        self._reader = reader
        self._writer = writer
        writer.transport.set_write_buffer_limits(0)  # so that closing loses nothing that was sent

    async def receive(self) -> Event:
        """Returns the next event, without its payload. A malformed one raises `ApiError`."""
        await anyio.lowlevel.checkpoint()  # reading events that are buffered would never yield
        try:
            header = await self._read_header()
            data = await self._reader.readexactly(header.data_length or 0)
            await self._reader.readexactly(header.payload_length or 0)
        except (asyncio.IncompleteReadError, OSError) as error:
            raise ClientDisconnect from error
        self.active_at = time.monotonic()
        try:
            return Event(header.type, (header.data or {}) | DATA.validate_json(data or b"{}"))
        except ValidationError as error:
            raise invalid(error, ("data",)) from error

    async def _read_header(self) -> _Header:
        """Reads an event's first line.

        A bad line is never skipped, or a web page could send events in the body of an HTTP request.
        """
        try:
            line = await self._reader.readuntil()
            header = _Header.model_validate_json(line)
        except asyncio.LimitOverrunError as error:
            raise _too_large() from error
        except ValidationError as error:
            why = invalid(error, ("header",))
            raise FramingError(400, f"this port takes only Wyoming events; {why}") from error
        if len(line) + (header.data_length or 0) + (header.payload_length or 0) > MAX_EVENT_BYTES:
            raise _too_large()
        return header

    async def send(self, event: Eventable) -> None:
        if self._writer.is_closing():
            raise ClientDisconnect
        try:
            await async_write_event(event.event(), self._writer)
        except OSError as error:
            raise ClientDisconnect from error
        self.active_at = time.monotonic()

    async def send_error(self, error: ApiError) -> None:
        """Sends an error and logs it, since Home Assistant shows none."""
        logger.warning("Wyoming error %d, id %s: %.400r", error.status, self.call.id, str(error))
        await self.send(Error(str(error), code=str(error.status)))

    async def close(self, error: ApiError | None = None) -> None:
        """Sends any last error, and closes the connection.

        It first reads what the client is still sending, since closing with unread bytes resets the
        connection, and the client could lose the error.
        """
        with anyio.move_on_after(CLOSING_SECONDS), suppress(ClientDisconnect, OSError):
            if error:
                await self.send_error(error)
            if not self._writer.is_closing():
                self._writer.write_eof()
            while await self._reader.read(MAX_EVENT_BYTES):
                pass


def _too_large() -> FramingError:
    REFUSALS.labels("body_too_large").inc()
    return FramingError(413, f"an event may have {MAX_EVENT_BYTES} bytes; send the text in chunks")
