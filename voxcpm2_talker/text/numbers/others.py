"""Spells out numbers in the languages where most have one form, whatever the sentence."""

from decimal import Decimal
from functools import cache

import regex
from babel.dates import get_month_names
from babel.numbers import get_currency_name, get_decimal_symbol

from voxcpm2_talker.text.numbers import cldr, codes
from voxcpm2_talker.text.numbers.scanner import Context, Grammar, Match, Spell, rule

# Not Russian, Polish, Finnish, Greek, Arabic or Hebrew, which decline their numbers, nor Korean,
# which has two sets of them.
LANGUAGES = {"da", "de", "es", "fr", "it", "nl", "no", "pt", "sv", "tr"}
LANGUAGES |= {"hi", "id", "ms", "th", "vi"}
DOTTED_ORDINALS = {"da", "de", "no", "tr"}
ORDINAL_DAYS = {"da", "de", "no", "sv"}
YEARS_IN_HUNDREDS = {"da", "hi", "nl", "no", "sv"}  # as German, but not by every speaker
# Round millions are nouns in these languages, and take a preposition: "deux millions d'euros".
OF = {"es": "de", "fr": "de", "it": "di", "pt": "de"}
PERCENT = {"vi": "{} phần trăm", "it": "{} per cento"}  # CLDR has a sign, and a rare spelling
BEFORE_A_YEAR = "en|em|nel|dal|depuis|desde"
MILLION = 10**6

# Only the figure tells the model that what follows or precedes it is an abbreviation.
BARE_UNIT = regex.compile(
    r"(?i: [mb]il\w{0,9})? "
    r"(?:(?:(?i:[b-df-hj-np-tv-xz]{1,4}|usd|eur)|[A-Z]{1,3}|min|se[gck]|Mio|ha|đ)"
    r"(?![\w'])|[°%/µμΩ]|\w{0,3}[\p{Sc}/²³])"
)
# In Vietnamese, 1 and 4 have other words as a month or a rank.
MARKED = regex.compile(
    r"(?:[§#№\p{Sc}]|\b(?:Rs|Rp|RM|kr|Nr|nr|S|p)\.?|\b[nN][°º]"
    r"|(?i:\b(?:usd|eur|tháng|thứ|hạng))) $"
)


@cache
def grammar(locale: str) -> Grammar:
    number = _number_pattern(locale)
    measure = rf"(?P<sign>-)?{number} ?(?P<unit>{cldr.UNIT})"
    if locale == "tr":
        measure += rf"|(?P<unit>%){number}"
    money = rf"(?P<sign>-)?{number} ?(?P<unit>€)|(?P<unit>€){number}(?! ?\p{{L}})"
    measures = [rule(measure, _agreed(_measure))]
    prices = [rule(money, _agreed(_measure))]
    kinds = {
        "cardinal": [rule(rf"(?P<sign>-)?{number}", _agreed(_cardinal))],
        "year": [rule("[1-9][0-9]{0,3}", _agreed(_year))],
        "unit": measures,
        "currency": prices,
    }
    return Grammar([*codes.RULES, *measures, *prices, rule(number, _agreed(_plain))], kinds)


def _number_pattern(locale: str) -> str:
    """Returns a number's pattern. Three decimals do not match, since they may be thousands."""
    point = get_decimal_symbol(locale)
    group = "," if point == "." else " " if locale[:2] in ("fr", "no", "sv") else "[. ]"
    grouped = rf"[1-9][0-9]{{0,2}}(?P<group>{group})[0-9]{{3}}(?:(?P=group)[0-9]{{3}}){{0,2}}"
    if locale == "hi":
        grouped += r"|[1-9][0-9]?(?:,[0-9]{2}){1,3},[0-9]{3}"
    if locale == "es":  # in Mexico, "1.234" is a decimal
        grouped = rf"(?![0-9]+\.[0-9]{{3}}(?![.,][0-9])){grouped}"
    fraction = rf"(?:[{point}](?P<fraction>[0-9]{{4,12}}|[0-9]{{1,2}}))?"
    return rf"(?P<whole>{grouped}|[1-9][0-9]{{0,11}}|0){fraction}"


def _agreed(spell: Spell) -> Spell:
    """Limits Portuguese of no named region to the words that Brazil and Portugal share."""

    def agreed(found: Match, context: Context) -> str | None:
        if context.locale != "pt":
            return spell(found, context)
        words = {spell(found, context._replace(locale=each)) for each in ("pt_BR", "pt_PT")}
        return words.pop() if len(words) == 1 else None

    return agreed


def _whole(found: Match) -> int:
    return int(regex.sub("[^0-9]", "", found["whole"]))


def _has_one_form(whole: int, locale: str) -> bool:
    if locale == "nl" and whole == 1:  # "een" is also the article
        return False
    if locale == "de" and 1 in (whole // MILLION % 100, whole // 10**9 % 100):  # "einer Million"
        return False
    if locale == "es" and whole % MILLION >= 200_000:  # "doscientas mil personas"
        return False
    if locale == "pt_PT" and whole // 10**9 == 1:  # CLDR has "um mil milhões"
        return False
    return not cldr.is_inflected(whole, locale)


def _cardinal(found: Match, context: Context) -> str | None:
    whole, fraction, locale = _whole(found), found["fraction"], context.locale
    if not _has_one_form(whole, locale):
        return None
    words = [cldr.minus(locale)] if found[0].startswith("-") else []
    words.append(cldr.cardinal(whole, locale))
    if fraction:
        is_one_number = locale[:2] in OF and len(fraction) == 2 and fraction[0] != "0"
        parts = [fraction] if is_one_number else list(fraction)
        words += [cldr.point(locale), *(cldr.cardinal(int(part), locale) for part in parts)]
    return " ".join(words)


def _takes_preposition(found: Match, locale: str) -> bool:
    whole = _whole(found)
    return locale[:2] in OF and whole >= MILLION and whole % MILLION == 0 and not found["fraction"]


def _measure(found: Match, context: Context) -> str | None:
    words, unit, locale = _cardinal(found, context), found["unit"], context.locale
    if not words or (unit != "€" and MARKED.search(context.before)):
        return None
    amount = Decimal(f"{_whole(found)}.{found['fraction'] or ''}")
    if unit == "€":
        name = get_currency_name("EUR", amount, locale)
        phrase = f"{{}} {name if locale == 'de' else name.lower()}"
    elif unit == "%" and locale in PERCENT:
        phrase = PERCENT[locale]
    else:
        phrase = cldr.with_unit("{}", amount, unit, locale)
    if "/" in phrase:
        return None
    if unit != "%" and _takes_preposition(found, locale):
        phrase = phrase.replace("{} ", f"{{}} {OF[locale[:2]]} ")
        phrase = phrase.replace("de euro", "d'euro") if locale.startswith("fr") else phrase
    return phrase.format(words)


def _plain(found: Match, context: Context) -> str | None:
    figures, language = found[0], context.locale[:2]
    if BARE_UNIT.match(context.after) or MARKED.search(context.before):
        return None
    if _takes_preposition(found, language) and regex.match(r" (?!d[ei]\b|d')\w", context.after):
        return None
    if regex.fullmatch(r"[0-9]{1,2}\.[0-5][0-9]", figures):  # a time
        return None
    if len(figures) > 2 and codes.may_be_a_code(context):
        return None
    is_spelled = figures.endswith("000") or _is_a_cardinal_year(figures, context)
    if figures.isdecimal() and len(figures) > 3 and not is_spelled:
        return None  # a year, a postcode or a code
    if language in ("hi", "th") and regex.match(r" \p{Latin}", context.after):  # a unit, mostly
        return None
    if regex.match(r"\." if language in DOTTED_ORDINALS else r"\. \p{Ll}", context.after):
        return None
    if language in ORDINAL_DAYS and _is_before_a_month(context):
        return None
    return _cardinal(found, context)


def _is_a_cardinal_year(figures: str, context: Context) -> bool:
    """Whether this is a year in a Romance language, which reads it as it would a quantity."""
    if context.locale[:2] not in OF or not regex.fullmatch("(?:1[0-9]|20)[0-9]{2}", figures):
        return False
    months = "|".join(get_month_names(locale=context.locale).values())
    return bool(regex.search(rf"(?i)\b(?:{BEFORE_A_YEAR}|(?:{months})(?: de)?) $", context.before))


def _is_before_a_month(context: Context) -> bool:
    names = get_month_names(locale=context.locale).values()
    return context.after.lower().startswith(tuple(f" {name[:3].lower()}" for name in names))


def _year(found: Match, context: Context) -> str | None:
    number, locale = int(found[0]), context.locale
    if locale in YEARS_IN_HUNDREDS:
        return None
    return cldr.year(number, locale) if locale == "de" else cldr.cardinal(number, locale)
