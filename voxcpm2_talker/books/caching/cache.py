"""The `SegmentCache` of a book. With the same text and settings, it gives the same audio again."""

import asyncio
from collections.abc import Collection, Sequence

from voxcpm2_talker.books.caching.parts import PartsFolder, choice_name
from voxcpm2_talker.books.caching.speakers import Speakers
from voxcpm2_talker.books.proof import Checker
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.segment import BAD, Attempts, Generation


class BookCache:
    """Keeps a book's generations in its parts folder, and tallies what a run did.

    Segments are numbered from 1 here, as users see them.
    """

    def __init__(
        self,
        folder: PartsFolder,
        speakers: Speakers,
        redo: Collection[int],
        checker: Checker | None,
        accepts_cut_short: bool,
    ) -> None:
        self.made: set[int] = set()
        self.cut_short: set[int] = set()
        self.misheard: dict[int, str] = {}
        self._folder = folder
        self._speakers = speakers
        self._redo = set(redo)
        self._checker = checker
        self._accepts_cut_short = accepts_cut_short

    async def first_attempt(self, attempts: Attempts) -> int:
        """Returns the attempt that the last run chose, or a new one for a segment to redo."""
        first = attempts(0)
        chosen, newest = self._folder.choice(choice_name(await self._name(first)))
        return newest + 1 if first.segment.index + 1 in self._redo else chosen

    async def load(self, generation: Generation) -> Chunk | None:
        return await asyncio.to_thread(self._folder.read_part, await self._name(generation))

    async def store(self, generation: Generation, whole: Chunk) -> None:
        await asyncio.to_thread(self._folder.write_part, await self._name(generation), whole)
        self.made.add(generation.segment.index + 1)

    async def review(self, generation: Generation) -> float:
        badness = BAD * (generation.finish_reason == "length" and not self._accepts_cut_short)
        if self._checker is None:
            return badness
        transcript = await self._transcript(self._checker, generation)
        return badness + await asyncio.to_thread(self._checker.badness, generation, transcript)

    async def choose(
        self, attempts: Attempts, tried: Sequence[Generation], best: Generation
    ) -> None:
        number = best.segment.index + 1
        name = choice_name(await self._name(attempts(0)))
        _, newest = kept = self._folder.choice(name)
        # If all were bad the next run begins with the same ones, or each run would try further.
        chosen = best if best.badness < BAD else tried[0]
        choice = [chosen.attempt, max(newest, tried[-1].attempt)]
        if choice != kept:
            await asyncio.to_thread(self._folder.write_note, name, choice)
        self._redo.discard(number)
        if best.finish_reason == "length":
            self.cut_short.add(number)
        if self._checker and best.badness >= BAD:
            self.misheard[number] = await self._transcript(self._checker, best)

    async def _transcript(self, checker: Checker, generation: Generation) -> str:
        name = checker.transcript_name(await self._name(generation))
        transcript = self._folder.read_note(name)
        if transcript is None:
            transcript = await asyncio.to_thread(checker.transcribe, generation.audio[0])
            await asyncio.to_thread(self._folder.write_note, name, transcript)
        return str(transcript)

    async def _name(self, generation: Generation) -> str:
        speaker = await self._speakers.of(generation)
        return await asyncio.to_thread(speaker.part_name, generation)
