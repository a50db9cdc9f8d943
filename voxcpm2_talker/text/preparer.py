"""Turns a text, passage by passage, into the segments to speak and the pauses between them."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import groupby
from typing import Literal

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request, has_speech, is_blank
from voxcpm2_talker.text import language, layout, numbers, tags
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.pacing import pace
from voxcpm2_talker.text.prepared import PreparedText
from voxcpm2_talker.text.segment_size import SegmentSize
from voxcpm2_talker.text.style import split_style
from voxcpm2_talker.text.tags import MAX_PAUSE_SECONDS, Pause

ENOUGH_TO_TELL = 2000  # characters, for a text's language

# The rules for tags and styles. "ours" is the speech route, its batches, Python and `say`.
Dialect = Literal["ours", "cartesia", "vllm-omni"]
# LiveKit takes a turn with text and no audio for a failure, and repeats it for seconds.
EMPTY_TURN = Pause(0.02)


class TextPreparer:
    """Cuts one text, and remembers how it began, since its style holds for every segment."""

    def __init__(
        self, request: Request, size: SegmentSize, *, dialect: Dialect = "ours", sample: str = ""
    ) -> None:
        """A `sample` of the whole text tells its language. Without one, what has been read does."""
        self.style = ""  # with its brackets
        self._segment_chars = request.segment_chars
        self._size = size
        self._dialect = dialect
        self._normalizes = request.normalize
        self._markdown = _markdown(request)
        self._named_language = language.named(request.language)
        self._found_language: str | None = None
        self._sample = sample
        self._has_text = self._has_begun = self._has_speech = self._has_parts = False
        self._opens_with_space = False
        self._paused = 0.0

    def prepare(self, passage: str) -> list[PreparedText | Pause]:
        """Returns the passage's segments, and one pause for each run of breaks between them."""
        prepared: list[PreparedText | Pause] = []
        parts = self.read(passage)
        prepared_text = self.text_maker()
        for is_pause, run in groupby(parts, lambda part: isinstance(part, Pause)):
            pace()
            if is_pause:
                prepared.append(Pause(sum(p.seconds for p in run if isinstance(p, Pause))))
            else:
                prepared += (prepared_text(part) for part in run if isinstance(part, str))
        return prepared

    def read(self, passage: str) -> list[str | Pause]:
        """Returns the passage's segments as they were written, and its pauses."""
        self._has_text |= not is_blank(passage)
        if self._dialect == "cartesia":
            passage = tags.without(tags.CARTESIA, passage)
        is_first = not self._has_begun and not is_blank(passage)
        if is_first:
            passage = self._begin(passage)
        passage = self._as_prose(passage, is_first)
        if len(self._sample) < ENOUGH_TO_TELL:
            self._sample = f"{self._sample} {language.sample_of(passage)}"
            self._found_language = None
        parts = [each for part in tags.split_at_breaks(passage) for each in self._cut(part)]
        self._has_parts |= bool(parts)
        if is_first and parts == [passage]:
            return parts  # untouched, so that a seed gives the authors' audio
        # In a continuation, a space at the start is what parts each segment from the transcript.
        gap = " " if self._opens_with_space else ""
        return [gap + part.strip() if isinstance(part, str) else part for part in parts]

    def text_maker(self) -> Callable[[str], PreparedText]:
        """Returns what gives a segment the style and the language of all that has been read."""
        usual = self._language() if self._normalizes else None
        numbers.check_installed(usual)
        script = (
            None if self._named_language or not usual else language.writing_system_of(self._sample)
        )
        return partial(PreparedText, style=self.style, language=usual, script=script)

    def _language(self) -> str | None:
        known = self._named_language or self._found_language
        self._found_language = known or language.language_of(self._sample)
        return self._found_language

    def _as_prose(self, passage: str, is_first: bool) -> str:
        if self._markdown:
            return self._markdown(passage)
        if not is_first and len(passage.split()) > 2 and layout.is_separator(passage.strip()):
            return ""
        return layout.unwrapped(layout.without_separators(passage))

    def finish(self) -> list[Pause]:
        """Returns any silence that ends the text. Refuses one that had nothing to speak."""
        if self.style and not self._has_speech:
            raise RequestError(
                "the text is only a style, since brackets at its very start are not spoken; "
                "to have them spoken, put () before them"
            )
        if self._has_begun and not self._has_parts and self._dialect == "ours":
            raise RequestError("the text has nothing to speak, only marks")
        is_empty_turn = self._dialect == "cartesia" and self._has_text and not self._has_speech
        return [EMPTY_TURN] if is_empty_turn else []

    def _begin(self, passage: str) -> str:
        self._has_begun = True
        self._opens_with_space = passage[0].isspace()
        self.style, rest = split_style(passage, allow_space=self._dialect == "ours")
        return rest

    def _cut(self, part: str | Pause) -> Iterator[str | Pause]:
        pace()
        if isinstance(part, Pause):
            self._paused += part.seconds
            if round(self._paused, 3) > MAX_PAUSE_SECONDS:
                raise RequestError(
                    f"a <break> may last {MAX_PAUSE_SECONDS} s, as may several in a row"
                )
            yield part
        elif has_speech(part):
            self._has_speech = True
            self._paused = 0
            yield from cut(part, self._segment_chars, self._size, self._language)


def _markdown(request: Request) -> Callable[[str], str] | None:
    if not request.markdown:
        return None
    from voxcpm2_talker.text.documents.markdown import MarkdownStream

    return MarkdownStream().read
