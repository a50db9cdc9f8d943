"""Turns a text, passage by passage, into the segments to speak and the pauses between them."""

from collections.abc import Iterator

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request, has_speech, is_blank
from voxcpm2_talker.text import numbers, tags
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.segment_size import SegmentSize
from voxcpm2_talker.text.tags import MAX_PAUSE_SECONDS, Pause


class Script:
    """It remembers how the text began, since its style holds for every segment."""

    def __init__(self, request: Request, size: SegmentSize, *, is_cartesia: bool = False) -> None:
        if request.normalize:
            numbers.check_installed()
        self.style = ""  # with its brackets
        self._segment_chars, self._size = request.segment_chars, size
        self._is_cartesia = is_cartesia
        self._has_begun = self._has_speech = self._is_parted = False
        self._paused = 0.0

    def read(self, passage: str) -> list[str | Pause]:
        if self._is_cartesia:
            passage = tags.without(tags.CARTESIA, passage)
        if is_first := not self._has_begun and not is_blank(passage):
            passage = self._begin(passage)
        parts = [each for part in tags.split_at_breaks(passage) for each in self._cut(part)]
        if is_first and parts == [passage]:
            return parts  # untouched, so that a seed gives the authors' audio
        # In a continuation, a space at the start is what parts each segment from the transcript.
        gap = " " if self._is_parted else ""
        return [gap + part.strip() if isinstance(part, str) else part for part in parts]

    def check_end(self) -> None:
        if self.style and not self._has_speech:
            raise RequestError(
                "the text is only a style, since brackets at its very start are not spoken; "
                "to have them spoken, put () before them"
            )

    def _begin(self, passage: str) -> str:
        self._has_begun, self._is_parted = True, passage[0].isspace()
        if not (style := tags.STYLE.match(passage)):
            return passage
        self.style = style[0] if has_speech(style[0]) else ""
        return passage[style.end() :]

    def _cut(self, part: str | Pause) -> Iterator[str | Pause]:
        if isinstance(part, Pause):
            self._paused += part.seconds
            if round(self._paused, 3) > MAX_PAUSE_SECONDS:
                raise RequestError(
                    f"a <break> may last {MAX_PAUSE_SECONDS} s, as may several in a row"
                )
            yield part
        elif has_speech(part):
            self._has_speech, self._paused = True, 0
            yield from cut(part, self._segment_chars, self._size)


def segments_of(request: Request, size: SegmentSize) -> list[str]:
    """Of a whole text."""
    parts = (script := Script(request, size)).read(request.text)
    script.check_end()
    return [part for part in parts if isinstance(part, str)]
