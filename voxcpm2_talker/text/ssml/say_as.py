"""Gives the words for the content of a `<say-as>` element."""

import regex

from voxcpm2_talker.text import numbers
from voxcpm2_talker.text.pacing import pace

CHARACTERS = ("characters", "character", "letters", "spell-out", "verbatim")
# Vendors' names for the kinds of `numbers.spell_as`.
KINDS = {"number": "cardinal", "number_digit": "digits", "phone": "telephone", "money": "currency"}
ENGLISH_MARKS = {".": "dot", "-": "dash", "_": "underscore", "@": "at", "/": "slash"}
GRAPHEME = regex.compile(r"\X")
DATE = regex.compile(r"([0-9]{1,4})[-/.]([0-9]{1,2})[-/.]([0-9]{1,4})")


def say_as(text: str, kind: str, form: str, language: str | None) -> str:
    """Returns the words for `interpret-as` and `format`, or the text if it is not of that kind."""
    if kind in CHARACTERS:
        words = ", ".join(_spelled(word, language) for word in text.split())
    elif kind == "date" and form == "y":
        words = numbers.spell_as(text.strip(), "year", language)
    elif kind == "date":
        words = _date(text.strip(), form, language)
    else:
        words = numbers.spell_as(text.strip(), KINDS.get(kind, kind), language)
    return text.replace(text.strip(), words, 1)


def _spelled(word: str, language: str | None) -> str:
    marks = ENGLISH_MARKS if (language or "en").startswith("en") else {}
    pace()
    return " ".join(
        numbers.spell_as(each, "digits", language)
        if each.isdecimal()
        else marks.get(each) or (each if each == "ß" else each.upper())
        for each in GRAPHEME.findall(word)
    )


def _date(text: str, form: str, language: str | None) -> str:
    """Spells a date. A format such as "dmy" settles the order of its fields."""
    fields = DATE.fullmatch(text)
    if fields is None or sorted(form) != ["d", "m", "y"]:
        return numbers.spell_as(text, "date", language)
    iso = "{y}-{m:0>2}-{d:0>2}".format_map(dict(zip(form, fields.groups(), strict=True)))
    words = numbers.spell_as(iso, "date", language)
    return text if words == iso else words
