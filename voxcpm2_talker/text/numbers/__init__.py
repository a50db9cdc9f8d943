"""Spells out numbers and dates. What could be read in two ways stays as it was written."""

from voxcpm2_talker.errors import TooLongError

MAX_CHARACTERS = 20_000  # more than one generation can speak, and seconds of work


def spell_out(text: str, language: str | None) -> str:
    """Returns the text with its numbers in words.

    `language` is a code such as "pt" or "pt-PT", and English by default.
    """
    if len(text) > MAX_CHARACTERS:
        raise TooLongError(f"normalize takes segments of at most {MAX_CHARACTERS} characters")
    if not any(map(str.isdecimal, text)):
        return text
    from voxcpm2_talker.text.numbers import languages  # `make accept` has no Babel

    return languages.spell_out(text, language or "en")


def spell_as(text: str, kind: str, language: str | None) -> str:
    """Returns the words for a number of a named kind, or the text itself if they are not sure.

    The kinds are cardinal, ordinal, digits, telephone, date, time, currency, year, fraction and
    unit. `language` is as for `spell_out`.
    """
    from voxcpm2_talker.text.numbers import languages

    return languages.spell_as(text, kind, language or "en")
