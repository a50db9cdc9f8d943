"""Removes the markup of a cue, and lists the words that go with it."""

import html
from collections.abc import Iterator

import regex

from voxcpm2_talker.text.documents.document import Skipped

OVERRIDE = regex.compile(r"\{([^{}]*+)\}")
DRAWING_SCALE = regex.compile(r"\\p([0-9]++)")
# SubRip files borrow SubStation's {\an8} and MicroDVD's {y:i}. Other braces hold phonemes.
BORROWED_OVERRIDE = regex.compile(r"\{(?:\\|[A-Za-z]:)[^{}]*+\}")
ESCAPE = regex.compile(r"\\[Nnh]")
VOICE = regex.compile(r"<v(?:\.[^\s<>]*+)?(?:\s([^<>]*+))?>|</v>")
RUBY_READING = regex.compile(r"<rt(?:\.[^\s<>]*+)?>([^<]*+)")
LINE_BREAK = regex.compile(r"(?i)<br ?/?>")
ATTRIBUTES = r"""(?:\s++[\w:-]++\s*+=\s*+(?:"[^"<>]*+"|'[^'<>]*+'|[^\s<>]++))*+"""
FORMATTING = regex.compile(
    r"(?i)< ?/? ?(?:[biusc]|em|strong|span|font|ruby|rt|lang)"
    rf"(?:\.[^\s<>]*+)?{ATTRIBUTES} ?>|<(?:font|lang)\s[^<>]*+>|<[0-9:]++\.[0-9]{{3}}>"
)
OTHER_TAG = regex.compile(rf"</?[A-Za-z][\w:-]*+{ATTRIBUTES}\s*+/?>")
ENTITY = regex.compile(r"&#?\w{1,30};")
DIRECTION_MARKS = regex.compile(r"[\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")


def without_overrides(text: str, skipped: list[Skipped]) -> str:
    """Returns a SubStation event's text without its override tags, comments and drawings."""
    kept = []
    is_drawing = False
    for index, piece in enumerate(OVERRIDE.split(text)):
        if index % 2:
            comment = piece.partition("\\")[0].strip()
            skipped += [Skipped("comment", comment)] if comment else []
            for scale in DRAWING_SCALE.findall(piece):
                is_drawing = bool(scale.strip("0"))
        elif not is_drawing:
            kept.append(piece)
        elif piece.strip():
            skipped.append(Skipped("drawing", piece.strip()))
    return "".join(kept)


def voice_spans(text: str, skipped: list[Skipped]) -> Iterator[tuple[str | None, str]]:
    """Yields each stretch of a cue as plain lines, with the name that its `<v>` tag gives."""
    text = ESCAPE.sub(lambda escape: " " if escape[0] == r"\h" else "\n", text)
    pieces = [None, *VOICE.split(BORROWED_OVERRIDE.sub("", text))]
    for name, span in zip(pieces[::2], pieces[1::2], strict=True):
        speaker = _unescaped(name or "").strip() or None
        if speaker:
            skipped.append(Skipped("speaker", speaker))
        span = FORMATTING.sub("", removed(RUBY_READING, span or "", "ruby reading", skipped, ""))
        yield speaker, _unescaped(removed(OTHER_TAG, LINE_BREAK.sub("\n", span), "tag", skipped))


def removed(
    pattern: regex.Pattern[str], text: str, reason: str, skipped: list[Skipped], gap: str = " "
) -> str:
    """Returns the text without the pattern's matches, and lists each or its last group."""
    found = (match[match.lastindex or 0] for match in pattern.finditer(text))
    skipped += (Skipped(reason, " ".join(words.split())) for words in found)
    return pattern.sub(gap, text)


def _unescaped(text: str) -> str:
    return DIRECTION_MARKS.sub("", ENTITY.sub(lambda entity: html.unescape(entity[0]), text))
