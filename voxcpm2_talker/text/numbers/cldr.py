"""Turns numbers and units into words, by the rules of Unicode's CLDR."""

from decimal import Decimal
from functools import cache, lru_cache

import regex
from babel.units import format_unit
from unicode_rbnf import FormatPurpose, FormatResult, RbnfEngine

# Not "m", "s", "g" or "in", which stand for several things.
UNITS = {
    "%": "concentr-percent",
    "km": "length-kilometer",
    "cm": "length-centimeter",
    "mm": "length-millimeter",
    "km²": "area-square-kilometer",
    "m²": "area-square-meter",
    "cm²": "area-square-centimeter",
    "m³": "volume-cubic-meter",
    "cm³": "volume-cubic-centimeter",
    "kg": "mass-kilogram",
    "mg": "mass-milligram",
    "ml": "volume-milliliter",
    "km/h": "speed-kilometer-per-hour",
    "mph": "speed-mile-per-hour",
    "°C": "temperature-celsius",
    "℃": "temperature-celsius",
    "°F": "temperature-fahrenheit",
    "MB": "digital-megabyte",
    "GB": "digital-gigabyte",
}
# These have one meaning once the writer has said that they are units.
NAMED_UNITS = UNITS | {
    "m": "length-meter",
    "g": "mass-gram",
    "l": "volume-liter",
    "s": "duration-second",
    "ms": "duration-millisecond",
    "min": "duration-minute",
    "h": "duration-hour",
    "in": "length-inch",
    "ft": "length-foot",
    "mi": "length-mile",
    "lb": "mass-pound",
    "oz": "mass-ounce",
}
UNIT = "|".join(sorted(UNITS, key=len, reverse=True))
NAMED_UNIT = "|".join(sorted(NAMED_UNITS, key=len, reverse=True))
RULES_OF = {"en_GB": "en", "pt_BR": "pt"}


@cache
def _engine(locale: str) -> RbnfEngine:
    return RbnfEngine.for_language(RULES_OF.get(locale, locale))


@lru_cache(maxsize=4096)
def _forms(number: int | str, locale: str, purpose: FormatPurpose) -> FormatResult:
    return _engine(locale).format_number(number, purpose)


def _words(number: int | str, locale: str, purpose: FormatPurpose = FormatPurpose.CARDINAL) -> str:
    words = _forms(number, locale, purpose).text.replace("\u200b", "")
    if locale.startswith("en"):
        return words.replace("-", " ")
    return words.replace("\u3007", "零")


def cardinal(number: int, locale: str) -> str:
    return _words(number, locale)


def ordinal(number: int, locale: str) -> str:
    return _words(number, locale, FormatPurpose.ORDINAL)


def year(number: int, locale: str) -> str:
    return _words(number, locale, FormatPurpose.YEAR)


def digits(figures: str, locale: str) -> str:
    """Spells each digit alone."""
    words = [cardinal(int(digit), locale) for digit in figures]
    return ("" if locale in ("zh", "ja") else " ").join(words)


def is_inflected(number: int, locale: str) -> bool:
    """Whether the number's words depend on a gender or a case, which only the sentence tells."""
    return len(set(_forms(number, locale, FormatPurpose.CARDINAL).text_by_ruleset.values())) > 1


def point(locale: str) -> str:
    """Returns the word for the decimal separator."""
    words = _words("3.5", locale)
    return words.removeprefix(cardinal(3, locale)).removesuffix(cardinal(5, locale)).strip()


def minus(locale: str) -> str:
    return cardinal(-3, locale).removesuffix(cardinal(3, locale)).strip()


def with_unit(words: str, number: Decimal, unit: str, locale: str) -> str:
    """Returns a number's `words` with the unit's name, in the form that `number` needs."""
    phrase = format_unit(abs(number), NAMED_UNITS[unit], "long", "0", locale)
    return regex.sub("[0-9]+", words, phrase.replace("\u00a0", " "))
