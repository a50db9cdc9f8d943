"""Splits a text into spans of one voice and rate, and removes its tags, passage by passage."""

import html
from collections.abc import Callable
from dataclasses import dataclass, field

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text import language, tags
from voxcpm2_talker.text.pacing import pace
from voxcpm2_talker.text.ssml.escaping import decoded
from voxcpm2_talker.text.ssml.rates import rate_of
from voxcpm2_talker.text.ssml.say_as import say_as

# SSML's other ways to choose a voice. A tag that has only these keeps the voice as it is.
VOICE_FEATURES = {"gender", "age", "variant", "language", "languages", "xml:lang"}
SPACED_LETTER = regex.compile(r"(?V1)[\p{L}\p{N}--\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]")

Attributes = dict[str, str]


@dataclass
class Span:
    """Text that shares no segment with its neighbours. It still has its `<break>` tags."""

    voice: str | None = None
    rate: float = 1
    is_xml: bool = False  # it is inside `<speak>`, and its entities are yet to be decoded
    opens_paragraph: bool = False
    pieces: list[str] = field(default_factory=list)

    @property
    def text(self) -> str:
        return "".join(self.pieces)


class SsmlReader:
    """Reads one text. An element may stay open from one passage to the next, but a tag may not.

    This is no XML parser, since most texts are not XML: "a<b" is text, and `<speak>` is optional.
    """

    def __init__(self, speed: float, *, is_cartesia: bool = False, is_prose: bool = False) -> None:
        """A text that `is_prose` has come out of a document's reader, so `<p>` in it is a word."""
        self._speed = speed
        self._is_cartesia = is_cartesia
        self._is_prose = is_prose
        self._is_in_speak = False
        self._is_in_comment = False
        self._is_in_sub = False
        self._say_as: Attributes | None = None  # of the open element
        self._voices: list[str | None] = []  # of the open elements, as are the next two
        self._rates: list[float] = []
        self._languages: list[str | None] = []
        self._base_rate = 1.0  # which Cartesia's <speed> sets
        self._spans: list[Span] = []
        self._errors: list[RequestError] = []

    def read(self, passage: str, guess_language: Callable[[], str | None]) -> list[Span]:
        """Returns at least one span. A passage without tags is returned unchanged.

        A bad tag raises only after the whole passage has been read, so that the elements which
        the passage closes are closed for the next one.
        """
        self._guess_language = guess_language
        self._spans = []
        self._errors = []
        self._begin_span()
        passage = self._past_comment(passage)
        start = 0
        for markup in tags.MARKUP.finditer(passage):
            pace()
            if not self._counts(markup):
                continue
            text = passage[start : markup.start()]
            if self._opens_comment(text):
                break
            self._add_text(text)
            self._apply(markup)
            start = markup.end()
        self._add_text(self._before_comment(passage[start:]))
        if self._errors:
            raise self._errors[0]
        return self._spans

    def check_no_words_are_hidden(self) -> None:
        """Refuses a text that ends inside something whose words are not spoken."""
        if self._is_in_sub:
            raise RequestError("<sub> has no </sub> after it")
        if self._is_in_comment:
            raise RequestError("<!-- has no --> after it")

    def check_voices_are_closed(self) -> None:
        if self._voices:
            raise RequestError(f'<voice name="{self._voices[-1] or ""}"> has no </voice> after it')

    def _past_comment(self, passage: str) -> str:
        if not self._is_in_comment:
            return passage
        _, end, rest = passage.partition("-->")
        self._is_in_comment = not end
        return rest

    def _opens_comment(self, text: str) -> bool:
        """Whether a comment goes on past this passage. Outside `<speak>`, "<!--" is then text."""
        return self._is_in_speak and "<!--" in text

    def _before_comment(self, text: str) -> str:
        if not self._opens_comment(text):
            return text
        self._is_in_comment = True
        return text.partition("<!--")[0]

    def _counts(self, markup: regex.Match[str]) -> bool:
        """Whether this is a tag here. Otherwise it is text, or a break that the span keeps."""
        name = tags.name_of(markup)
        if name in tags.CARTESIA_NAMES:
            return self._is_cartesia
        if name == "break":
            return not tags.BREAK.fullmatch(markup[0])
        if self._is_in_speak or (name == "sub" and self._is_in_sub):
            return True
        if self._is_prose:
            return bool(tags.DIRECTION.match(markup[0]))
        return name not in tags.INNER_NAMES and markup["cdata"] is None

    def _apply(self, markup: regex.Match[str]) -> None:
        name = tags.name_of(markup)
        if markup["cdata"] is not None:
            self._add_text(html.escape(markup["cdata"], quote=False))
        elif markup["closes"]:
            self._close(name, markup)
        elif name:
            try:
                self._open(name, tags.attributes_of(markup), markup)
            except RequestError as error:
                self._errors.append(error)
            if not tags.is_opening(markup) and name != "speed":
                self._close(name, markup)
        self._follow(name)

    def _open(self, name: str, given: Attributes, tag: regex.Match[str]) -> None:
        if name in ("speak", "lang"):
            self._languages.append(given.get("xml:lang"))
        match name:
            case "speak":
                self._is_in_speak = True
            case "voice":
                self._voices.append(decoded(given.get("name", "")) or self._voice)
                if not (given.get("name") or given.keys() & VOICE_FEATURES):
                    raise _broken_voice(tag)
            case "prosody":
                self._rates.append(self._rate)
                self._rates[-1] = rate_of(given.get("rate", "1"), self._rate, self._speed)
            case "speed" if "ratio" in given:
                self._base_rate = rate_of(given["ratio"], 1 / self._speed, self._speed)
            case "sub" if "alias" in given:
                self._add_text(given["alias"])
                self._is_in_sub = True
            case "say-as":
                self._say_as = given
            case "break":
                raise tags.bad_break(tag[0])

    def _close(self, name: str, tag: regex.Match[str]) -> None:
        if name in ("speak", "lang"):
            del self._languages[-1:]
        match name:
            case "speak":
                self._is_in_speak = False
                self._rates.clear()
                self._say_as = None
            case "voice" if self._voices:
                self._voices.pop()
            case "voice":
                message = f"</voice> has no <voice name=...> before it: {_near(tag)}"
                self._errors.append(RequestError(message))
            case "prosody":
                del self._rates[-1:]
            case "speed":
                self._base_rate = 1
            case "sub":
                self._is_in_sub = False
            case "say-as":
                self._say_as = None

    def _follow(self, name: str) -> None:
        """Begins a new span, if the tag that has just been applied calls for one."""
        if name in ("speak", "voice", "p", "s") or self._spans[-1].rate != self._rate:
            self._begin_span()
            self._spans[-1].opens_paragraph = name == "p"

    def _begin_span(self) -> None:
        self._spans.append(Span(self._voice, self._rate, self._is_in_speak))

    @property
    def _voice(self) -> str | None:
        return self._voices[-1] if self._voices else None

    @property
    def _rate(self) -> float:
        return self._rates[-1] if self._rates else self._base_rate

    def _add_text(self, text: str) -> None:
        if broken := tags.BROKEN_VOICE.search(text):
            self._errors.append(_broken_voice(broken))
        if self._is_in_sub or not text:
            return
        if self._is_in_speak:
            text = tags.without(tags.ANY_TAG, text)
        if self._say_as is not None:
            text = self._interpreted(text, self._say_as)
        pieces = self._spans[-1].pieces
        if pieces and SPACED_LETTER.match(pieces[-1][-1:]) and SPACED_LETTER.match(text):
            pieces.append(" ")  # a tag between two letters parts two words
        pieces.append(text)

    def _interpreted(self, text: str, given: Attributes) -> str:
        """Returns the words for text inside `<say-as>`. Any breaks in it stay."""
        asked = self._languages[-1] if self._languages else None
        code = language.with_region(language.named(asked), asked) or self._guess_language()
        kind = given.get("interpret-as", "").lower()
        form = given.get("format", "").lower()

        def words(part: str) -> str:
            if not self._is_in_speak:
                return say_as(part, kind, form, code)
            return html.escape(say_as(decoded(part), kind, form, code), quote=False)

        pieces: list[str] = []
        start = 0
        for tag in tags.BREAK.finditer(text):
            pieces += words(text[start : tag.start()]), tag[0]
            start = tag.end()
        return "".join([*pieces, words(text[start:])])


def _broken_voice(found: regex.Match[str]) -> RequestError:
    return RequestError(f'a voice is named as in <voice name="alloy">, not {_near(found)}')


def _near(found: regex.Match[str]) -> str:
    return repr(found.string[found.start() : found.start() + 40])
