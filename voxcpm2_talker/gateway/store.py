"""Changes to vllm-omni's saved voices: one at a time, and none can lose the voice it replaces."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from fastapi import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from voxcpm2_talker.gateway import uploads
from voxcpm2_talker.voices.spares import make_spare, settle
from voxcpm2_talker.voices.voice import key_of


class Store:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._lock = asyncio.Lock()

    async def delete(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Amid an upload, it would be undone by the spare."""
        async with AsyncExitStack() as held:
            await held.enter_async_context(self._lock)
            await self._app(scope, receive, _releasing(held, send))

    async def upload(self, scope: Scope, receive: Receive, send: Send) -> None:
        """The lock is taken once the body is here, so a slow sender holds up nobody."""
        async with AsyncExitStack() as held:

            async def prepare(name: str) -> None:
                await held.enter_async_context(self._lock)
                server = scope["app"].state.openai_serving_speech
                await held.enter_async_context(_spared(server.uploaded_speakers, key_of(name)))

            await self._app(*uploads.checked(scope, receive, prepare), _releasing(held, send))


def _releasing(held: AsyncExitStack, send: Send) -> Send:
    """By the time that a client has its answer, the store is settled."""

    async def send_after(message: Message) -> None:
        await held.aclose()
        await send(message)

    return send_after


@asynccontextmanager
async def _spared(registry: dict[str, dict[str, Any]], name: str) -> AsyncIterator[None]:
    old = registry.get(name)
    if old is None or not (path := Path(old["file_path"])).exists():
        yield
        return
    try:
        spare = await asyncio.to_thread(make_spare, path)
    except OSError as error:
        raise HTTPException(500, f"the voice cannot be saved: {error.strerror}") from error
    try:
        yield
    finally:
        if new := registry.get(name):
            await asyncio.to_thread(settle, spare, Path(new["file_path"]))
        else:  # the write failed, on a full disk for example
            settle(spare, None)
            registry[name] = old
