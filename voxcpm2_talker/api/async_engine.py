"""`AsyncEngine`: speech from asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Self, Unpack

from voxcpm2_talker.api import bridge
from voxcpm2_talker.api.base import BaseEngine, listed
from voxcpm2_talker.api.speech import Speech
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.request import Options, Request
from voxcpm2_talker.synthesis.session import SynthesisSession


class AsyncEngine(BaseEngine):
    """`Engine` with coroutines. Cancelling a task ends its request.

    The constructor blocks while the model loads. Any number of event loops may share one.
    """

    async def speak(self, text: str | Request, **options: Unpack[Options]) -> Speech:
        """Returns the whole speech. `options` are `Request`'s fields."""
        return await bridge.run_async(self._speak(self._session(text, options, "segments")))

    async def stream(
        self, text: str | Request, **options: Unpack[Options]
    ) -> AsyncGenerator[Speech, None]:
        """Yields the speech a patch at a time, as it is made. Closing it ends the request."""
        session = self._session(text, options, "live")
        loop = bridge.event_loop()
        try:
            await bridge.run_async(session.prepare())
            while audio := await bridge.run_async(bridge.next_audio(session)):
                with _failing_if_task_is_cancelled(session):
                    yield self._speech(session, audio.samples, audio.words)
        finally:
            loop.call_soon_threadsafe(session.cancel)

    async def speak_many(
        self, texts: Iterable[str | Request], **options: Unpack[Options]
    ) -> list[Speech]:
        """Returns one speech for each text, as `Engine.speak_many` does."""
        return await bridge.run_async(self._speak_many(listed(texts), options))

    async def close(self) -> None:
        """Fails the requests that are running, and frees the model's memory."""
        await asyncio.to_thread(self._close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


@contextmanager
def _failing_if_task_is_cancelled(session: SynthesisSession) -> Iterator[None]:
    """Ends the session if the current task is cancelled between two chunks.

    A generator is not told of that, and would run on for as long as anything refers to it.
    """

    def end(task: asyncio.Task[Any]) -> None:
        if task.cancelled():
            error = GenerationError("the task that read this stream was cancelled")
            bridge.event_loop().call_soon_threadsafe(session.fail, error)

    task = asyncio.current_task()
    assert task is not None
    task.add_done_callback(end)
    try:
        yield
    finally:
        task.remove_done_callback(end)
