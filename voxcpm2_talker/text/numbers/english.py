"""Spells out English numbers. Each rule returns the words, or None if they are ambiguous."""

from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import regex
from babel.dates import get_month_names

from voxcpm2_talker.text.numbers import cldr

Match = regex.Match[str]

MONTHS = {number: name.lower() for number, name in get_month_names(locale="en").items()}
WHOLE = r"(?P<whole>0|[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[1-9][0-9]{0,14})"
NUMBER = rf"(?P<sign>[+\-\u2212])?{WHOLE}(?:\.(?P<fraction>[0-9]{{1,12}}))?"
CURRENCIES = {"$": ("dollar", "cent", "cents"), "€": ("euro", "cent", "cents")}
CURRENCIES["£"] = "pound", "penny", "pence"
SCALE = regex.compile(r"\s(thousand|million|billion|trillion)\b")
BEFORE_A_YEAR = regex.compile(
    r"(?i)\b(?:in|since|until|till|by|from|before|after|year|circa|(?:spring|summer|autumn|fall|"
    r"winter) of|\L<months>(?: \w{1,4})?,?)\s$",
    months=MONTHS.values(),
)
BEFORE_A_DECADE = regex.compile(r"(?i)\b(?:the|his|her|their|my|our|your|early|mid|late)[\s-]$")
BEFORE_A_DAY = regex.compile(r"\b\L<months>\s$", months=[name.title() for name in MONTHS.values()])
COUNTED = regex.compile(r"\s(?!(?:was|has|his|its|this|thus|perhaps)\b)(?:[a-z]{2,}s|people)\b")
# Only the figure tells the model that these letters are a unit.
BARE_UNIT = regex.compile(
    r"\s(?:[b-zB-HJ-Z]|ms|ft|yd|mi|lbs?|oz|hrs?|min|secs?|in\.|°\w?)(?![\w'])"
)
CONTEXT_CHARACTERS = 30


class Context(NamedTuple):
    before: str
    after: str


def spell_out(text: str) -> str:
    # "$5 million" is said with its currency last.
    text = regex.sub(rf"(?<![\w$])([$€£][0-9][0-9,.]{{0,9}}){SCALE.pattern}", _scaled, text)
    return cldr.FIGURES.sub(_spelled, cldr.join_units(text))


def _scaled(found: Match) -> str:
    number = regex.fullmatch(NUMBER, found[1][1:])
    return f"{_number(number)} {found[2]} {CURRENCIES[found[1][0]][0]}s" if number else found[0]


def _spelled(figures: Match) -> str:
    start, end = figures.span()
    before = figures.string[max(0, start - CONTEXT_CHARACTERS) : start]
    context = Context(before, figures.string[end : end + CONTEXT_CHARACTERS])
    for pattern, rule in RULES:
        if found := pattern.fullmatch(figures[0]):
            return rule(found, context) or figures[0]
    return figures[0]


def _cardinal(number: int | str) -> str:
    return cldr.cardinal(int(number), "en").replace("-", " ")


def _ordinal(number: int | str) -> str:
    return cldr.ordinal(int(number), "en").replace("-", " ")


def _year(number: str) -> str:
    return cldr.year(int(number), "en").replace("-", " ")


def _number(found: Match) -> str:
    words = cldr.decimal(int(found["whole"].replace(",", "")), found["fraction"] or "", "en")
    sign = "" if not found["sign"] else "plus " if found["sign"] == "+" else "minus "
    return sign + words.replace("-", " ")


def _plain(found: Match, context: Context) -> str | None:
    digits = found[0]
    is_counted = bool(COUNTED.match(context.after))
    if BARE_UNIT.match(context.after):
        return None
    if not digits.isdecimal() or (is_counted and len(digits) != 4):
        return _number(found)
    if len(digits) == 4 and 1100 <= int(digits) < 2100:
        is_dated = bool(BEFORE_A_YEAR.search(context.before))
        if is_dated == is_counted:  # "in 1984 things changed", "1984 is a novel"
            return None
        return _year(digits) if is_dated else _cardinal(digits)
    if BEFORE_A_DAY.search(context.before) and 0 < int(digits) <= 31 and not is_counted:
        return _ordinal(digits)
    return _cardinal(digits) if len(digits) <= 4 else None  # a postcode, a phone number


def _measure(found: Match, context: Context) -> str:
    amount = Decimal(found["amount"].replace(",", "").replace("\u2212", "-"))
    return cldr.with_unit(_number(found), amount, found["unit"], "en")


def _money(found: Match, context: Context) -> str | None:
    name, cent, cents = CURRENCIES[found[1]]
    whole = int(found["whole"].replace(",", ""))
    if BARE_UNIT.match(context.after) or context.after.startswith(" bn"):
        return None
    small = int(found["cents"] or 0)
    parts = [f"{_cardinal(whole)} {name}{'s' * (whole != 1)}"] * bool(whole or not small)
    parts += [f"{_cardinal(small)} {cent if small == 1 else cents}"] * bool(small)
    return " and ".join(parts)


def _time(found: Match, context: Context) -> str | None:
    hour, minute = int(found[1]), int(found[2])
    half = f" {found[3]}" if found[3] else ""
    if minute:
        return f"{_cardinal(hour)}{' oh' * (minute < 10)} {_cardinal(minute)}{half}"
    if half or regex.match(r"(?i)\s[ap]\.?m\b", context.after):
        return _cardinal(hour) + half
    return f"{_cardinal(hour)} o'clock" if hour <= 12 and context.before.endswith("at ") else None


def _date(found: Match, context: Context) -> str:
    return f"the {_ordinal(found[3])} of {MONTHS[int(found[2])]} {_year(found[1])}"


def _decade(found: Match, context: Context) -> str | None:
    """Spells a decade. Two digits need a cue before them, since "30s" may be seconds."""
    if len(found[2]) == 2 and not (found[1] or BEFORE_A_DECADE.search(context.before)):
        return None
    words = _year(found[2]) if len(found[2]) == 4 else _cardinal(found[2])
    return f"{words[:-1]}ies" if words.endswith("y") else f"{words}s"


RULES: list[tuple[regex.Pattern[str], Callable[[Match, Context], str | None]]] = [
    (regex.compile(NUMBER), _plain),
    (regex.compile(rf"(?P<amount>{NUMBER})(?P<unit>\L<units>)", units=cldr.UNITS), _measure),
    (regex.compile(rf"([$€£]){WHOLE}(?:\.(?P<cents>[0-9]{{2}}))?"), _money),
    (regex.compile(r"(0?[1-9]|1[0-9]|2[0-3]):([0-5][0-9])((?i:[ap]m))?"), _time),
    (regex.compile(r"([12][0-9]{3})-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"), _date),
    (regex.compile(r"(['\u2019])?((?:1[1-9]|20)[0-9]0|[2-9]0)['\u2019]?s"), _decade),
    (regex.compile(r"([1-9][0-9]{0,5})(?:st|nd|rd|th)"), lambda found, _: _ordinal(found[1])),
    (
        regex.compile(r"([1-9][0-9]{0,2})(-[a-z]{3,}(?:-[a-z]+)*)"),
        lambda found, _: _cardinal(found[1]) + found[2],
    ),
]
