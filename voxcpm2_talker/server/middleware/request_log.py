"""Gives each request an `X-Request-Id`, and one line in the log when it ends."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import Message, Scope, Send

from voxcpm2_talker.server.calls import Call

logger = logging.getLogger(__name__)

HEADER = "X-Request-Id"  # OpenAI always sends one, and LiveKit warns without it
MAX_LOGGED_CHARACTERS = 200


@contextmanager
def logged(scope: Scope, send: Send, is_routine: bool) -> Iterator[Send]:
    """Puts a `Call` in the scope, and yields a `send` that adds its id to the response.

    A routine request, such as a health check, is logged only at the level DEBUG.
    """
    given = Headers(scope=scope).get(HEADER) or uuid.uuid4().hex
    call = scope["state"]["call"] = Call(_plain(given))
    began = time.monotonic()
    status: int | None = None
    is_whole = True

    async def send_with_id(message: Message) -> None:
        nonlocal status, is_whole
        if message["type"] in ("http.response.start", "websocket.accept"):
            message["headers"] = message.get("headers") or []
            status = message.get("status", 101)
            MutableHeaders(scope=message)[HEADER] = given
        is_whole = not message.get("more_body")
        await send(message)

    try:
        yield send_with_id
    finally:
        logger.log(
            logging.DEBUG if is_routine else logging.INFO,
            "%s %s %s%s %.2f s, id %s, from %s%s",
            *(scope.get("method", "WebSocket"), _plain(scope["path"])),
            *(status or "unanswered", "" if is_whole else " cut off", time.monotonic() - began),
            *(call.id, _plain((scope.get("client") or ["socket"])[0]), call.end(status)),
        )


def _plain(text: str) -> str:
    """Escapes a client's text, so that it can forge no line of the log and no field of one."""
    return quote(text[:MAX_LOGGED_CHARACTERS], safe="/:", errors="replace")
