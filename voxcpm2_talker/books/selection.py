"""The chapters that a run is limited to.

Such a run still passes every segment of the book to its session, and answers the others with no
audio. Seeds, fades and the voice anchor are therefore those of a whole run.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import regex

from voxcpm2_talker.audio.stages import NO_SAMPLES
from voxcpm2_talker.books.plan import Plan
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.segment import Attempts, Generation, Segment, SegmentCache
from voxcpm2_talker.text.tags import Pause

Chapters = str | int | Iterable[int]  # such as "2-3,7" or [2, 3, 7], counted from 1

RANGE = regex.compile(r"\s*([0-9]{1,9})\s*(?:(\p{Pd})\s*([0-9]{1,9})?\s*)?")


@dataclass(frozen=True)
class Selection:
    plan: Plan
    segments: Collection[int]  # their indices

    @classmethod
    def of(cls, plan: Plan, chapters: Chapters | None) -> Self:
        """Selects these chapters or, for None, the whole book."""
        if chapters is None:
            return cls(plan, range(len(plan.segments)))
        bounds = [*plan.chapters, len(plan.segments)]
        numbers = _numbers(chapters, len(bounds) - 1)
        return cls(plan, {i for n in numbers for i in range(bounds[n - 1], bounds[n])})

    @property
    def is_whole(self) -> bool:
        return len(self.segments) == len(self.plan.segments)

    @property
    def voices(self) -> list[str | None]:
        return list(dict.fromkeys(self.plan.segments[index].voice for index in self.segments))

    def files_among(self, chapter_files: Sequence[str]) -> list[str]:
        """Returns the selected chapters' files, of those of the whole book."""
        pairs = zip(self.plan.chapters, chapter_files, strict=False)
        return [name for index, name in pairs if index in self.segments]

    def parts(self) -> Iterator[Segment | Pause]:
        """Yields all of the book's segments, and the pauses of the selected ones."""
        index = 0
        for part in self.plan.parts():
            if isinstance(part, Segment):
                index = part.index
            if isinstance(part, Segment) or index in self.segments:
                yield part


class SelectedCache:
    """A `SegmentCache` that has no audio for the segments outside of a selection."""

    def __init__(self, cache: SegmentCache, selection: Selection) -> None:
        self._cache = cache
        self._segments = selection.segments

    async def first_attempt(self, attempts: Attempts) -> int:
        return await self._cache.first_attempt(attempts) if self._has(attempts(0)) else 0

    async def load(self, generation: Generation) -> Chunk | None:
        if self._has(generation):
            return await self._cache.load(generation)
        return Chunk(NO_SAMPLES, "stop")

    async def store(self, generation: Generation, whole: Chunk) -> None:
        await self._cache.store(generation, whole)

    async def review(self, generation: Generation) -> float:
        return await self._cache.review(generation) if self._has(generation) else 0

    async def choose(
        self, attempts: Attempts, tried: Sequence[Generation], best: Generation
    ) -> None:
        if self._has(best):
            await self._cache.choose(attempts, tried, best)

    def _has(self, generation: Generation) -> bool:
        return generation.segment.index in self._segments


def _numbers(chapters: Chapters, count: int) -> set[int]:
    numbers: set[int] = set()
    for first, last in _ranges(chapters, count):
        for number in (first, last):
            if not 1 <= number <= count:
                existing = f"1 to {count}" if count > 1 else "1"
                raise RequestError(f"there is no chapter {number}, only {existing}")
        if first > last:
            raise RequestError(f"the chapters {first}-{last} run backwards")
        numbers.update(range(first, last + 1))
    if not numbers:
        raise RequestError("the list of chapters is empty")
    return numbers


def _ranges(chapters: Chapters, count: int) -> Iterator[tuple[int, int]]:
    """Yields the first and last chapter of each range. "5-" runs to the end."""
    refusal = RequestError(f"chapters are numbers or ranges such as 2-3,7, not {chapters!r:.40}")
    if isinstance(chapters, str):
        for match in map(RANGE.fullmatch, filter(str.strip, chapters.split(","))):
            if match is None:
                raise refusal
            yield int(match[1]), int(match[3] or (count if match[2] else match[1]))
        return
    for number in chapters if isinstance(chapters, Iterable) else [chapters]:
        value: object = number
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise refusal
        yield int(number), int(number)
