"""Writes a session's audio into a book's output, with its chapters and its subtitles."""

from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import replace

from voxcpm2_talker.books.formats import outputs, subtitles
from voxcpm2_talker.books.options import RecordOptions
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.text.documents.document import Document


class BookWriter:
    def __init__(
        self, document: Document, chapters: Mapping[int, str], options: RecordOptions, rate: int
    ) -> None:
        """`chapters` has the title of each chapter, under the index of its first segment."""
        self._document = document
        self._chapters = chapters
        self._options = options
        self._rate = rate
        self._segments_written = 0

    def write(self, chunks: Iterable[Audio]) -> float:
        """Writes every file, and returns the seconds of audio."""
        options = self._options
        seconds = segment_start = 0.0
        unopened = dict(self._chapters)
        with (
            subtitles.writing(options.subtitles, options.subtitle_words, self._has_begun) as cues,
            self._output() as output,
        ):
            for chunk in chunks:
                index = chunk.segment.index if chunk.segment else 0  # a pause may open the first
                if index in unopened:
                    output.begin_chapter(unopened.pop(index))
                output.write(chunk.samples)
                seconds = chunk.end
                self._segments_written += chunk.ends_segment
                if chunk.ends_segment and cues:
                    cues.add(chunk.text, segment_start, chunk.end, chunk.words)
                if chunk.ends_segment or not chunk.segment:
                    segment_start = chunk.end
        return seconds

    def _has_begun(self) -> bool:
        return self._segments_written > 0

    def _output(self) -> AbstractContextManager[outputs.Output]:
        path = self._options.output
        if names := self._options.chapter_files(self._chapters):
            path.mkdir(exist_ok=True)
            return outputs.ChapterFiles([path / name for name in names], self._rate)
        titled = replace(self._document, title=self._document.title or path.stem)
        return outputs.one_file(path, self._rate, titled, self._has_begun)
