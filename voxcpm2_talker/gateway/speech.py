"""The routes that the gateway answers itself, for as long as their client listens."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from fastapi.exceptions import RequestValidationError
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Receive, Scope, Send

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.gateway import bodies, ignored
from voxcpm2_talker.gateway.backend import Backend
from voxcpm2_talker.gateway.failures import Failure, refusing
from voxcpm2_talker.gateway.orders import read_body, read_order
from voxcpm2_talker.gateway.reading import Reading
from voxcpm2_talker.gateway.replies import reply
from voxcpm2_talker.omni.protocol import SPEECH_FIELDS

Replier = Callable[[Backend, Scope, Any, Send], Awaitable[None]]


async def reply_to_speech(backend: Backend, scope: Scope, body: Any, send: Send) -> None:
    with refusing():
        order = read_order(read_body(body), backend.rate)
    reading = await Reading.of(backend, scope, order)
    await reply(reading, ignored.naming(ignored.among(body, SPEECH_FIELDS), send))


def route(replier: Replier, backend: Backend, server: Any) -> ASGIApp:
    """A body that is too large or breaks the schema is answered by the server's own handlers."""

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await _json(Request(scope, bodies.limited(scope, receive, bodies.SPEECH)))
            await _while_connected(receive, replier(backend, scope, body, send))
        except Failure as failure:
            await failure.response()(scope, receive, send)
        except ClientDisconnect:
            pass

    handlers = {kind: h for kind, h in server.exception_handlers.items() if kind is not Exception}
    return ExceptionMiddleware(answer, handlers)


async def _json(request: Request) -> Any:
    body = await request.body()
    # A page on another site can post any other type without asking first.
    if request.headers.get("content-type", "").lower().partition(";")[0] != "application/json":
        raise RequestValidationError(["Unsupported Media Type: Only 'application/json' is allowed"])
    with refusing():
        try:
            return json.loads(body)
        except (ValueError, RecursionError) as error:
            raise RequestError(f"the body is not valid JSON: {error}") from error


async def _while_connected(receive: Receive, work: Awaitable[None]) -> None:
    """anyio's cancellation, unlike asyncio's, waits for a thread that is using the encoder."""

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        connected.cancel()

    with anyio.CancelScope() as connected:
        watcher = asyncio.create_task(watch())
        try:
            await work
        finally:
            watcher.cancel()
