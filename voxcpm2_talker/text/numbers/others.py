"""Spells out numbers in the languages where most have one form, whatever the sentence."""

from decimal import Decimal
from functools import cache, partial

import regex
from babel.numbers import get_currency_name, get_decimal_symbol, get_group_symbol

from voxcpm2_talker.text.numbers import cldr

# Not Russian, Polish, Finnish, Greek, Arabic or Hebrew, which decline their numbers, nor Korean,
# which has two sets of them.
LANGUAGES = {"da", "de", "es", "fr", "it", "nl", "no", "pt", "sv", "tr"}
LANGUAGES |= {"hi", "id", "ms", "th", "vi"}
DOTTED_ORDINALS = {"da", "de", "no", "tr"}
CURRENCIES = {"€": "EUR"}  # "$", "£" and "kr" each stand for several currencies
CURRENCY = regex.compile(r"(?<=[0-9])\s(?=€)")
BARE_UNIT = regex.compile(r"\s(?:[b-df-hj-np-tv-xz]|min|Mio|Mrd|°\w?|[$£¥])(?![\w'\u2019])")
MAX_BARE_DIGITS = 4  # more may be a postcode or a phone number


def spell_out(text: str, language: str) -> str:
    if language not in LANGUAGES:
        return text
    joined = CURRENCY.sub("", cldr.join_units(text))
    return cldr.FIGURES.sub(partial(_spelled, language), joined)


@cache
def _number_in(language: str) -> regex.Pattern[str]:
    """Returns a number's pattern. Three decimals do not match, since they may be thousands."""
    point = regex.escape(get_decimal_symbol(language))
    group = get_group_symbol(language)
    group = r"\s" if group.isspace() else regex.escape(group)
    whole = rf"(?P<whole>0|[1-9][0-9]{{0,2}}(?P<group>{group}[0-9]{{3}}){{1,4}}|[1-9][0-9]{{0,14}})"
    fraction = rf"(?:{point}(?P<fraction>[0-9]{{1,2}}|[0-9]{{4,12}}))?"
    return regex.compile(
        rf"{whole}{fraction}(?P<unit>\L<units>)?", units={*cldr.UNITS, *CURRENCIES}
    )


def _spelled(language: str, figures: regex.Match[str]) -> str:
    found = _number_in(language).fullmatch(figures[0])
    after = figures.string[figures.end() : figures.end() + 8]
    if not found or _is_ambiguous(found, after, language):
        return figures[0]
    whole, fraction, unit = _whole(found), found["fraction"] or "", found["unit"]
    words = cldr.decimal(whole, fraction, language)
    amount = Decimal(f"{whole}.{fraction}")
    if unit in CURRENCIES:
        return f"{words} {get_currency_name(CURRENCIES[unit], amount, language)}"
    return cldr.with_unit(words, amount, unit, language) if unit else words


def _whole(found: regex.Match[str]) -> int:
    return int(regex.sub("[^0-9]", "", found["whole"]))


def _is_ambiguous(found: regex.Match[str], after: str, language: str) -> bool:
    whole = _whole(found)
    if cldr.is_inflected(whole, language) or BARE_UNIT.match(after):
        return True
    if language == "es" and len(found.captures("group")) == 1:  # in Mexico, a decimal point
        return True
    if not found[0].isdecimal():
        return False
    words = cldr.cardinal(whole, language)
    may_be_a_year = 1000 < whole < 2100 and cldr.year(whole, language) != words
    may_be_an_ordinal = language in DOTTED_ORDINALS and after.startswith(".")
    return may_be_a_year or may_be_an_ordinal or len(found[0]) > MAX_BARE_DIGITS
