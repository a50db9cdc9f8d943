"""Cuts a text into segments, at the largest boundary that lets them fit."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

import regex

from voxcpm2_talker.inputs.request import has_speech
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE, SegmentSize
from voxcpm2_talker.text.sentences import sentence_ends
from voxcpm2_talker.text.tags import CODE

Splitter = Callable[[str], list[str]]  # its parts join to the text again

SYLLABLE = re.compile("[\u2e80-\ud7af\uf900-\ufaff\U00020000-\U0003ffff]")  # Han, kana, Hangul
SYLLABLE_WEIGHT = 3  # it takes as long to say as this many letters
ENCLOSING = regex.compile(r"[\p{Ps}\p{Pe}]|(?<!\w)[\"'\p{Pi}\p{Pf}]|[\"'\p{Pi}\p{Pf}](?!\w)")
CLOSING = regex.compile(r"[\"'\p{Pe}\p{Pf}]*")
CHARACTER = r".[\p{GCB=Extend}\p{GCB=SpacingMark}]{0,30}"  # with its accents and vowel signs
OUTSIDE_CODE = r"(?![A-Za-z0-9 :]{1,60}\}|[A-Za-z -]{1,30}\])"


@dataclass(frozen=True)
class Limit:
    most: int
    size: Callable[[str], int] = len

    def holds(self, text: str) -> bool:
        return self.size(text.strip()) <= self.most


def cut(text: str, segment_chars: int | None = None, size: SegmentSize = DEFAULT_SIZE) -> list[str]:
    """A text that fits comes back untouched. Segments with nothing to speak are left out.

    `size` is the checkpoint's, and counts unless `segment_chars` is given.
    """
    if segment_chars is not None:
        return _cut(text, Limit(segment_chars)) if segment_chars else [text]
    segments = _cut(text, Limit(size.chars, _weighted_length))
    if size.words is None:
        return segments
    by_words = Limit(size.words, lambda part: len(part.split()))
    return [part for segment in segments for part in _cut(segment, by_words)]


def _cut(text: str, limit: Limit) -> list[str]:
    if limit.holds(" ".join(text.split())):
        return [text]
    segments = (each for part in _paragraphs(text) for each in _pack(part, limit, SPLITTERS))
    return [segment.strip() for segment in segments if has_speech(segment)]


def _weighted_length(text: str) -> int:
    return len(text) + (SYLLABLE_WEIGHT - 1) * SYLLABLE.subn("", text)[1]


def _paragraphs(text: str) -> Iterator[str]:
    """A single line break is taken for wrapping."""
    for _, lines in groupby(text.splitlines(), lambda line: not line.strip()):
        yield " ".join(" ".join(lines).split())


def _pack(text: str, limit: Limit, splitters: Sequence[Splitter]) -> Iterator[str]:
    """Fills each segment with whole parts. A part too large for one is split more finely."""
    if limit.holds(text) or not splitters:
        yield text
        return
    parts: list[str] = []
    size = 0
    for part in splitters[0](text):
        if parts and size + limit.size(part.rstrip()) > limit.most:
            yield from _pack("".join(parts), limit, splitters[1:])
            parts, size = [], 0
        part = part if parts else part.lstrip()
        parts.append(part)
        size += limit.size(part)
    yield from _pack("".join(parts), limit, splitters[1:])


def _sentences(text: str) -> list[str]:
    return _split_at(text, sentence_ends(text))


def _quoted_sentences(text: str) -> list[str]:
    """sentencex keeps a quotation whole, so it is shown the text without the marks."""
    closings = (CLOSING.match(text, end) for end in sentence_ends(ENCLOSING.sub(" ", text)))
    return _split_at(text, (closing.end() for closing in closings if closing))


def _split_at(text: str, ends: Iterable[int]) -> list[str]:
    return [text[start:end] for start, end in pairwise(sorted({0, *ends, len(text)}))]


SPLITTERS: tuple[Splitter, ...] = (
    _sentences,
    _quoted_sentences,
    re.compile("(?<=[,;:\u2013\u060c\u061b] )|(?<=[\u2014\u3001\uff0c\uff1a\uff1b])").split,
    regex.compile(f"(?<=[^.] ){OUTSIDE_CODE}").split,  # words, but "Dr." stays with its name
    regex.compile(f"(?<= ){OUTSIDE_CODE}").split,
    # Characters, but "3.5" stays whole.
    regex.compile(f"(?:{CODE.pattern}|[!-~])+|{CHARACTER}").findall,
    regex.compile(f"{CODE.pattern}|{CHARACTER}").findall,
)
