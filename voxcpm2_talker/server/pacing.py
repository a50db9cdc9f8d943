"""Keeps a WebSocket's audio from piling up in front of a client that reads slowly.

A client's own pings time out, after 20 s in Cartesia's and OpenAI's SDKs, and our answer waits
behind all the audio that it has yet to read. Its TCP buffer alone can hold minutes of G.711.
"""

import asyncio
from collections.abc import Callable

import anyio
from starlette.types import Scope

from voxcpm2_talker.synthesis.events import Audio, Event

# The ASGI extension with which the backends let us ping. Its "send" returns an `asyncio.Event`,
# which is set at the answer.
PING_EXTENSION = "voxcpm2_talker.ping"
WINDOW_SECONDS = 3  # of audio between two pings
ANSWER_SECONDS = 1  # in which a client that is reading answers a ping


class Pacer:
    """Pings after each window of audio, since a client answers once it has read that far.

    A client that is two windows behind gets further audio only as fast as it plays.
    """

    def __init__(self, scope: Scope) -> None:
        extension = (scope.get("extensions") or {}).get(PING_EXTENSION, {})
        self._ping: Callable[[], asyncio.Event] | None = extension.get("send")
        self._seconds = 0.0  # of audio since the last ping
        self._answer = asyncio.Event()  # to the last ping
        self._wait_until = 0.0
        self._lock = asyncio.Lock()

    async def wait_to_send(self, event: Event) -> None:
        if self._ping is None or not isinstance(event, Audio):
            return
        async with self._lock:
            if self._seconds >= WINDOW_SECONDS:
                with anyio.CancelScope(deadline=self._wait_until):
                    await self._answer.wait()
                self._answer = self._ping()
                self._wait_until = anyio.current_time() + self._seconds
                self._seconds = 0
            self._seconds += event.end - event.start

    async def has_caught_up(self) -> bool:
        """Returns whether the client's WebSocket library has read all that was sent."""
        with anyio.move_on_after(ANSWER_SECONDS) as waiting:
            if self._ping:
                await self._ping().wait()
        return not waiting.cancelled_caught
