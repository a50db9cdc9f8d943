"""Turns a text, passage by passage, into the segments to speak and the pauses between them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import groupby
from typing import TYPE_CHECKING, Literal

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Request, has_speech, is_blank
from voxcpm2_talker.text import language, layout, tags
from voxcpm2_talker.text.cartesia import in_the_models_codes
from voxcpm2_talker.text.cutting import cut
from voxcpm2_talker.text.pacing import pace
from voxcpm2_talker.text.prepared import PreparedText
from voxcpm2_talker.text.segment_size import SegmentSize
from voxcpm2_talker.text.ssml.escaping import MarkdownGuard, decoded
from voxcpm2_talker.text.ssml.reader import Span, SsmlReader
from voxcpm2_talker.text.style import split_style
from voxcpm2_talker.text.tags import MAX_PAUSE_SECONDS, Pause

if TYPE_CHECKING:
    from voxcpm2_talker.text.documents.markdown.stream import MarkdownStream

ENOUGH_TO_TELL = 2000  # characters, for a text's language
MAX_SEARCHED = 20_000  # characters, for that many among tags
OPENS_WITH_TAG = regex.compile(rf"\s*+(?:{tags.TAG.pattern}|{tags.DECLARATION.pattern})")

# The rules for tags and styles. "ours" is the speech route, its batches, Python and `say`.
Dialect = Literal["ours", "cartesia", "vllm-omni"]
# LiveKit takes a turn with text and no audio for a failure, and repeats it for seconds.
EMPTY_TURN = Pause(0.02)
PARAGRAPH = Pause(0.5)  # between two <p> elements, unless a <break> stands there


class TextPreparer:
    """Cuts one text, and remembers how it began, since its style holds for every segment."""

    def __init__(
        self,
        request: Request,
        size: SegmentSize,
        *,
        dialect: Dialect = "ours",
        sample: str = "",
        is_prose: bool = False,
    ) -> None:
        """A `sample` of the whole text tells its language. Without one, what has been read does.

        A text that `is_prose` has come out of a document's reader.
        """
        self.style = ""  # with its brackets
        self._segment_chars = request.segment_chars
        self._size = size
        self._dialect = dialect
        self._normalizes = request.normalize
        self._markdown = _markdown_stream() if request.markdown else None
        self._guard = MarkdownGuard(is_cartesia=dialect == "cartesia")
        self._ssml = SsmlReader(
            request.speed, is_cartesia=dialect == "cartesia", is_prose=is_prose or request.markdown
        )
        self._asked_language = request.language
        self._named_language = language.named(request.language)
        self._found_language: str | None = None
        self._sample = sample
        self._has_text = self._has_begun = self._has_speech = self._has_parts = False
        self._opens_with_space = self._opens_markdown = False
        self._paused = 0.0
        self._follows_speech = self._opens_paragraph = False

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
                prepared += (prepared_text(part) for part in run if not isinstance(part, Pause))
        return prepared

    def read(self, passage: str) -> list[PreparedText | Pause]:
        """Returns the passage's pauses, and its segments with only their words, voice and rate."""
        self._has_text |= not is_blank(passage)
        if self._markdown:
            passage = self._without_style(passage)
            if self._dialect == "cartesia":  # or the bars between its phonemes would be a table's
                passage = in_the_models_codes(passage)
            passage = self._markdown.read(self._guard.protect(passage))
        spans = self._ssml.read(passage, cache(partial(self._language_with, passage)))
        parts: list[PreparedText | Pause] = []
        for index, span in enumerate(spans):
            pace()
            self._opens_paragraph |= span.opens_paragraph
            parts += self._read_span(span, *self._text_of(spans, index))
        self._has_parts |= bool(parts)
        return parts

    def _without_style(self, source: str) -> str:
        """Takes the style off before Markdown is read, so that a heading may follow it."""
        if self._has_begun or is_blank(source) or OPENS_WITH_TAG.match(source):
            return source
        self._opens_markdown = True
        return self._begin(source)

    def _text_of(self, spans: list[Span], index: int) -> tuple[str, bool]:
        """Returns a span's text without the style, and whether it is the first of the text."""
        written = spans[index].text
        text = written.lstrip() if index and has_speech(written) else written
        after = "" if index + 1 == len(spans) else spans[index + 1].text[:1]
        is_first = self._opens_markdown or not (self._has_begun or is_blank(text))
        self._opens_markdown = False
        if is_first and not self._has_begun:
            after = "" if self._dialect == "ours" else after  # it tells a style from an aside
            text = self._begin(text + after).removesuffix(after)
            self.style = decoded(self.style) if spans[index].is_xml else self.style
        return (text if index + 1 == len(spans) else text.rstrip()), is_first

    def _read_span(self, span: Span, text: str, is_first: bool) -> Iterator[PreparedText | Pause]:
        if not text:
            return
        text = text if self._markdown else _as_prose(text, is_first)
        if len(self._sample) < ENOUGH_TO_TELL:
            self._sample = f"{self._sample} {language.sample_of(text)}"
            self._found_language = None
        # In a continuation, a space at the start is what parts each segment from the transcript.
        gap = " " if self._opens_with_space else ""
        for between in tags.split_at_breaks(text):
            is_encoded = span.is_xml and isinstance(between, str)
            for part in self._cut(decoded(str(between)) if is_encoded else between):
                if isinstance(part, Pause):
                    yield part
                    continue
                # A first text that is whole stays untouched, so a seed gives the authors' audio.
                written = part if is_first and part == text else gap + part.strip()
                yield PreparedText(written, voice=span.voice, rate=span.rate)

    def text_maker(self) -> Callable[[PreparedText], PreparedText]:
        """Returns what gives a segment the style and the language of all that has been read."""
        usual = self._language() if self._normalizes else None
        script = (
            None if self._named_language or not usual else language.writing_system_of(self._sample)
        )
        is_cartesia = self._dialect == "cartesia"
        return partial(
            replace, style=self.style, language=usual, script=script, is_cartesia=is_cartesia
        )

    def _language(self) -> str | None:
        known = self._named_language or self._found_language
        self._found_language = known or language.language_of(self._sample)
        return self._found_language

    def _language_with(self, passage: str) -> str | None:
        """Returns the language of what has been read, and of a passage that still has its tags."""
        words = tags.without(tags.MARKUP, passage[:MAX_SEARCHED])
        code = self._named_language or language.language_of(f"{self._sample} {words}")
        return language.with_region(code, self._asked_language)

    def finish(self) -> list[Pause]:
        """Returns any silence that ends the text. Refuses one that had nothing to speak."""
        if self._markdown:
            self._markdown.finish()
        self._ssml.check_no_words_are_hidden()
        if self._dialect == "ours":  # on a socket, the end of a turn closes its voices
            self._ssml.check_voices_are_closed()
        if self.style and not self._has_speech:
            raise RequestError(
                "the text is only a style, since brackets at its very start are not spoken; "
                "to have them spoken, put () before them"
            )
        if self._has_text and not self._has_parts and self._dialect == "ours":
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
            self._follows_speech = False
            yield part
        elif has_speech(part):
            if self._opens_paragraph and self._follows_speech:
                yield PARAGRAPH
            self._opens_paragraph = False
            self._has_speech = self._follows_speech = True
            self._paused = 0
            yield from cut(part, self._segment_chars, self._size, self._language)


def _as_prose(text: str, is_first: bool) -> str:
    if not is_first and len(text.split()) > 2 and layout.is_separator(text.strip()):
        return ""
    return layout.unwrapped(layout.without_separators(text))


def _markdown_stream() -> "MarkdownStream":
    from voxcpm2_talker.text.documents.markdown.stream import MarkdownStream  # loads the parsers

    return MarkdownStream()
