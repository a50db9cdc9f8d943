"""Renames the parts of a folder that was written before it had a manifest.

The old names covered neither the VAE nor the content of a server's voice, and the seeds of a
plain text went by a segment's position. An old name cannot be decoded, so each is computed again
from the book. The formulas here describe stored files, and must not change.
"""

import hashlib
from collections import Counter
from dataclasses import replace

from voxcpm2_talker.books.caching.identity import BookIdentity
from voxcpm2_talker.books.caching.manifest import Entry, Manifest
from voxcpm2_talker.books.caching.parts import PartsFolder, choice_name
from voxcpm2_talker.books.caching.speakers import Speaker
from voxcpm2_talker.books.plan import Plan
from voxcpm2_talker.books.proof import Checker
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.segment import Generation

SEED_NOTE = digest("seed")
CHAPTERS_NOTE = digest("chapter files")


def add_legacy_entry(manifest: Manifest, folder: PartsFolder) -> None:
    """Copies an old folder's seed and list of chapter files into its new manifest."""
    seed = None if manifest.entries else folder.read_note(SEED_NOTE)
    if not isinstance(seed, int):
        return
    chapters = set(folder.read_note(CHAPTERS_NOTE) or [])
    manifest.entries.append(Entry(None, None, None, seed, chapters=chapters))


class Migration:
    """Renames the old files that belong to one run's book. The others stay as they are."""

    def __init__(
        self,
        manifest: Manifest,
        legacy: Entry,
        folder: PartsFolder,
        plan: Plan,
        seed: int,
        checker: Checker | None,
    ) -> None:
        self._manifest = manifest
        self._legacy = legacy
        self._folder = folder
        self._plan = plan
        self._seed = seed
        self._checker = checker
        self._unlisted = manifest.unlisted_parts()
        self._wanted: set[str] = set()
        self._occurrences: list[int] = []
        seen = Counter[tuple[str, str | None]]()
        for segment in plan.segments:
            key = segment.legacy_text or segment.text.written, segment.voice
            self._occurrences.append(seen[key])
            seen[key] += 1

    @classmethod
    def if_needed(
        cls, manifest: Manifest, folder: PartsFolder, plan: Plan, seed: int, checker: Checker | None
    ) -> "Migration | None":
        if manifest.legacy and _count_audio(manifest.unlisted_parts()):
            return cls(manifest, manifest.legacy, folder, plan, seed, checker)
        return None

    def rename_files_of(self, generation: Generation, speaker: Speaker) -> int:
        """Renames a generation's part and notes.

        For a first attempt, it returns the number of the newest that its segment has had.
        """
        new = speaker.part_name(generation)
        for old in self._old_names(generation, speaker):
            self._rename(f"{old}.wav", f"{new}.wav")
            self._rename(f"{choice_name(old)}.json", f"{choice_name(new)}.json")
            if self._checker:
                self._rename(*(f"{self._checker.transcript_name(n)}.json" for n in (old, new)))
        return self._folder.choice(choice_name(new))[1]

    def _old_names(self, generation: Generation, speaker: Speaker) -> list[str]:
        """Returns the names that a part may have had, with that of the same command first."""
        if (speaker.solver.solver, speaker.solver.cfg_interval) != ("euler", 1):
            return []  # no part was made in another way
        segment = self._plan.segments[generation.segment.index]
        text = segment.text.written
        in_blocks = segment.legacy_text or text
        with_pauses = in_blocks, self._seed_by_text(generation, in_blocks)
        without_pauses = text, self._seed_by_text(generation, text)
        if self._plan.is_plain_text and not generation.attempt:
            without_pauses = text, self._seed_at(segment.index)
        forms = [with_pauses, without_pauses]
        if not self._plan.has_pauses:
            forms.reverse()
        return [_old_name(speaker, generation, *form) for form in dict.fromkeys(forms)]

    def _rename(self, old: str, new: str) -> None:
        """Renames a file unless the new name exists. No later run deletes it.

        The folder does not say which outputs were made from it, so none can be known to replace it.
        """
        self._wanted.add(new)
        if old in self._unlisted and not (self._folder.path / new).exists():
            (self._folder.path / old).rename(self._folder.path / new)
            self._unlisted.remove(old)
            self._legacy.parts.add(new)

    def finish(self) -> None:
        """Counts the old chapter files as this book's own if most of the old parts were."""
        found = _count_audio(self._wanted & self._legacy.parts)
        if 2 * found > _count_audio(self._legacy.parts | self._unlisted):
            self._legacy.book = BookIdentity.of(self._manifest.book)
        self._manifest.save()

    def _seed_by_text(self, generation: Generation, text: str) -> int:
        occurrence = self._occurrences[generation.segment.index]
        return int(digest(self._seed, text, occurrence, generation.attempt)[:8], 16)

    def _seed_at(self, index: int) -> int:
        if index == 0:
            return self._seed
        position = f"{self._seed} {index}".encode()
        return int.from_bytes(hashlib.blake2b(position, digest_size=4).digest())


def _old_name(speaker: Speaker, generation: Generation, text: str, seed: int) -> str:
    request = generation.written
    segment = generation.segment
    spoken = replace(segment.text, written=text).spoken(request, is_first=segment.index == 0)
    manner = request.ref_text, request.mode, request.instructions
    solver = speaker.solver.cfg_value, speaker.solver.inference_timesteps
    return digest(speaker.legacy_fingerprint, spoken, seed, manner, solver)


def _count_audio(names: set[str]) -> int:
    return sum(name.endswith(".wav") for name in names)
