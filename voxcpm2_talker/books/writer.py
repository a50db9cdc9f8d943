"""Writes a session's audio into a book's output, with its chapters and its subtitles."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

from voxcpm2_talker.books.formats import outputs, subtitles
from voxcpm2_talker.books.options import RecordOptions
from voxcpm2_talker.books.selection import Selection
from voxcpm2_talker.synthesis.events import Audio


class BookWriter:
    def __init__(self, selection: Selection, options: RecordOptions, rate: int) -> None:
        self._selection = selection
        self._plan = selection.plan
        self._options = options
        self._rate = rate
        self._segments_written = 0

    def write(self, chunks: Iterable[Audio]) -> float:
        """Writes every file, and returns the seconds of audio."""
        options = self._options
        seconds = segment_start = 0.0
        selected = self._selection.segments
        unopened = {i: title for i, title in self._plan.chapters.items() if i in selected}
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
        if names := self._selection.files_among(self._options.chapter_files(self._plan.chapters)):
            path.mkdir(exist_ok=True)
            return outputs.ChapterFiles([path / name for name in names], self._rate)
        titled = replace(self._plan.document, title=self._plan.document.title or path.stem)
        return outputs.one_file(path, self._rate, titled, self._has_begun)
