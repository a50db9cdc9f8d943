"""The cues of a SubRip or WebVTT file."""

import html
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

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
            header, point, text = "", ",", SUBRIP_MARKUP.sub("\u2060", text)
        else:
            header = "WEBVTT\n\n" if self.number == 1 else ""
            point, text = ".", html.escape(text, quote=False)
        times = f"{_clock(self.start, point)} --> {_clock(self.end, point)}"
        return f"{header}{self.number}\n{times}\n{text}\n\n"


def spans_of(text: str, words: Sequence[Word], most: int) -> Iterator[Span]:
    """Parts a segment into cues of about one length, which join to its text again."""
    count, begin, at = -(-len(words) // most), 0, 0
    for index in range(count):
        own = words[index * len(words) // count : (index + 1) * len(words) // count]
        for word in own:
            at = text.index(word.text, at) + len(word.text)
        end = len(text) if index == count - 1 else at
        yield own[0].start, own[-1].end, text[begin:end]
        begin = end


def _clock(time: float, point: str) -> str:
    seconds, milliseconds = divmod(round(time * 1000), 1000)
    minutes, seconds = divmod(seconds, 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}{point}{milliseconds:03}"
