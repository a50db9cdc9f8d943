"""Spells out English dates, years, decades and times."""

from calendar import monthrange

import regex
from babel.dates import get_month_names

from voxcpm2_talker.text.numbers import cldr
from voxcpm2_talker.text.numbers.english import (
    BARE_UNIT,
    COUNTED,
    PHRASE_END,
    SCALE,
    cardinal,
    ordinal,
)
from voxcpm2_talker.text.numbers.scanner import Context, Match, leave, rule

MONTHS = list(get_month_names(locale="en").values())
MONTH = "|".join(MONTHS)
SHORT_MONTH = "|".join(["Sept", *(name[:3] for name in MONTHS)])
DAY = r"(?P<day>0?[1-9]|[12][0-9]|3[01])"
YEAR = r"(?:1[0-9]|20)[0-9]{2}"
NAMED_MONTH = rf"(?P<month>{MONTH}|{SHORT_MONTH})"
ANY_MONTH = rf"(?i:{MONTH}|{SHORT_MONTH})"
HALF = r"(?P<half> ?(?i:[ap]m|[ap]\.m\.?))"
MINUTE = "(?P<minute>[0-5][0-9])"
LEAP_YEAR = 2000

BEFORE_A_YEAR = (
    r"(?i:\b(?:in|since|until|till|before|after|year|circa|(?:spring|summer|autumn|fall|winter) of"
    rf"|(?:{MONTH}|{SHORT_MONTH})\.?(?: [0-9]{{1,2}}(?:st|nd|rd|th)?| of)?,?)) "
)
# Quantities follow these words too, so they mark only the years of recent centuries.
BEFORE_A_RECENT_YEAR = rf"(?i:\b(?:by|from|(?:from|between) {YEAR} (?:to|and))) "
BEFORE_A_DATE = regex.compile(r"(?i)\b(?:on|the|since|until|till|by|from|dated|\w+day,?) $")
BEFORE_A_DECADE = regex.compile(r"(?i)\b(?:in (?:the|his|her|their|my|our|your)|early|mid|late) $")
BEFORE_A_TIME = regex.compile(
    r"(?i)\b(?:at|by|until|till|from|since|before|after|around|it's|it is|time is"
    r"|[0-9]:[0-9]{2} (?:to|and|or)) $"
)
NOT_A_TIME = regex.compile(r"(?i)\b(?:ratio|scale|odds|score|dilut|mix)")


def _year(figures: str) -> str:
    return cldr.year(int(figures), "en")


def _is_a_quantity(context: Context) -> bool:
    rest_of_a_range = rf" (?:to|and|or) [0-9,]+(?: {SCALE}|{COUNTED.pattern})"
    return any(regex.match(cue, context.after) for cue in (COUNTED, BARE_UNIT, rest_of_a_range))


def _dated_year(found: Match, context: Context) -> str | None:
    return None if _is_a_quantity(context) else _year(found[0])  # "in 1984 things changed"


def _years(found: Match, context: Context) -> str | None:
    if found[1] >= found[2] or _is_a_quantity(context):
        return None
    return f"{_year(found[1])} to {_year(found[2])}"


def _month_number(month: str) -> int:
    return int(month) if month.isdecimal() else [name[:3] for name in MONTHS].index(month[:3]) + 1


def _date(day: str, month: str, year: str | None, context: Context) -> str | None:
    """Spells a date that exists, as "the fourth of July nineteen seventy six"."""
    number = _month_number(month)
    if not 1 <= number <= 12 or int(day) > monthrange(int(year or LEAP_YEAR), number)[1]:
        return None
    name = MONTHS[number - 1].lower() if month.isdecimal() else MONTHS[number - 1]
    article = "" if regex.search(r"(?i)\b(?:the|an?|my|your|our) $", context.before) else "the "
    return f"{article}{ordinal(day)} of {name}" + (f" {_year(year)}" if year else "")


def _named_date(found: Match, context: Context) -> str | None:
    return _date(found["day"], found["month"], found["year"], context)


def _day_first(found: Match, context: Context) -> str | None:
    """Spells "4 July" after a cue or before a year, since "the top 4 May issues" is no date."""
    if found["year"] and _is_a_quantity(context):  # "on 5 May, 2000 people came"
        return None
    if found["year"] or BEFORE_A_DATE.search(context.before):
        return _named_date(found, context)
    return None


def _numeric_date(found: Match, context: Context) -> str | None:
    """Spells a date in which only one number can be the month."""
    month, day = sorted([found[1], found[2]], key=int)
    return _date(day, month, found[3], context) if int(day) > 12 or day == month else None


def _day(found: Match, context: Context) -> str | None:
    return None if _is_a_quantity(context) else ordinal(found["day"])


def _decade(found: Match, context: Context) -> str | None:
    """Spells a decade. Most need a cue, since "30s" and "1200s" may be seconds."""
    figures = found[2]
    is_cued = BEFORE_A_DECADE.search(context.before) and PHRASE_END.match(context.after)
    if not (found[1] or is_cued or 1900 <= int(figures) < 2040):
        return None
    words = _year(figures) if len(figures) == 4 else cardinal(figures)
    return f"{words[:-1]}ies" if words.endswith("y") else f"{words}s"


def _clock(found: Match, context: Context) -> str | None:
    hour, minute = int(found["hour"]), int(found["minute"] or 0)
    half = f" {found['half'].strip()}" if found["half"] else ""
    if hour == 0 or (half and hour > 12):
        return None
    if minute:
        return f"{cardinal(hour)}{' oh' * (minute < 10)} {cardinal(minute)}{half}"
    if half:
        return cardinal(hour) + half
    return f"{cardinal(hour)} o'clock" if hour <= 12 else None


def _time(found: Match, context: Context) -> str | None:
    """Spells a time that something marks as one, since "1:10" may be a ratio or a score."""
    is_cued = BEFORE_A_TIME.search(context.before) and not NOT_A_TIME.search(context.before)
    if found["half"] or (is_cued and not regex.match(r" (?:o'clock|scale|ratio)", context.after)):
        return _clock(found, context)
    return None


HOUR = r"(?P<hour>[01]?[0-9]|2[0-3])"
ISO_DATE = rule(rf"(?P<year>{YEAR})-(?P<month>[01][0-9])-(?=[0-9]{{2}}){DAY}", _named_date)
DAY_FIRST = rf"{DAY}(?:(?:st|nd|rd|th)(?: of)?)? {NAMED_MONTH}(?:\.?,? (?P<year>{YEAR}))?"
RULES = [
    ISO_DATE,
    rule(rf"(?![0-9]+(?:st|nd|rd|th) of){DAY_FIRST}", _day_first),
    rule(rf"(?<=\b(?:{MONTH}|{SHORT_MONTH})\.? (?<!(?:{MONTH})\. )){DAY}", _day),
    rule(rf"(?<={BEFORE_A_YEAR}){YEAR}", _dated_year),
    rule(rf"(?<={BEFORE_A_RECENT_YEAR})(?:1[89]|20)[0-9]{{2}}", _dated_year),
    rule(r"((?:1[5-9]|20)[0-9]{2})\u2013((?:1[5-9]|20)[0-9]{2})", _years),
    rule(r"(')?((?:1[1-9]|20)[0-9]0|[2-9]0)'?s", _decade),
    rule(rf"{HOUR}(?:[:.]{MINUTE})?{HALF}|{HOUR}:{MINUTE}", _time),
    # In another case, as in "17 may" or "SEPT. 15", the word may or may not be a month.
    rule(rf"(?<=\b{ANY_MONTH}\.? ){DAY}|{DAY}(?= {ANY_MONTH}\b)", leave),
]
KINDS = {
    "year": [rule("[1-9][0-9]{0,3}", lambda found, _: _year(found[0]))],
    "time": [rule(rf"{HOUR}(?:[:.]{MINUTE})?{HALF}?", _clock)],
    "date": [
        ISO_DATE,
        rule(DAY_FIRST, _named_date),
        rule(rf"{NAMED_MONTH}\.? {DAY}(?:st|nd|rd|th)?(?:,? (?P<year>{YEAR}))?", _named_date),
        rule(rf"([0-9]{{1,2}})[/.-]([0-9]{{1,2}})[/.-]({YEAR})", _numeric_date),
    ],
}
