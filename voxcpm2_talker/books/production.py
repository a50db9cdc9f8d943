"""One run over a book, from its settings to its files."""

import os
from collections.abc import Collection, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Literal

from voxcpm2_talker.audio.drafts import leftover_drafts
from voxcpm2_talker.audio.files import FORMATS, check_destination, check_not_an_input, is_same_file
from voxcpm2_talker.books import outputs, subtitles
from voxcpm2_talker.books.cache import SegmentCache
from voxcpm2_talker.books.identity import BookText
from voxcpm2_talker.books.manifest import Manifest
from voxcpm2_talker.books.migration import Migration, add_legacy_entry
from voxcpm2_talker.books.narrators import Narrator
from voxcpm2_talker.books.plan import Pauses, Plan
from voxcpm2_talker.books.proof import ProofListener
from voxcpm2_talker.books.recording import Progress, Recorder
from voxcpm2_talker.books.subtitles import writing
from voxcpm2_talker.books.takes import Retakes, Takes
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.text.documents.document import Document

M4B_LOUDNESS, LOUDNESS_RANGE = -18.0, (-40, -10)


@dataclass(frozen=True)
class Recording:
    seconds: float
    seed: int
    segments: int
    made: tuple[int, ...]  # the others were kept from an earlier run
    cut_short: tuple[int, ...]
    misheard: dict[int, str]  # what Whisper heard, of those that stayed bad
    parts: Path


@dataclass(frozen=True)
class Settings:
    """Checked as it is made, before any model is loaded."""

    output: Path
    parts: Path | None
    redo: Collection[int]
    whisper: str | None
    loudness: float | Literal["auto"] | None
    pauses: Pauses | None
    chapter_ending: str
    subtitles: Path | None
    subtitle_words: int | None
    source: Path | None  # the book's file
    other_inputs: Sequence[Path]

    def __post_init__(self) -> None:
        outputs.check_output(self.output)
        if self.subtitles:
            check_destination(self.subtitles, subtitles.FORMATS)
        if self.subtitles and outputs.is_folder(self.output):
            raise RequestError("subtitles need one file of audio, and not a folder of chapters")
        if self.chapter_ending not in FORMATS:
            raise RequestError(f"a chapter's format must be one of {', '.join(FORMATS)}")
        if self.lufs is not None and not LOUDNESS_RANGE[0] <= self.lufs <= LOUDNESS_RANGE[1]:
            raise RequestError("loudness must be from {} to {} LUFS".format(*LOUDNESS_RANGE))
        if self.subtitles and os.path.realpath(self.subtitles) == os.path.realpath(self.output):
            raise RequestError(f"the subtitles {self.subtitles} and the audio are the same file")
        self.check_outputs(self.inputs)

    def check_outputs(self, inputs: Sequence[Path]) -> None:
        """Refuses an audio or subtitle file that is one of `inputs`."""
        for path in filter(None, (self.output, self.subtitles)):
            check_not_an_input(path, inputs)

    @property
    def inputs(self) -> list[Path]:
        return [*filter(None, [self.source]), *self.other_inputs]

    @property
    def lufs(self) -> float | None:
        if self.loudness != "auto":
            return self.loudness
        return M4B_LOUDNESS if self.output.suffix.lower() == outputs.M4B else None

    @property
    def folder(self) -> Path:
        """Without the output's ending, so that another format needs no new speech."""
        output = self.output.resolve() if outputs.is_folder(self.output) else self.output
        return self.parts or output.with_suffix(".parts")


@dataclass(frozen=True)
class Production:
    """Also checked as it is made, so that no model is loaded in vain."""

    document: Document
    request: Request
    plan: Plan
    settings: Settings

    def __post_init__(self) -> None:
        count = len(self.plan.lines)
        if self.request.max_new_tokens is not None:
            raise RequestError(
                "max_new_tokens would cut a book short; it is only for one plain text"
            )
        if strays := sorted(set(self.settings.redo) - set(range(1, count + 1))):
            raise RequestError(f"there is no segment {strays[0]} to redo, only 1 to {count}")
        if self.document.cover and self.settings.output.suffix.lower() == outputs.M4B:
            from voxcpm2_talker.books.m4b import describe_cover

            describe_cover(self.document.cover)
        self._check_outputs(self.settings.inputs)

    def record(self, narrator: Narrator, progress: Progress) -> Recording:
        plan, settings = self.plan, self.settings
        self._check_outputs(narrator.clip_files)
        listener = ProofListener(settings.whisper) if settings.whisper else None
        retakes = Retakes(settings.redo, listener)
        with (shelf := SegmentCache(settings.folder, narrator.sample_rate)).opened():
            manifest = Manifest(shelf, BookText.of(self.request.text, settings.source))
            add_legacy_entry(manifest, shelf)
            ending = settings.chapter_ending if self._chapter_names else None
            entry = manifest.begin(settings.output, ending, self.request.seed)
            migration = Migration.if_needed(manifest, shelf, plan, entry.seed)
            takes = Takes(plan, self.request, narrator, shelf, retakes, entry.seed, migration)
            recorder = Recorder(plan, takes, narrator, progress)
            with manifest.running(entry):
                recorder.prepare()
                manifest.claim_chapters(entry, settings.output, self._chapter_names)
                seconds = self._write(recorder, narrator.sample_rate)
            replaced = manifest.finish(entry, settings.output, self._chapter_names)
            unwanted = [*replaced, *shelf.unfinished(), *self._leftover_drafts()]
            _delete(unwanted, but=[*settings.inputs, *narrator.clip_files])
        tally, count = takes.tally, len(plan.lines)
        made, cut_short = tuple(sorted(tally.made)), tuple(sorted(tally.cut_short))
        misheard = dict(sorted(tally.misheard.items()))
        return Recording(seconds, entry.seed, count, made, cut_short, misheard, shelf.folder)

    @cached_property
    def _chapter_names(self) -> list[str]:
        """Lists the files to write in the output, if that is a folder."""
        if not outputs.is_folder(self.settings.output):
            return []
        titles = [line.chapter or "" for line in self.plan.lines if line.opens_chapter]
        return outputs.chapter_names(titles, self.settings.chapter_ending)

    def _check_outputs(self, inputs: Sequence[Path]) -> None:
        self.settings.check_outputs(inputs)
        for name in self._chapter_names:
            check_not_an_input(self.settings.output / name, inputs)

    def _write(self, recorder: Recorder, rate: int) -> float:
        settings = self.settings
        if settings.lufs is not None:
            recorder.level(settings.lufs)
        with (
            writing(settings.subtitles, settings.subtitle_words, recorder.has_begun) as cues,
            self._output(recorder, rate) as output,
        ):
            return recorder.write(output, cues)

    def _output(self, recorder: Recorder, rate: int) -> AbstractContextManager[outputs.Output]:
        path = self.settings.output
        if self._chapter_names:
            path.mkdir(exist_ok=True)
            return outputs.ChapterFiles([path / name for name in self._chapter_names], rate)
        titled = replace(self.document, title=self.document.title or path.stem)
        return outputs.one_file(path, rate, titled, recorder.has_begun)

    def _leftover_drafts(self) -> list[Path]:
        """Lists killed runs' drafts of chapters or an m4b. Any other draft can be played."""
        path = self.settings.output
        if path.suffix.lower() == outputs.M4B:
            return leftover_drafts(path.parent, [path.name])
        return leftover_drafts(path, self._chapter_names)


def _delete(paths: Iterable[Path], but: Sequence[Path]) -> None:
    for path in paths:
        if not any(is_same_file(path, kept) for kept in but):
            path.unlink(missing_ok=True)
