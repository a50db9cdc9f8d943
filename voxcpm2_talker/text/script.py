"""Turns a text, passage by passage, into the segments to speak and the pauses between them."""

from collections.abc import Callable, Iterator
from typing import Literal

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request, has_speech, is_blank
from voxcpm2_talker.text import language, layout, numbers, tags
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.segment_size import SegmentSize
from voxcpm2_talker.text.style import split_style
from voxcpm2_talker.text.tags import MAX_PAUSE_SECONDS, Pause
from voxcpm2_talker.text.wording import Wording

ENOUGH_TO_TELL = 2000  # characters, for a text's language

# How the text came in. "ours" is the speech route, its batches, Python and `say`.
Protocol = Literal["ours", "cartesia", "vllm-omni"]


class Script:
    """It remembers how the text began, since its style holds for every segment."""

    def __init__(
        self,
        request: Request,
        size: SegmentSize,
        *,
        protocol: Protocol = "ours",
        sample: str = "",
    ) -> None:
        """A `sample` of the whole text tells its language. Without one, what has been read does."""
        self.style = ""  # with its brackets
        self._segment_chars, self._size = request.segment_chars, size
        self._is_cartesia = protocol == "cartesia"
        self._allows_space_after_style = protocol == "ours"
        self._has_begun = self._has_speech = self._has_parts = self._is_parted = False
        self._paused = 0.0
        self._normalizes, self._markdown = request.normalize, _markdown(request)
        self._given, self._sample = language.named(request.language), sample
        self._found: str | None = None

    def read(self, passage: str) -> list[str | Pause]:
        if self._is_cartesia:
            passage = tags.without(tags.CARTESIA, passage)
        if is_first := not self._has_begun and not is_blank(passage):
            passage = self._begin(passage)
        passage = self._as_prose(passage, is_first)
        if len(self._sample) < ENOUGH_TO_TELL:
            self._sample, self._found = f"{self._sample} {language.sample_of(passage)}", None
        parts = [each for part in tags.split_at_breaks(passage) for each in self._cut(part)]
        self._has_parts |= bool(parts)
        if is_first and parts == [passage]:
            return parts  # untouched, so that a seed gives the authors' audio
        # In a continuation, a space at the start is what parts each segment from the transcript.
        gap = " " if self._is_parted else ""
        return [gap + part.strip() if isinstance(part, str) else part for part in parts]

    @property
    def wording(self) -> Wording:
        """For what has been read so far."""
        usual = self._language() if self._normalizes else None
        numbers.check_installed(usual)
        script = None if self._given or not usual else language.script_of(self._sample)
        return Wording(self.style, usual, script)

    def _language(self) -> str | None:
        self._found = self._given or self._found or language.language_of(self._sample)
        return self._found

    def _as_prose(self, passage: str, is_first: bool) -> str:
        if self._markdown:
            return self._markdown(passage)
        if not is_first and len(passage.split()) > 2 and layout.is_separator(passage.strip()):
            return ""
        return layout.unwrapped(layout.without_separators(passage))

    def check_end(self) -> None:
        if self.style and not self._has_speech:
            raise RequestError(
                "the text is only a style, since brackets at its very start are not spoken; "
                "to have them spoken, put () before them"
            )
        if self._has_begun and not (self._has_parts or self._is_cartesia):
            raise RequestError("the text has nothing to speak, only marks")

    def _begin(self, passage: str) -> str:
        self._has_begun, self._is_parted = True, passage[0].isspace()
        self.style, rest = split_style(passage, allow_space=self._allows_space_after_style)
        return rest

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
            yield from cut(part, self._segment_chars, self._size, self._language)


def _markdown(request: Request) -> Callable[[str], str] | None:
    if not request.markdown:
        return None
    from voxcpm2_talker.text.documents.markdown import MarkdownStream

    return MarkdownStream().read
