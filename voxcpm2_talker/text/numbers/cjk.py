"""Spells out Chinese and Japanese numbers, whose reading the next character mostly tells."""

from calendar import monthrange
from decimal import Decimal

import regex

from voxcpm2_talker.text.numbers import cldr, codes
from voxcpm2_talker.text.numbers.scanner import JOINT, Context, Grammar, Match, Rule, Spell, rule

LANGUAGES = ("zh", "ja")
# These scripts have no spaces, so a token is a run of the characters of other scripts.
ATTACHED = (
    r"(?:[!-~\p{N}\p{Latin}\p{Greek}\p{Sc}\p{Sm}°℃℉‰·\u2013\u3380-\u33df]"
    r"(?<!\p{Han}~))"  # the two ends of "1月~3月" are numbers of their own
)
WIDE_COMMA = r"(?<=[0-9])，(?=[0-9]{3}(?![0-9]))"
TOKEN = regex.compile(
    rf"(?<!{ATTACHED})(?:(?!\p{{N}}){ATTACHED})*+\p{{Nd}}(?:{JOINT}|{WIDE_COMMA}|{ATTACHED})*+"
)
END = rf"(?=[)\"'.,;:!?]{{0,6}}(?!{ATTACHED}))"

AMOUNT = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[1-9][0-9]{0,14}|0)(?:\.[0-9]{1,12})?"
UNIT = "|".join(unit for unit in cldr.UNIT.split("|") if unit not in ("MB", "GB", "mph"))
YEAR = "(?:1[0-9]|20)[0-9]{2}"
# Not "$" in Chinese, which is another dollar in Taiwan and in Hong Kong.
CURRENCIES = {
    "zh": {"¥": "元", "€": "欧元", "£": "英镑"},
    "ja": {"¥": "円", "€": "ユーロ", "£": "ポンド", "$": "ドル"},
}
TO = {"zh": "到", "ja": "から"}
MINUS = {"zh": "负", "ja": "マイナス"}

# Words that make the number before them a quantity. In Chinese, 2 is 两 before them.
COUNTER = regex.compile(
    r" ?(?:[个個只隻本张張条條件位名人次天周週岁歲元块塊倍种種家台辆輛份杯瓶片篇部场場米斤吨噸"
    r"克秒点點万萬亿億千兆多余餘円枚冊匹回歳つ]|年(?![级級])|分[钟鐘]|小[时時]|公[里斤顷]|[厘毫]米"
    r"|毫[升克]|平方|[美欧歐日港韩][元币]|英[镑里]"
    r"|時間|キロ|メートル|グラム|センチ|ドル|ユーロ|パーセント)"
)
# Words that make it a place in a series. In Chinese, 2 is 二 before them.
SERIES = regex.compile(r" ?(?:[月日号號楼樓]|年[级級]|世[纪紀]|分之)")
BEFORE_A_TIME = regex.compile(
    r"(?:[上下中]午|[早晚]上|凌晨|傍晚|[今明昨][天晚早日]|午[前後]|时间|時刻)[是は]? ?$"
)
FOREIGN_BEFORE = regex.compile(r"[\p{Latin}\p{Sc}#§]\.? $")
FOREIGN_AFTER = regex.compile(r" [\p{Latin}\p{Sc}°%]")


def _value(figures: str) -> Decimal:
    return Decimal(figures.replace(",", ""))


def _number(figures: str, language: str) -> str:
    whole, _, fraction = figures.replace(",", "").partition(".")
    words = cldr.cardinal(int(whole), language)
    if language == "ja":
        words = regex.sub("(?<=^|[億兆])千(?=[万億兆])", "一千", words)
    elif 0 < int(whole) % 10**8 < 10**7:  # CLDR leaves out the zero after 亿
        words = regex.sub("亿(?!零)(?!.*亿)", "亿零", words).replace("零十", "零一十")
    return f"{words}点{cldr.digits(fraction, language)}" if fraction else words


def _count(figures: str, language: str) -> str:
    """Spells a number of things, for which Chinese has 两 in place of a leading 二."""
    words = _number(figures, language)
    return regex.sub("^二(?=$|[千万亿])", "两", words) if language == "zh" else words


def _plain(found: Match, context: Context) -> str | None:
    figures, (before, after, language) = found[0], context
    if FOREIGN_BEFORE.search(before) or FOREIGN_AFTER.match(after):
        return None
    if before.rstrip().endswith(("第", "分之")):
        return _number(figures, language)
    if language == "ja" and figures == "10" and after.startswith("分"):  # 十分 also means "enough"
        return None
    if language == "zh" and regex.match(" ?年(?![级級代])", after) and figures.isdecimal():
        return _years(figures, context)
    if COUNTER.match(after):
        is_a_last_digit = figures == "2" and before.endswith(tuple("十百千万萬点點"))
        return None if is_a_last_digit else _count(figures, language)
    if "." in figures:  # "3.15晚会" is named after a date
        return None if regex.match(r"\p{Han}", after) else _number(figures, language)
    if len(figures) <= 2:
        is_unsure = language == "zh" and figures == "2" and not SERIES.match(after)
        return None if is_unsure else _number(figures, language)
    is_a_quantity = "," in figures or (figures.endswith("0000") and not SERIES.match(after))
    return _count(figures, language) if is_a_quantity and not codes.may_be_a_code(context) else None


def _years(figures: str, context: Context) -> str | None:
    """Spells the number before a Chinese 年: a year digit by digit, a duration as a quantity."""
    if len(figures) == 1:
        return None if context.before.endswith("元") else _count(figures, "zh")
    if len(figures) != 4:
        return None  # "98年" is 1998, or 98 years
    has_month = regex.match(" ?年 ?(?:[0-9]{1,2} ?|[一二三四五六七八九十]{1,2})月", context.after)
    is_duration = figures.endswith("00") or regex.match(
        " ?年(?:的?[历歷]史|之久|前)", context.after
    )
    is_recent = 1800 < int(figures) < 2100
    return cldr.digits(figures, "zh") if has_month or (is_recent and not is_duration) else None


def _padded(found: Match, context: Context) -> str:
    return _number(found[0], context.locale)


def _with_unit(figures: str, unit: str, language: str) -> str:
    amount = figures.lstrip("-")
    sign = MINUS[language] if figures.startswith("-") else ""
    if language == "zh" and unit == "%":
        return f"{sign}百分之{_number(amount, language)}"
    if language == "zh" and sign and unit in ("°C", "℃", "°F"):
        sign = "零下"
    words = sign + _count(amount, language)
    return cldr.with_unit(words, _value(amount), unit, language).replace(" ", "")


def _measure(found: Match, context: Context) -> str | None:
    if found["amount"].startswith("-") and regex.search(
        r"[0-9] ?(?:摄氏|华氏)?度$", context.before
    ):
        return None  # the dash of a range, as in "5度-10°C"
    return _with_unit(found["amount"], found["unit"], context.locale)


def _range(found: Match, context: Context) -> str | None:
    """Spells a range that rises and has a unit. Any other may be a score or a date."""
    low, high, unit, language = found["low"], found["high"], found["unit"], context.locale
    if _value(low) >= _value(high):
        return None
    if unit:
        first = _with_unit(low, unit, language) if unit == "%" else _count(low, language)
        last = _with_unit(high, unit, language)
        return None if unit == "km/h" else first + TO[language] + last
    if not COUNTER.match(context.after) or regex.match(" ?年", context.after):
        return None
    spell = _number if context.before.endswith("第") else _count
    return spell(low, language) + TO[language] + spell(high, language)


def _money(found: Match, context: Context) -> str | None:
    name = CURRENCIES[context.locale].get(found["currency"])
    if not name or regex.match(
        " ?[十百千万萬亿億兆多余元円块美欧英ドユポ0-9A-Za-z]", context.after
    ):
        return None
    return _count(found["amount"], context.locale) + found["scale"] + name


def _year(found: Match, context: Context) -> str:
    figures = found["year"]
    return cldr.digits(figures, "zh") if context.locale == "zh" else _number(figures, "ja")


def _date(found: Match, context: Context) -> str | None:
    if not 1 <= int(found["day"]) <= monthrange(int(found["year"]), int(found["month"]))[1]:
        return None
    month, day = (_number(found[part], context.locale) for part in ("month", "day"))
    ending = "" if context.after.startswith(("日", "号")) else "日"
    return f"{_year(found, context)}年{month}月{day}{ending}"


def _clock(found: Match, context: Context) -> str:
    hour, minute, language = found["hour"], int(found["minute"]), context.locale
    words = _count(hour, language) + ("点" if language == "zh" else "時")
    if not minute:
        return words
    zero = "零" if language == "zh" and minute < 10 else ""
    return f"{words}{zero}{cldr.cardinal(minute, language)}分"


def _time(found: Match, context: Context) -> str | None:
    """Spells a time that something marks as one, since "2:10" may be a ratio or a score."""
    is_cued = BEFORE_A_TIME.search(context.before) and not regex.match("[分点點時]", context.after)
    return _clock(found, context) if is_cued else None


def _cardinal(found: Match, context: Context) -> str:
    sign = MINUS[context.locale] if found[0].startswith("-") else ""
    return sign + _number(found[0].lstrip("-"), context.locale)


def _fraction(found: Match, context: Context) -> str:
    of = "分之" if context.locale == "zh" else "分の"
    return _number(found[2], context.locale) + of + _number(found[1], context.locale)


def _rule(pattern: str, spell: Spell) -> Rule:
    return rule(pattern, spell, END)


MEASURE = _rule(rf"(?P<amount>-?{AMOUNT}) ?(?P<unit>{UNIT})", _measure)
MONEY = _rule(rf"(?P<currency>[¥$€£])(?P<amount>{AMOUNT})(?P<scale>[万萬亿億]?)", _money)
DATE = _rule(
    rf"(?P<year>{YEAR})(?P<mark>[-/])(?P<month>0?[1-9]|1[0-2])(?P=mark)(?P<day>[0-9]{{1,2}})", _date
)
CLOCK = "(?P<hour>[01]?[0-9]|2[0-3]):(?P<minute>[0-5][0-9])"
RANGE = (
    rf"(?P<low>{AMOUNT})(?P<first>{UNIT})?[-~\u2013](?P<high>{AMOUNT})"
    rf"(?(first)(?P<unit>(?P=first))|(?: ?(?P<unit>{UNIT}))?)"
)
GRAMMAR = Grammar(
    rules=[
        *codes.rules(END),
        DATE,
        MONEY,
        MEASURE,
        _rule(RANGE, _range),
        _rule(CLOCK, _time),
        _rule("(?<=年)0[1-9](?=月)|(?<=月)0[1-9](?=[日号號])", _padded),
        _rule(AMOUNT, _plain),
    ],
    kinds={
        "cardinal": [_rule(f"-?{AMOUNT}", _cardinal)],
        "year": [_rule("(?P<year>[1-9][0-9]{3})", _year)],
        "date": [DATE],
        "time": [_rule(CLOCK, _clock)],
        "currency": [MONEY],
        "unit": [MEASURE],
        "fraction": [_rule("([1-9][0-9]{0,3})/([1-9][0-9]{0,3})", _fraction)],
    },
    token=TOKEN,
)
