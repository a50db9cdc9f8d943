"""`Book`: the Python API for what `say` does."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Literal, Self, Unpack

from voxcpm2_talker.api.engine import Engine
from voxcpm2_talker.audio.files import files_among
from voxcpm2_talker.books.narrators import LocalNarrator, Narrator
from voxcpm2_talker.books.plan import make_plan, pauses_of, request_of
from voxcpm2_talker.books.preview import BookSegment, previewed, segment_size_of
from voxcpm2_talker.books.production import Production, Recording, Settings
from voxcpm2_talker.books.proof import WHISPER
from voxcpm2_talker.books.recording import Progress
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL
from voxcpm2_talker.inputs.request import Options
from voxcpm2_talker.text.documents.document import Document
from voxcpm2_talker.text.documents.files import read_document, typed_document
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE, SegmentSize

PathLike = str | os.PathLike[str]


class Book:
    """A text with chapters. Its `title`, `author` and `cover`, a JPEG or PNG, may be changed."""

    def __init__(self, text: str, *, markdown: bool = False) -> None:
        self._hold(typed_document(text, markdown), None)

    @classmethod
    def read(cls, path: PathLike, *, encoding: str | None = None, markdown: bool = False) -> Self:
        """Plain text, or by the name's ending Markdown, HTML or EPUB."""
        book = cls.__new__(cls)
        book._hold(read_document(Path(path), encoding, markdown), Path(path).absolute())
        return book

    def _hold(self, document: Document, source: Path | None) -> None:
        self._source = source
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
        document, path = self._described(), Path(output) if output else None
        request = request_of(document, options)
        pauses = pauses_of(document, path, paragraph_pause, heading_pause)
        return previewed(make_plan(document, request, segment_size_of(model), pauses), request)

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
        document = self._described()
        settings = Settings(
            Path(output),
            Path(parts) if parts else None,
            redo,
            WHISPER if check is True else check or None,
            loudness,
            pauses_of(document, Path(output), paragraph_pause, heading_pause),
            f".{chapter_format}",
            Path(subtitles) if subtitles else None,
            subtitle_words,
            self._source,
            files_among([options.get("ref_audio")]),
        )
        request, (narrator, size) = request_of(document, options), _narrator(engine, api_key)
        plan = make_plan(document, request, size, settings.pauses)
        return Production(document, request, plan, settings).record(narrator, progress)

    def _described(self) -> Document:
        return replace(self._document, title=self.title, author=self.author, cover=self.cover)


def _narrator(engine: Engine | str, api_key: str | None) -> tuple[Narrator, SegmentSize]:
    """And the size to cut for it. A server cuts further, if its model needs that."""
    if not isinstance(engine, str):
        return (local := LocalNarrator(engine)), local.segment_size
    from voxcpm2_talker.books.remote import RemoteNarrator

    return RemoteNarrator(engine, api_key), DEFAULT_SIZE
