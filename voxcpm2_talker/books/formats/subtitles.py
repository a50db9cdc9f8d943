"""Writes the cues of a SubRip or WebVTT file."""

import html
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from voxcpm2_talker.audio.drafts import draft_of
from voxcpm2_talker.synthesis.words import Word

Span = tuple[float, float, str]

FORMATS = (".srt", ".vtt")
# SubRip has no escapes. A word joiner, which is drawn as nothing, keeps these from being markup.
SUBRIP_MARKUP = re.compile(r"(?<=[<{])|(?<=--)(?=>)")


@dataclass(frozen=True)
class Cue:
    number: int  # from 1
    start: float
    end: float
    text: str

    def written_as(self, ending: str) -> str:
        text = " ".join(self.text.split())
        if ending.lower() == ".srt":
            header = ""
            point = ","
            text = SUBRIP_MARKUP.sub("\u2060", text)
        else:
            header = "WEBVTT\n\n" if self.number == 1 else ""
            point = "."
            text = html.escape(text, quote=False)
        times = f"{clock(self.start, point)} --> {clock(self.end, point)}"
        return f"{header}{self.number}\n{times}\n{text}\n\n"


class Subtitles:
    def __init__(self, file: BinaryIO, ending: str, max_words: int | None) -> None:
        """Without `max_words`, a cue is a whole segment."""
        self._file = file
        self._ending = ending
        self._max_words = max_words
        self._count = 0

    def add(self, text: str, start: float, end: float, words: Sequence[Word]) -> None:
        """Writes the cues of one segment."""
        spans = spans_of(text, words, self._max_words) if self._max_words else [(start, end, text)]
        for span in spans:
            self._count += 1
            self._file.write(Cue(self._count, *span).written_as(self._ending).encode())


@contextmanager
def writing(
    path: Path | None, max_words: int | None, is_worth_keeping: Callable[[], bool]
) -> Iterator[Subtitles | None]:
    if path is None:
        yield None
        return
    with draft_of(path, is_worth_keeping) as file:
        yield Subtitles(file, path.suffix, max_words)


def spans_of(text: str, words: Sequence[Word], max_words: int) -> Iterator[Span]:
    """Splits a segment into cues of about one length, which join to its text again."""
    count = -(-len(words) // max_words)
    begin = at = 0
    for index in range(count):
        own = words[index * len(words) // count : (index + 1) * len(words) // count]
        for word in own:
            at = text.index(word.text, at) + len(word.text)
        end = len(text) if index == count - 1 else at
        yield own[0].start, own[-1].end, text[begin:end]
        begin = end


def clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{point}{milliseconds:03}"
