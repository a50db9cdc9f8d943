"""The limit on generations in flight."""

import asyncio
import sys

from voxcpm2_talker.errors import QueueFullError


class Place:
    """One generation's share of the limit. It may be released more than once."""

    def __init__(self, places: asyncio.Semaphore) -> None:
        self._places, self._is_held = places, True

    def release(self) -> None:
        if self._is_held:
            self._is_held = False
            self._places.release()


class Admission:
    """A place that comes free goes to whoever waits, so newcomers cannot starve a playing text."""

    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._places = asyncio.Semaphore(sys.maxsize if limit is None else limit)

    async def enter(self) -> Place:
        """For a newcomer, who is refused if there is no room."""
        if self._places.locked():
            raise QueueFullError(self.limit)
        return await self.wait()

    async def wait(self) -> Place:
        """For a text that has begun."""
        await self._places.acquire()
        return Place(self._places)
