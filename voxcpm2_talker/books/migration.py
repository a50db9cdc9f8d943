"""Renames the parts of a folder that was written before it had a manifest.

The old names covered neither the VAE nor the content of a server's voice, and the seeds of a
plain text went by a segment's position. An old name cannot be decoded, so each is computed again
from the book. The formulas here describe stored files, and must not change.
"""

import hashlib
from collections import Counter
from collections.abc import Callable

from voxcpm2_talker.books.cache import SegmentCache
from voxcpm2_talker.books.identity import BookIdentity
from voxcpm2_talker.books.manifest import Entry, Manifest
from voxcpm2_talker.books.narrators import Speaker
from voxcpm2_talker.books.plan import Line, Plan
from voxcpm2_talker.synthesis.fingerprint import digest

SEED_NOTE = digest("seed")
CHAPTERS_NOTE = digest("chapter files")


def add_legacy_entry(manifest: Manifest, shelf: SegmentCache) -> None:
    """Copies an old folder's seed and list of chapter files into its new manifest."""
    if manifest.entries or not isinstance(seed := shelf.note(SEED_NOTE), int):
        return
    chapters = set(shelf.note(CHAPTERS_NOTE) or [])
    manifest.entries.append(Entry(None, None, None, seed, chapters=chapters))


class Migration:
    """Renames the old files that belong to one run's book. The others stay as they are."""

    def __init__(
        self, manifest: Manifest, legacy: Entry, shelf: SegmentCache, plan: Plan, seed: int
    ) -> None:
        self._manifest = manifest
        self._legacy = legacy
        self._shelf = shelf
        self._plan = plan
        self._seed = seed
        self._unlisted = manifest.unlisted_parts()
        self._wanted: set[str] = set()
        self._occurrences: dict[Line, int] = {}
        seen = Counter[tuple[str, str | None]]()
        for line in plan.lines:
            key = line.legacy_text or line.text, line.voice
            self._occurrences[line] = seen[key]
            seen[key] += 1

    @classmethod
    def if_needed(
        cls, manifest: Manifest, shelf: SegmentCache, plan: Plan, seed: int
    ) -> "Migration | None":
        if manifest.legacy and _count_audio(manifest.unlisted_parts()):
            return cls(manifest, manifest.legacy, shelf, plan, seed)
        return None

    def old_names(
        self, line: Line, speaker: Speaker, retake: int, spoken: Callable[[str], str]
    ) -> list[str]:
        """Returns the names that a part may have had, with that of the same command first.

        `spoken` turns a segment's text into what the model gets.
        """
        if (speaker.solver.solver, speaker.solver.cfg_interval) != ("euler", 1):
            return []  # no part was made in another way
        in_blocks = line.legacy_text or line.text
        with_pauses = in_blocks, self._seed_by_text(line, in_blocks, retake)
        without_pauses = line.text, self._seed_by_text(line, line.text, retake)
        if self._plan.is_plain_text and not retake:
            without_pauses = line.text, self._seed_at(line.index - 1)
        forms = [with_pauses, without_pauses]
        if not self._plan.has_pauses:
            forms.reverse()
        return [_old_name(speaker, spoken(text), seed) for text, seed in dict.fromkeys(forms)]

    def rename(self, old: str, new: str) -> None:
        """Renames a file unless the new name exists. No later run deletes it.

        The folder does not say which outputs were made from it, so none can be known to replace it.
        """
        self._wanted.add(new)
        if old in self._unlisted and not (self._shelf.folder / new).exists():
            (self._shelf.folder / old).rename(self._shelf.folder / new)
            self._unlisted.remove(old)
            self._legacy.parts.add(new)

    def finish(self) -> None:
        """Takes the old chapter files for this book's own if most of the old parts were."""
        found = _count_audio(self._wanted & self._legacy.parts)
        if 2 * found > _count_audio(self._legacy.parts | self._unlisted):
            self._legacy.book = BookIdentity.of(self._manifest.book)
        self._manifest.save()

    def _seed_by_text(self, line: Line, text: str, retake: int) -> int:
        return int(digest(self._seed, text, self._occurrences[line], retake)[:8], 16)

    def _seed_at(self, index: int) -> int:
        if index == 0:
            return self._seed
        position = f"{self._seed} {index}".encode()
        return int.from_bytes(hashlib.blake2b(position, digest_size=4).digest())


def _old_name(speaker: Speaker, spoken: str, seed: int) -> str:
    request = speaker.request
    manner = request.ref_text, request.mode, request.instructions
    solver = speaker.solver.cfg_value, speaker.solver.inference_timesteps
    return digest(speaker.legacy_fingerprint, spoken, seed, manner, solver)


def _count_audio(names: set[str]) -> int:
    return sum(name.endswith(".wav") for name in names)
