"""Carries a text through a reader that would mistake it: Markdown's, or that of SSML."""

import html

import regex

from voxcpm2_talker.text import tags
from voxcpm2_talker.text.pacing import pace

INDENT = regex.compile(r"(?<=\n)[ \t]+")
HIDDEN = {"<": "\U000f003c", ">": "\U000f003e"}  # private characters


def decoded(text: str) -> str:
    """Replaces XML's entities. An ampersand that begins none stays."""
    return tags.ENTITY.sub(lambda entity: html.unescape(entity[0]), text)


def literal(text: str) -> str:
    """Returns an input that is spoken as this text, even if the text holds what looks like tags."""
    has_tags = tags.MARKUP.search(text) or tags.BROKEN_VOICE.search(text)
    return f"<speak>{html.escape(text, quote=False)}</speak>" if has_tags else text


def with_tags_hidden(markdown: str) -> str:
    """Hides the brackets of each `tags.DIRECTION`. An entity would be spoken in a block of code."""
    table = str.maketrans(HIDDEN)
    return tags.DIRECTION.sub(lambda tag: tag[0].translate(table), markdown)


def with_tags_escaped(page: str) -> str:
    """Turns the hidden tags into text, in the HTML that the Markdown gave."""
    return page.replace(HIDDEN["<"], "&lt;").replace(HIDDEN[">"], "&gt;")


class MarkdownGuard:
    """Keeps the Markdown reader from taking what is inside `<speak>` for HTML or for code.

    Tags that HTML has too get a prefix, which makes them a `tags.DIRECTION`, and lines lose their
    indentation.
    """

    def __init__(self, is_cartesia: bool = False) -> None:
        self._is_cartesia = is_cartesia
        self._is_in_speak = False

    def protect(self, passage: str) -> str:
        pieces: list[str] = []
        start = 0
        for tag in tags.TAG.finditer(passage):
            pace()
            pieces += self._text(passage[start : tag.start()]), self._tag(tag)
            start = tag.end()
        return "".join([*pieces, self._text(passage[start:])])

    def _text(self, text: str) -> str:
        return INDENT.sub("", text) if self._is_in_speak else text

    def _tag(self, tag: regex.Match[str]) -> str:
        if tag.string.endswith("`", 0, tag.start()):  # it is quoted as code
            return tag[0]
        name = tags.name_of(tag)
        is_ours = self._is_cartesia if name in tags.CARTESIA_NAMES else self._is_in_speak
        if name == "speak":
            self._is_in_speak = tags.is_opening(tag)
        if not is_ours or tags.DIRECTION.match(tag[0]):
            return tag[0]
        at = tag.start("tag") - tag.start()
        return tag[0][:at] + tags.PREFIX + tag[0][at:]
