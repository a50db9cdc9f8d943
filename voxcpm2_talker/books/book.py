"""`Book`: the Python API for what `say` does."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self, Unpack

from voxcpm2_talker.books import outputs
from voxcpm2_talker.books.narrators import LocalNarrator, Narrator
from voxcpm2_talker.books.plan import Pauses, Plan, make_plan
from voxcpm2_talker.books.production import Recording, Settings, record
from voxcpm2_talker.books.recording import Progress
from voxcpm2_talker.engine.api import Engine
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_config
from voxcpm2_talker.inputs.prompt import with_instructions
from voxcpm2_talker.inputs.request import Options, Request, check_length, check_text
from voxcpm2_talker.text.documents.document import Document
from voxcpm2_talker.text.documents.files import of_text, read_document
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE, SegmentSize, read_segment_size
from voxcpm2_talker.text.tags import MAX_PAUSE_SECONDS
from voxcpm2_talker.voices.voice import DEFAULT_VOICE

PathLike = str | os.PathLike[str]

WHISPER = "openai/whisper-base"


@dataclass(frozen=True)
class BookSegment:
    index: int  # from 1
    chapter: str | None
    voice: str
    text: str  # as it was written
    spoken: str  # as the model gets it
    pause: float  # seconds after it


class Book:
    """A text with chapters. Its `title`, `author` and `cover`, a JPEG or PNG, may be changed."""

    def __init__(self, text: str, *, markdown: bool = False) -> None:
        check_text("text", text)
        self._hold(of_text(text, markdown))

    @classmethod
    def read(cls, path: PathLike, *, encoding: str | None = None, markdown: bool = False) -> Self:
        """Plain text, or by the name's ending Markdown, HTML or EPUB."""
        book = cls.__new__(cls)
        book._hold(read_document(Path(path), encoding, markdown))
        return book

    def _hold(self, document: Document) -> None:
        check_length(document.length)
        self.title, self.author, self.cover = document.title, document.author, document.cover
        self.skipped, self._document = tuple(document.skipped), document

    def preview(
        self,
        model: str | Path = DEFAULT_MODEL,
        output: PathLike | None = None,
        *,
        paragraph_pause: float | None = None,
        heading_pause: float | None = None,
        **options: Unpack[Options],
    ) -> Iterator[BookSegment]:
        """What `record` would speak into `output`. It loads no weights."""
        request = self._request(options)
        pauses = self._pauses(Path(output) if output else None, paragraph_pause, heading_pause)
        plan = make_plan(self._described(), request, segment_size_of(model), pauses)
        return _previewed(plan, replace(request, text="-1"))

    def record(
        self,
        output: PathLike,
        engine: Engine | str,
        *,
        api_key: str | None = None,
        parts: PathLike | None = None,
        redo: Collection[int] = (),
        check: bool | str = False,
        loudness: float | Literal["auto"] | None = "auto",
        paragraph_pause: float | None = None,
        heading_pause: float | None = None,
        chapter_format: str = "mp3",
        subtitles: PathLike | None = None,
        subtitle_words: int | None = None,
        progress: Progress = lambda done, total: None,
        **options: Unpack[Options],
    ) -> Recording:
        """Speaks it into a file, or a folder of chapters. `engine` may be a server's URL."""
        settings = Settings(
            Path(output),
            Path(parts) if parts else None,
            redo,
            WHISPER if check is True else check or None,
            loudness,
            self._pauses(Path(output), paragraph_pause, heading_pause),
            f".{chapter_format}",
            Path(subtitles) if subtitles else None,
            subtitle_words,
        )
        request = self._request(options)
        return record(self._described(), request, _narrator(engine, api_key), settings, progress)

    def _described(self) -> Document:
        return replace(self._document, title=self.title, author=self.author, cover=self.cover)

    def _request(self, options: Options) -> Request:
        """Its text is the whole book's."""
        document = self._document
        text = document.typed or "\n\n".join(block.text for block in document.blocks)
        if options.get("markdown"):
            raise RequestError("give markdown to Book or Book.read, which find the chapters")
        return Request(text, **options)

    def _pauses(
        self, output: Path | None, paragraph: float | None, heading: float | None
    ) -> Pauses | None:
        """Plain text in one plain file has none unless they are asked for."""
        asked = {"paragraph": paragraph, "heading": heading}
        given = {name: seconds for name, seconds in asked.items() if seconds is not None}
        if not all(0 <= seconds <= MAX_PAUSE_SECONDS for seconds in given.values()):
            raise RequestError(f"a pause must be from 0 to {MAX_PAUSE_SECONDS} seconds")
        has_chapters = output and outputs.has_chapters(output)
        is_plain = self._document.typed is not None and not has_chapters
        return None if is_plain and not given else Pauses(**given)


def segment_size_of(model: str | Path) -> SegmentSize:
    return DEFAULT_SIZE if model == DEFAULT_MODEL else read_segment_size(find_config(model))


def _narrator(engine: Engine | str, api_key: str | None) -> Narrator:
    if not isinstance(engine, str):
        return LocalNarrator(engine)
    from voxcpm2_talker.books.remote import RemoteNarrator

    return RemoteNarrator(engine, api_key, DEFAULT_SIZE)


def _previewed(plan: Plan, request: Request) -> Iterator[BookSegment]:
    for line in plan.lines:
        written = replace(request, text=line.text)
        wording = plan.wording if line.voice else plan.wording.at(line.index - 1, request)
        spoken = with_instructions(replace(written, text=wording.spoken(written)))
        voice = line.voice or request.voice or DEFAULT_VOICE
        yield BookSegment(line.index, line.chapter, voice, line.text, spoken, line.pause)
