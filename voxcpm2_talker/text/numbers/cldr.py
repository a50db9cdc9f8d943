"""Number words, by CLDR's rules."""

from decimal import Decimal
from functools import cache

import regex
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, RbnfEngine

# The figures and all that clings to them. A rule must explain the whole of it, or none is spelled.
FIGURES = regex.compile(
    r"(?<![\w\p{Sc}+\-\u2212\u2013/#^°%'\u2019]|\w[.,:])[+\-\u2212'\u2019\p{Sc}#%.]*+\w*?[0-9]"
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
    """So that "5 km" is one run of figures."""
    return UNIT.sub(r"\1", text)


@cache
def _engine(language: str) -> RbnfEngine:
    return RbnfEngine.for_language(language)


def cardinal(number: int, language: str) -> str:
    return _clean(_engine(language).format_number(number).text)


def is_inflected(number: int, language: str) -> bool:
    """Whether its words depend on a gender or a case, which only the sentence tells."""
    return len(set(_engine(language).format_number(number).text_by_ruleset.values())) > 1


def ordinal(number: int, language: str) -> str:
    return _clean(_engine(language).format_number(number, FormatPurpose.ORDINAL).text)


def year(number: int, language: str) -> str:
    return _clean(_engine(language).format_number(number, FormatPurpose.YEAR).text)


def decimal(whole: int, fraction: str, language: str) -> str:
    """Digit by digit after the point. The engine would lose zeros there."""
    if not fraction:
        return cardinal(whole, language)
    words = _clean(_engine(language).format_number("3.5").text)
    point = words.removeprefix(cardinal(3, language)).removesuffix(cardinal(5, language)).strip()
    digits = (cardinal(int(digit), language) for digit in fraction)
    return " ".join([cardinal(whole, language), point, *digits])


def with_unit(words: str, number: Decimal, unit: str, language: str) -> str:
    return regex.sub("[0-9]+", words, format_unit(number, UNITS[unit], "long", "0", language))


def _clean(words: str) -> str:
    return words.replace("\u200b", "").replace("\u00ad", "")
