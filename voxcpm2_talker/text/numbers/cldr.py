"""Turns numbers and units into words, by the rules of Unicode's CLDR."""

from decimal import Decimal
from functools import cache

import regex
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine

# Digits with all attached signs and letters. They are spelled only if one rule matches them whole.
FIGURES = regex.compile(
    r"(?<![\w\p{Sc}+\-\u2212\u2013/#^°%'\u2019]|\w[.,:])"
    # Without the skip, a run of marks that leads to no digit is read again from each of them.
    r"[+\-\u2212'\u2019\p{Sc}#%.]*+(*SKIP)\w*?[0-9]"
    r"(?:[\w%°\p{Sc}]|[.,:/+\-\u2013^'\u2019](?=[\w\p{Sc}])|(?<=[0-9])\s(?=[0-9]))*+"
)
# Not "m", "s", "g" or "in", which stand for several things.
UNITS = {
    "%": "concentr-percent",
    "km": "length-kilometer",
    "cm": "length-centimeter",
    "mm": "length-millimeter",
    "kg": "mass-kilogram",
    "mg": "mass-milligram",
    "ml": "volume-milliliter",
    "km/h": "speed-kilometer-per-hour",
    "mph": "speed-mile-per-hour",
    "°C": "temperature-celsius",
    "°F": "temperature-fahrenheit",
    "MB": "digital-megabyte",
    "GB": "digital-gigabyte",
}
UNIT = regex.compile(r"(?<=[0-9])\s?(\L<units>)(?![\w/])", units=UNITS)


def join_units(text: str) -> str:
    """Removes the space before a unit, so that "5 km" is one match of `FIGURES`."""
    return UNIT.sub(r"\1", text)


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)


def cardinal(number: int, language: str) -> str:
    return _clean(_engine(language).format_number(number).text)


def is_inflected(number: int, language: str) -> bool:
    """Whether the number's words depend on a gender or a case, which only the sentence tells."""
    return len(set(_engine(language).format_number(number).text_by_ruleset.values())) > 1


def ordinal(number: int, language: str) -> str:
    return _clean(_engine(language).format_number(number, FormatPurpose.ORDINAL).text)


def year(number: int, language: str) -> str:
    return _clean(_engine(language).format_number(number, FormatPurpose.YEAR).text)


def decimal(whole: int, fraction: str, language: str) -> str:
    """Spells a decimal, digit by digit after the point, where the engine would lose zeros."""
    if not fraction:
        return cardinal(whole, language)
    words = _clean(_engine(language).format_number("3.5").text)
    point = words.removeprefix(cardinal(3, language)).removesuffix(cardinal(5, language)).strip()
    digits = (cardinal(int(digit), language) for digit in fraction)
    return " ".join([cardinal(whole, language), point, *digits])


def with_unit(words: str, number: Decimal, unit: str, language: str) -> str:
    """Returns a number's `words` with the unit's name, in the form that `number` needs."""
    return regex.sub("[0-9]+", words, format_unit(number, UNITS[unit], "long", "0", language))


def _clean(words: str) -> str:
    return words.replace("\u200b", "").replace("\u00ad", "")
