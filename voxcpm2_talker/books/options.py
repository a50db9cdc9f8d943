"""Where and how a book is recorded."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from voxcpm2_talker.audio.files import FORMATS, check_destination, check_not_an_input
from voxcpm2_talker.books.formats import outputs, subtitles
from voxcpm2_talker.books.plan import Pauses
from voxcpm2_talker.errors import RequestError

M4B_LOUDNESS = -18.0
LOUDNESS_RANGE = -40, -10


@dataclass(frozen=True)
class RecordOptions:
    """The options of one run. They are checked on creation, before any model is loaded."""

    output: Path
    parts: Path | None
    redo: Collection[int]
    whisper: str | None  # the model that checks each segment
    device: str | None  # for that model
    loudness: float | Literal["auto"] | None
    pauses: Pauses | None
    chapter_ending: str
    subtitles: Path | None
    subtitle_words: int | None
    source: Path | None  # the book's file
    other_inputs: Sequence[Path]
    max_speed: float | None  # of a subtitle file's cues
    watermark: bool  # an engine that marks all its speech also marks a book without this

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
        """The parts folder. Its name lacks the output's ending, so that all formats share it."""
        output = self.output.resolve() if outputs.is_folder(self.output) else self.output
        return self.parts or output.with_suffix(".parts")

    def chapter_files(self, chapters: Mapping[int, str]) -> list[str]:
        """Returns the names of the files to write in the output, if that is a folder."""
        if not outputs.is_folder(self.output):
            return []
        return outputs.chapter_names(list(chapters.values()), self.chapter_ending)
