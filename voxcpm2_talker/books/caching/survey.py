"""A session's pass over a book that makes only the opening, and renames parts with old names."""

import asyncio
from collections.abc import Sequence

from voxcpm2_talker.audio.stages import NO_SAMPLES
from voxcpm2_talker.books.caching.cache import BookCache
from voxcpm2_talker.books.caching.migration import Migration
from voxcpm2_talker.books.caching.speakers import Speakers
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.segment import MAX_ATTEMPTS, Attempts, Generation
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor


class Survey:
    """A `SegmentCache` that answers with no audio, except while the `anchor` still needs some.

    The anchor is formed from first attempts only, so redoing the opening changes nothing else.
    """

    def __init__(
        self, cache: BookCache, speakers: Speakers, anchor: VoiceAnchor, migration: Migration | None
    ) -> None:
        self._cache = cache
        self._speakers = speakers
        self._anchor = anchor
        self._migration = migration

    async def first_attempt(self, attempts: Attempts) -> int:
        if self._migration:
            newest = await self._rename(self._migration, attempts(0))
            if self._anchor.is_settled:  # the names of later attempts hold the finished anchor
                # A run may have ended after further attempts, and before it chose among them.
                for attempt in range(1, newest + MAX_ATTEMPTS + 1):
                    await self._rename(self._migration, attempts(attempt))
        return 0

    async def load(self, generation: Generation) -> Chunk | None:
        if generation.segment.voice is None and not self._anchor.is_settled:
            return await self._cache.load(generation)
        return Chunk(NO_SAMPLES, "stop")

    async def store(self, generation: Generation, whole: Chunk) -> None:
        await self._cache.store(generation, whole)

    async def review(self, generation: Generation) -> float:
        return 0

    async def choose(
        self, attempts: Attempts, tried: Sequence[Generation], best: Generation
    ) -> None:
        pass

    async def _rename(self, migration: Migration, generation: Generation) -> int:
        speaker = await self._speakers.of(generation)
        return await asyncio.to_thread(migration.rename_files_of, generation, speaker)
