"""`Book`: the Python API for what `say` does."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self, Unpack

from voxcpm2_talker.api.base import internals_of
from voxcpm2_talker.api.engine import Engine
from voxcpm2_talker.audio.files import files_among
from voxcpm2_talker.books.dubbing import pauses_for
from voxcpm2_talker.books.listing import listed
from voxcpm2_talker.books.options import RecordOptions
from voxcpm2_talker.books.plan import make_plan, request_of
from voxcpm2_talker.books.preview import BookSegment, segment_size_of
from voxcpm2_talker.books.recording import Progress, Recording, check_book, record_book
from voxcpm2_talker.books.remote import RemoteSource
from voxcpm2_talker.books.selection import Chapters, Selection
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL
from voxcpm2_talker.inputs.request import Options
from voxcpm2_talker.synthesis.recognition.transcriber import WHISPER
from voxcpm2_talker.synthesis.words import estimate
from voxcpm2_talker.text.documents.document import Document
from voxcpm2_talker.text.documents.files import document_from_text, read_document
from voxcpm2_talker.text.documents.script import Cast

PathLike = str | os.PathLike[str]


class Book:
    """A text with chapters. Its `title`, `author` and `cover`, a JPEG or PNG, may be changed.

    A `cast` gives a voice to each of the named speakers of a script or a subtitle file.
    """

    def __init__(self, text: str, *, markdown: bool = False, cast: Cast | None = None) -> None:
        self._hold(document_from_text(text, markdown, cast), None)

    @classmethod
    def read(
        cls,
        path: PathLike,
        *,
        encoding: str | None = None,
        markdown: bool = False,
        cast: Cast | None = None,
    ) -> Self:
        """Reads a file in the format that its extension names, or else as plain text.

        The formats are EPUB, HTML, Markdown, Word (.docx), PDF and subtitles (.srt, .vtt, .ass,
        .ssa). `skipped` lists the words that will not be spoken, each with the reason.
        """
        book = cls.__new__(cls)
        book._hold(read_document(Path(path), encoding, markdown, cast), Path(path).absolute())
        return book

    def _hold(self, document: Document, source: Path | None) -> None:
        self._source = source
        self._document = document
        self.title = document.title
        self.author = document.author
        self.cover = document.cover
        self.skipped = tuple(map(str, document.skipped))

    def preview(
        self,
        model: str | Path = DEFAULT_MODEL,
        output: PathLike | None = None,
        *,
        chapters: Chapters | None = None,
        paragraph_pause: float | None = None,
        heading_pause: float | None = None,
        **options: Unpack[Options],
    ) -> Iterator[BookSegment]:
        """Yields the segments that `record` would speak into `output`, and loads no weights."""
        document = self._described()
        path = Path(output) if output else None
        request = request_of(document, options)
        pauses = pauses_for(document, path, paragraph_pause, heading_pause)
        plan = make_plan(document, request, segment_size_of(model), pauses)
        return listed(Selection.of(plan, chapters))

    def record(
        self,
        output: PathLike,
        engine: Engine | str,
        *,
        api_key: str | None = None,
        parts: PathLike | None = None,
        chapters: Chapters | None = None,
        redo: Collection[int] = (),
        check: bool | str = False,
        loudness: float | Literal["auto"] | None = "auto",
        paragraph_pause: float | None = None,
        heading_pause: float | None = None,
        chapter_format: str = "mp3",
        subtitles: PathLike | None = None,
        subtitle_words: int | None = None,
        max_speed: float | None = None,
        watermark: bool = False,
        progress: Progress = lambda done, total: None,
        **options: Unpack[Options],
    ) -> Recording:
        """Speaks the book into a file or a folder of chapters. `engine` may be a server's URL."""
        document = self._described()
        local = None if isinstance(engine, str) else internals_of(engine)
        recording = RecordOptions(
            Path(output),
            Path(parts) if parts else None,
            redo,
            WHISPER if check is True else check or None,
            local.device if local else None,
            loudness,
            pauses_for(document, Path(output), paragraph_pause, heading_pause),
            f".{chapter_format}",
            Path(subtitles) if subtitles else None,
            subtitle_words,
            self._source,
            files_among([options.get("ref_audio")]),
            max_speed,
            watermark,
        )
        request = request_of(document, options)
        source = local.synthesizer if local else RemoteSource(str(engine), api_key)
        plan = make_plan(document, request, source.segment_size, recording.pauses)
        selection = Selection.of(plan, chapters)
        check_book(selection, recording)
        aligner = local.aligner if local else estimate
        return record_book(selection, recording, source, aligner, progress)

    def _described(self) -> Document:
        return replace(self._document, title=self.title, author=self.author, cover=self.cover)
