"""Cuts a text into segments, at the largest boundary that lets them fit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import accumulate, chain, pairwise

import regex

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.language import language_of
from voxcpm2_talker.text.pacing import pace
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE, SegmentSize
from voxcpm2_talker.text.sentences import WINDOW, sentence_ends
from voxcpm2_talker.text.tags import CODE

Splitter = Callable[[str], Iterable[str]]  # splits a text into parts that join to it again

SYLLABLE = re.compile("[\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")  # Han, kana, Hangul
SYLLABLE_WEIGHT = 3  # a syllable takes as long to say as this many letters
ENCLOSING = regex.compile(r"[\p{Ps}\p{Pe}]|(?<!\w)[\"'\p{Pi}\p{Pf}]|[\"'\p{Pi}\p{Pf}](?!\w)")
CLOSING = regex.compile(r"[\"'\p{Pe}\p{Pf}]*")
CHARACTER = r".[\p{GCB=Extend}\p{GCB=SpacingMark}]{0,30}"  # with its accents and vowel signs
OUTSIDE_CODE = r"(?![A-Za-z0-9 :]{1,60}\}|[A-Za-z -]{1,30}\])"
UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]"
BETWEEN_LETTERS = regex.compile(rf"(?<={UNSPACED})(?={UNSPACED})(?!\p{{GCB=Extend}}|\p{{GCB=SM}})")
CLAUSE_END = regex.compile(
    r"(?<=[,;:\u2013\u060c\u061b] )|(?<=[\u2014\u3001\uff0c\uff1a\uff1b])"
    rf"|(?<={UNSPACED}[,;:])(?! )|(?<=[,;:])(?={UNSPACED})"
)
SPACES: tuple[Splitter, ...] = (
    regex.compile(f"(?<=[^.] ){OUTSIDE_CODE}").splititer,  # "Dr." stays with its name
    regex.compile(f"(?<= ){OUTSIDE_CODE}").splititer,
)
CHARACTERS = (
    regex.compile(f"(?:{CODE.pattern}|[!-~])+|{CHARACTER}"),  # "3.5" stays whole
    regex.compile(f"{CODE.pattern}|{CHARACTER}"),
)


@dataclass(frozen=True)
class _Limit:
    """The largest size of a segment, and how a size is measured."""

    max_size: int
    size: Callable[[str], int] = len

    def fits(self, text: str) -> bool:
        return self.size(text.strip()) <= self.max_size


def cut(
    text: str,
    segment_chars: int | None = None,
    size: SegmentSize = DEFAULT_SIZE,
    language: Callable[[], str | None] | None = None,
) -> list[str]:
    """Returns the text's segments. A text that fits is returned unchanged.

    Segments with nothing to speak are left out. `segment_chars` overrides the checkpoint's `size`,
    and 0 turns cutting off. `language` is called only if a paragraph must be cut.
    """
    splitters = _splitters(language or cache(partial(language_of, text)))
    if segment_chars is not None:
        return _cut(text, _Limit(segment_chars), splitters) if segment_chars else [text]
    segments = _cut(text, _Limit(size.chars, partial(_weighted_length, size.chars)), splitters)
    if size.words is None:
        return segments
    by_words = _Limit(size.words, lambda part: len(part.split()))
    return [part for segment in segments for part in _cut(segment, by_words, splitters)]


def _cut(text: str, limit: _Limit, splitters: Sequence[Splitter]) -> list[str]:
    if limit.fits(" ".join(text.split())):
        return [text]
    segments = (each for part in layout.paragraphs(text) for each in _pack(part, limit, splitters))
    return [segment.strip() for segment in segments if has_speech(segment)]


def _weighted_length(max_size: int, text: str) -> int:
    """Returns the text's length in letters. The result is exact only up to `max_size`."""
    if len(text) > max_size or text.isascii():
        return len(text)
    return len(text) + (SYLLABLE_WEIGHT - 1) * SYLLABLE.subn("", text)[1]


def _pack(text: str, limit: _Limit, splitters: Sequence[Splitter]) -> Iterator[str]:
    """Fills each segment with whole parts. A part too large for one is split more finely."""
    pace()
    if limit.fits(text) or not splitters:
        yield text
        return
    parts: list[str] = []
    size = 0
    for part in splitters[0](text):
        if parts and size + limit.size(part.rstrip()) > limit.max_size:
            yield from _pack("".join(parts), limit, splitters[1:])
            parts = []
            size = 0
        part = part if parts else part.lstrip()
        parts.append(part)
        size += limit.size(part)
    yield from _pack("".join(parts), limit, splitters[1:])


def _splitters(language: Callable[[], str | None]) -> list[Splitter]:
    """Returns the ways to split a paragraph, from sentences down to characters."""

    def ends(text: str) -> Iterator[int]:
        return sentence_ends(text, language() or "en")

    def sentences(text: str) -> list[str]:
        return _split_at(text, ends(text))

    def quoted_sentences(text: str) -> list[str]:
        """Splits inside quotations, which sentencex keeps whole unless their marks are hidden."""
        closings = (CLOSING.match(text, end) for end in ends(ENCLOSING.sub(" ", text)))
        return _split_at(text, (closing.end() for closing in closings if closing))

    words = partial(_unspaced_words, language)
    characters = (partial(_matches, pattern) for pattern in CHARACTERS)
    return [sentences, quoted_sentences, CLAUSE_END.splititer, *SPACES, words, *characters]


def _matches(pattern: regex.Pattern[str], text: str) -> Iterator[str]:
    return (match[0] for match in pattern.finditer(text))


def _unspaced_words(language: Callable[[], str | None], text: str) -> Iterable[str]:
    """Splits Chinese, Japanese or Thai into words.

    Splits only between two letters, so that a number, phoneme or mark stays with its word.
    """
    if not BETWEEN_LETTERS.search(text):
        return [text]
    ends = (e for e in _word_ends(_word_parser(language()), text) if BETWEEN_LETTERS.match(text, e))
    return (text[start:end] for start, end in pairwise(chain([0], ends, [len(text)])))


def _word_ends(parse: Splitter, text: str) -> Iterator[int]:
    """Yields where words end. Parses a window at a time, or a long text takes hundreds of MB."""
    start = 0
    while start < len(text):
        pace()
        *ends, edge = accumulate(map(len, parse(text[start : start + WINDOW])), initial=start)
        yield from ends[1:]
        start = ends[-1] if len(ends) > 1 and edge < len(text) else edge


@cache
def _word_parser(language: str | None) -> Splitter:
    import budoux

    loaders = {"ja": budoux.load_default_japanese_parser, "th": budoux.load_default_thai_parser}
    return loaders.get(language or "", budoux.load_default_simplified_chinese_parser)().parse


def _split_at(text: str, ends: Iterable[int]) -> list[str]:
    return [text[start:end] for start, end in pairwise(sorted({0, *ends, len(text)}))]
