"""One run over a book, from its settings to its files."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from voxcpm2_talker.audio.files import FORMATS, check_destination
from voxcpm2_talker.books import outputs, subtitles
from voxcpm2_talker.books.drafts import remove_drafts
from voxcpm2_talker.books.narrators import Narrator, digest
from voxcpm2_talker.books.plan import Pauses, Plan
from voxcpm2_talker.books.proof import ProofListener
from voxcpm2_talker.books.recording import Progress, Recorder
from voxcpm2_talker.books.shelf import Shelf
from voxcpm2_talker.books.subtitles import writing
from voxcpm2_talker.books.takes import Retakes, Takes
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.text.documents.document import Document

M4B_LOUDNESS, LOUDNESS_RANGE = -18.0, (-40, -10)
CHAPTER_FILES = digest("chapter files")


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

    def record(self, narrator: Narrator, progress: Progress) -> Recording:
        plan, settings = self.plan, self.settings
        listener = ProofListener(settings.whisper) if settings.whisper else None
        retakes = Retakes(settings.redo, listener, by_place=settings.pauses is None)
        with (shelf := Shelf(settings.folder, narrator.sample_rate)).opened():
            takes = Takes(plan, self.request, narrator, shelf, retakes)
            seconds = self._write(Recorder(plan, takes, narrator, progress), shelf, narrator)
            shelf.tidy()
        tally, count = takes.tally, len(plan.lines)
        made, cut_short = tuple(sorted(tally.made)), tuple(sorted(tally.cut_short))
        misheard = dict(sorted(tally.misheard.items()))
        return Recording(seconds, takes.seed, count, made, cut_short, misheard, shelf.folder)

    def _write(self, recorder: Recorder, shelf: Shelf, narrator: Narrator) -> float:
        settings = self.settings
        recorder.prepare()
        if settings.lufs is not None:
            recorder.level(settings.lufs)
        with (
            writing(settings.subtitles, settings.subtitle_words, recorder.has_begun) as cues,
            self._output(shelf, recorder, narrator.sample_rate) as output,
        ):
            return recorder.write(output, cues)

    @contextmanager
    def _output(self, shelf: Shelf, recorder: Recorder, rate: int) -> Iterator[outputs.Output]:
        path, earlier = self.settings.output, shelf.note(CHAPTER_FILES) or []
        if not outputs.is_folder(path):
            titled = replace(self.document, title=self.document.title or path.stem)
            with outputs.one_file(path, rate, titled, recorder.has_begun) as file:
                yield file
            if path.suffix.lower() == outputs.M4B:  # any other draft can be played, and is kept
                remove_drafts(path.parent, [path.name])
            return
        path.mkdir(exist_ok=True)
        chapters = sum(line.opens_chapter for line in self.plan.lines)
        with outputs.ChapterFiles(path, self.settings.chapter_ending, rate, chapters) as files:
            yield files
        remove_drafts(path, files.names)
        for stale in set(earlier) - set(files.names):  # ours, of a chapter that has been renamed
            (path / Path(stale).name).unlink(missing_ok=True)
        shelf.keep_note(CHAPTER_FILES, files.names)
