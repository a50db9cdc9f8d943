"""Finds or makes the take of each segment. The same text and settings always lead to the same."""

import asyncio
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial

from voxcpm2_talker.books.cache import SegmentCache
from voxcpm2_talker.books.migration import Migration
from voxcpm2_talker.books.narrators import Narrator, Speaker, Take
from voxcpm2_talker.books.plan import Line, Plan
from voxcpm2_talker.books.proof import UNKNOWN, ProofListener, badness
from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.seeds import segment_seed
from voxcpm2_talker.synthesis.segment_queue import MAX_TRIES
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.text.language import language_of, named
from voxcpm2_talker.text.numbers import spell_out


@dataclass(frozen=True)
class Retakes:
    """Which segments are made again."""

    redo: Collection[int] = ()
    listener: ProofListener | None = None


@dataclass
class Tally:
    made: set[int] = field(default_factory=set)
    cut_short: set[int] = field(default_factory=set)
    misheard: dict[int, str] = field(default_factory=dict)


class Takes:
    def __init__(
        self,
        plan: Plan,
        request: Request,
        narrator: Narrator,
        shelf: SegmentCache,
        retakes: Retakes,
        seed: int,
        migration: Migration | None,
    ) -> None:
        self.tally = Tally()
        self._seed = seed
        self._migration = migration
        self._plan, self._narrator, self._shelf, self._retakes = plan, narrator, shelf, retakes
        self._redo, self._is_seeded = set(retakes.redo), request.seed is not None
        self._language = named(request.language)
        if retakes.listener and not self._language:
            self._language = language_of(request.text)
        self._written = replace(request, text="-1")  # a copy must not check the whole book again
        self._speakers: dict[str | None, Speaker] = {}
        self._openers: dict[Line, Speaker] = {}
        self._occurrences = _occurrences(plan.lines)
        # A segment in flight is asked for its words by each key, and by its take.
        self._spoken = lru_cache(4 * narrator.at_once)(self._worded)

    async def prepare(self) -> None:
        """Finds every voice, so that a wrong name shows before hours of work."""
        bare = replace(self._written, normalize=False, markdown=False, lexicon=None)
        for name in dict.fromkeys(line.voice for line in self._plan.lines):
            other = replace(bare, voice=name, ref_audio=None, ref_text=None, mode=None)
            self._speakers[name] = await self._narrator.speaker(other if name else bare)
        if None in self._speakers and bare.ref_audio is None and bare.voice is None:
            await self._find_a_voice(bare)
        if self._migration:
            for line in self._plan.lines:
                await asyncio.to_thread(self._migrate, self._migration, line)
            self._migration.finish()

    async def _find_a_voice(self, bare: Request) -> None:
        """From the opening's first takes, so that making it again does not change the rest."""
        opening = VoiceAnchor(self._narrator.sample_rate)
        for line in (line for line in self._plan.lines if line.voice is None):
            self._openers[line] = speaker = self._speakers[None]
            if self._migration:
                await asyncio.to_thread(self._migrate_take, self._migration, line, 0)
            _, take = await self._take(line, speaker, 0)
            opening.hear(take.samples, ends_segment=True)
            if clip := opening.clip:
                request = replace(bare, ref_audio=clip, ref_text=None)
                self._speakers[None] = await self._narrator.speaker(request)
            if opening.is_settled:
                return

    def _migrate(self, migration: Migration, line: Line) -> None:
        """Renames a segment's old files: its choice of take, and every take that it may have."""
        choice = _choice_name(self._name(line, self._speaker(line, 0), 0))
        for old in self._old_names(migration, line, 0):
            migration.rename(f"{_choice_name(old)}.json", f"{choice}.json")
        _, newest = self._shelf.note(choice) or [0, 0]
        for number in range(newest + MAX_TRIES + 1):  # a run may have ended before it chose
            self._migrate_take(migration, line, number)

    def _migrate_take(self, migration: Migration, line: Line, number: int) -> None:
        new = self._name(line, self._speaker(line, number), number)
        for old in self._old_names(migration, line, number):
            migration.rename(f"{old}.wav", f"{new}.wav")
            if listener := self._retakes.listener:
                notes = (f"{self._transcript_name(listener, name)}.json" for name in (old, new))
                migration.rename(*notes)

    def _old_names(self, migration: Migration, line: Line, number: int) -> list[str]:
        speaker = self._speaker(line, number)
        return migration.old_names(line, speaker, number, partial(self._spoken, line, speaker))

    async def of(self, line: Line) -> Take:
        """Later runs begin with the take that this one ends with."""
        key = _choice_name(await asyncio.to_thread(self._name, line, self._speaker(line, 0), 0))
        chosen, newest = kept = self._shelf.note(key) or [0, 0]
        if line.index in self._redo:
            self._redo.discard(line.index)
            chosen = newest = newest + 1
        tries = {chosen: await self._judged(line, chosen)}
        while min(fault for fault, *_ in tries.values()) >= 1 and len(tries) < MAX_TRIES:
            number = chosen + len(tries)
            tries[number] = await self._judged(line, number)
        best = min(tries, key=lambda number: tries[number][0])
        # After three bad ones it stays where it was, or each run would try further.
        choice = [best if tries[best][0] < 1 else chosen, max(newest, *tries)]
        if choice != kept:
            await asyncio.to_thread(self._shelf.keep_note, key, choice)
        return self._counted(line, *tries[best])

    def _counted(self, line: Line, fault: float, take: Take, heard: str | None) -> Take:
        if take.is_cut_short:
            self.tally.cut_short.add(line.index)
        if heard is not None and fault >= 1:
            self.tally.misheard[line.index] = heard
        return take

    async def _judged(self, line: Line, number: int) -> tuple[float, Take, str | None]:
        key, take = await self._take(line, self._speaker(line, number), number)
        # A seed that was given for a plain text keeps its take, as in `Engine.speak`.
        is_fixed = self._is_seeded and not self._plan.has_pauses and not self._retakes.listener
        fault = float(take.is_cut_short and not is_fixed)
        if not (listener := self._retakes.listener):
            return fault, take, None
        heard = await asyncio.to_thread(self._heard, listener, key, take)
        return fault + badness(await asyncio.to_thread(self._expected, line), heard), take, heard

    def _heard(self, listener: ProofListener, key: str, take: Take) -> str:
        key = self._transcript_name(listener, key)
        if (heard := self._shelf.note(key)) is None:
            heard = listener.hear(take.samples, self._narrator.sample_rate, self._language)
            self._shelf.keep_note(key, heard)
        return str(heard)

    def _transcript_name(self, listener: ProofListener, part: str) -> str:
        return digest(part, listener.name, self._language)

    def _expected(self, line: Line) -> str:
        text, lexicon = line.text, self._written.lexicon
        if isinstance(lexicon, Lexicon):
            text = lexicon.respell(text, lambda _: f"{{{UNKNOWN}}}")
        return spell_out(text, self._language) if self._written.normalize else text

    def _speaker(self, line: Line, number: int) -> Speaker:
        is_opening = line in self._openers and not number
        return self._openers[line] if is_opening else self._speakers[line.voice]

    async def _take(self, line: Line, speaker: Speaker, number: int) -> tuple[str, Take]:
        key = await asyncio.to_thread(self._name, line, speaker, number)
        if (take := await asyncio.to_thread(self._shelf.take, key)) is None:
            text = await asyncio.to_thread(self._spoken, line, speaker, line.text)
            take = await self._narrator.speak(speaker, text, self._seed_of(line, number))
            await asyncio.to_thread(self._shelf.keep, key, take)
            self.tally.made.add(line.index)
        return key, take

    def _name(self, line: Line, speaker: Speaker, number: int) -> str:
        return speaker.part_name(
            self._spoken(line, speaker, line.text), self._seed_of(line, number)
        )

    def _worded(self, line: Line, speaker: Speaker, text: str) -> str:
        wording = self._plan.wording.at(line.index - 1, speaker.request)
        return wording.spoken(replace(self._written, text=text))

    def _seed_of(self, line: Line, number: int) -> int:
        """Returns the seed of a take. A plain text's first takes have those of `Engine.speak`."""
        if self._plan.is_plain_text and len(self._plan.lines) == 1 and not number:
            return self._seed
        return segment_seed(self._seed, line.text, self._occurrences[line], number)


def _choice_name(first_take: str) -> str:
    """Names the note that says which of a segment's takes is used."""
    return digest("choice", first_take)


def _occurrences(lines: list[Line]) -> dict[Line, int]:
    """So that two equal segments are two takes."""
    seen, occurrences = Counter[tuple[str, str | None]](), {}
    for line in lines:
        occurrences[line] = seen[line.text, line.voice]
        seen[line.text, line.voice] += 1
    return occurrences
