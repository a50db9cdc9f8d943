"""Spells out numbers and dates. What could be read in two ways stays in figures."""

from importlib.util import find_spec

import regex

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.tags import CODE

MAX_CHARACTERS = 20_000  # more than one generation can speak, and seconds of work
WETEXT_LANGUAGES = ("zh", "ja")
CODES = regex.compile(f"({CODE.pattern})")  # the tone in {ni3} is no number


def check_installed(language: str | None) -> None:
    """Raises `RequestError` if the language's numbers need a package that is missing."""
    if language in WETEXT_LANGUAGES and find_spec("wetext") is None:
        raise RequestError(
            "for Chinese and Japanese, normalize needs wetext, which is not installed: "
            "pip install wetext"
        )


def spell_out(text: str, language: str | None) -> str:
    """Returns the text with its numbers in words. The default language is English."""
    if len(text) > MAX_CHARACTERS:
        raise TooLongError(f"normalize takes segments of at most {MAX_CHARACTERS} characters")
    parts = CODES.split(text)
    parts[::2] = [_spelled(part, language or "en") for part in parts[::2]]
    return "".join(parts)


def spell_as(text: str, kind: str, language: str | None) -> str:
    """Returns the words for a number of a named kind, or the text itself if they are not sure.

    The kinds are cardinal, ordinal, digits, telephone, date, time, currency, year, fraction and
    unit. The default language is English.
    """
    from voxcpm2_talker.text.numbers import say_as

    figures = text.strip()
    words = len(figures) <= 100 and say_as.spell_as(figures, kind, language or "en")
    return text.replace(figures, words) if words else text


def _spelled(text: str, language: str) -> str:
    if not any(map(str.isdecimal, text)):
        return text
    from voxcpm2_talker.text.numbers import cjk, english, others  # `make accept` has no Babel

    if language in WETEXT_LANGUAGES:
        check_installed(language)
        return cjk.spell_out(text, language)
    return english.spell_out(text) if language == "en" else others.spell_out(text, language)
