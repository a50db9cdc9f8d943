"""Listens on `--wyoming-port`, and applies the log, the drain and the limit to each connection."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable

import anyio
from starlette.requests import ClientDisconnect

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.request import Caller
from voxcpm2_talker.server.callers.keys import Keys
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.config import Settings
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.metrics import REFUSALS
from voxcpm2_talker.server.protocols import connection
from voxcpm2_talker.server.protocols.wyoming.conversation import WyomingConversation
from voxcpm2_talker.server.protocols.wyoming.stream import MAX_EVENT_BYTES, EventStream
from voxcpm2_talker.server.service import Service

logger = logging.getLogger(__name__)

Accept = Callable[[asyncio.StreamReader, asyncio.StreamWriter], None]


class WyomingListener:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._caller = caller_of(service.settings, service.keys)
        self._tasks: set[asyncio.Task[None]] = set()

    async def start(self) -> asyncio.Server:
        """Opens the port. Connections are served for as long as the event loop runs."""
        return await _listen(self._service.settings, self._accept)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(self._serve(reader, writer))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        call = Call(uuid.uuid4().hex, self._caller)
        self._service.begin(call, "wyoming")
        stream = EventStream(reader, writer, call)
        address = (writer.get_extra_info("peername") or ["unknown"])[0]
        began = time.monotonic()
        try:
            refusal = self._service.keys.recheck(call) or self._refusal()
            await stream.close(refusal or await self._converse(stream))
        finally:
            writer.transport.abort()
            seconds = time.monotonic() - began
            logger.info("Wyoming %.2f s, id %s, from %s%s", seconds, call.id, address, call.end())

    def _refusal(self) -> ApiError | None:
        if self._service.drain.cause:
            return ApiError(503, f"{self._service.drain.cause}; try another server, or later")
        if len(self._service.conversations) >= connection.MAX_SOCKETS:
            REFUSALS.labels("queue_full").inc()
            limit = f"its limit of {connection.MAX_SOCKETS} connections"
            return ApiError(429, f"the server is at {limit}; try again shortly")
        return None

    async def _converse(self, stream: EventStream) -> ApiError | None:
        """Serves a connection, and returns the error that ended it, if one did."""
        conversation = WyomingConversation(self._service, stream)
        self._service.conversations.add(conversation)
        try:
            with self._service.drain.call():
                async with anyio.create_task_group() as group:
                    await conversation.converse(group)
        except* ClientDisconnect:
            pass
        finally:
            self._service.conversations.remove(conversation)
        return conversation.last_error


def caller_of(settings: Settings, keys: Keys) -> Caller:
    """Returns the caller that Wyoming's clients count as, since the protocol has no keys."""
    if caller := keys.named(settings.wyoming_caller):
        return caller
    choices = [f"NAME, a caller of {settings.key_file}"] if settings.key_file else []
    if count := len(settings.api_keys):
        choices.append("key-1" + f" to key-{count}" * (count > 1) + ", a key by its position")
    raise TalkerError(
        "Wyoming has no API keys, so anyone who reaches --wyoming-port can use this server. To "
        f"allow that, say who they count as: --wyoming-caller {', or '.join(choices)}"
    )


async def check_can_listen(settings: Settings) -> None:
    """Raises the `TalkerError` that starting a listener would, so that no model loads in vain."""
    caller_of(settings, Keys(settings))
    server = await _listen(settings, lambda _, writer: writer.close())
    server.close()


async def _listen(settings: Settings, accept: Accept) -> asyncio.Server:
    port = settings.wyoming_port
    try:
        return await asyncio.start_server(accept, settings.host, port, limit=MAX_EVENT_BYTES)
    except OSError as error:
        raise TalkerError(f"--wyoming-port {port} cannot be opened: {error}") from error
