"""Spells out English quantities, measures and money."""

import unicodedata
from decimal import Decimal

import regex

from voxcpm2_talker.text.numbers import cldr, codes
from voxcpm2_talker.text.numbers.scanner import Context, Match, leave, rule

WHOLE = r"(?:[1-9][0-9]{0,2}(?:,[0-9]{3}){1,4}|[1-9][0-9]{0,14}|0)"
# Not "1.000" or "2.500", which are thousands to many writers.
AMOUNT = rf"(?![1-9][0-9]{{0,2}}\.[0-9]00(?![0-9])){WHOLE}(?:\.[0-9]{{1,12}})?"
NUMBER = rf"[+-]?{AMOUNT}"
DASH = r"(?:[-\u2013]| \u2013 )"
SCALE = r"(?i:hundred|thousand|million|billion|trillion)"
SCALED = rf"(?: (?P<scale>{SCALE}))?"
WHOLE_WORD = r"(?!mins?\b|secs?\b)(?=[a-z]{0,20}[aeiou])[a-z]{3,20}"  # no abbreviation
SIGNS = {"-": "minus ", "+": "plus "}
CURRENCIES = {
    "$": ("dollar", "cent", "cents"),
    "€": ("euro", "cent", "cents"),
    "£": ("pound", "penny", "pence"),
}
DENOMINATORS = {2: ("half", "halves"), 4: ("quarter", "quarters")}

COUNTED = regex.compile(
    r" (?!(?:was|has|his|its|this|thus|perhaps|as|is|us)\b)(?:[a-z]{2,}s|people|men|women|children"
    rf"|feet|percent|{SCALE})\b"
)
# Only the figure tells the model that what follows or precedes it is an abbreviation.
BARE_UNIT = regex.compile(
    rf"(?: {SCALE})? "
    r"(?:(?:[b-zB-HJ-Z]|(?i:[b-df-hj-np-tv-xz]{2,4})|[mkMGT]?[AVW]h?|yds?|mi|oz|mins?|secs?|in\."
    r"|USD|EUR|CAD|AUD|INR|JPY|CNY)(?![\w'])|[°%\p{Sc}µμΩ]|\w{1,4}[/²³])"
)
ABBREVIATION = regex.compile(
    r"(?:\b(?:Nos?|pp?|[Vv]ol|[Cc]h|Rs)\.|\b(?:Rs|USD|EUR|GBP)|[§#№\p{Sc}]) $"
)
# What follows these is a name, such as "room one oh one" or "Python three eleven".
LABEL = regex.compile(
    r"(?:(?i:\b(?:room|flight|route|highway|bus|suite|apartment|model|error|version|section|"
    r"extension|an?))|[\w,] \p{Lu}\w*|\w\p{Lu}\w*) $"
)
OPEN_QUOTE = regex.compile(r"""(?<!\w)["'“][^"'”]*$""")
ARTICLE = regex.compile(r"(?i:\b(?:an?|another|each|every)) $")
MODIFIED_NOUN = regex.compile(
    r" (?:bill|note|coin|fee|fine|ticket|voucher|gift|budget|deal|loan|prize|race|bag)s?\b"
)
PHRASE_END = regex.compile(
    r"(?i)$|[^ ]| [^\w]| (?:an?|the|and|or|but|so|if|of|in|on|at|to|for|from|by|with|per|each|is|"
    r"was|are|were|will|would|has|had|that|which|when|while|than|then|as|after|before|over|into|"
    r"more|less|off|away|apart|long|wide|high|tall|deep|thick|north|south|east|west|outside|"
    r"plus|only|including|excluding|until|since|because|about|during|without|instead|"
    r"again|already|here|there|apiece|annually|can|could|should|have|"
    r"today|yesterday|tomorrow|tonight|now|last|this|every|i|you|he|she|it|we|they)(?![\w-])"
)
MORE_OF_THE_AMOUNT = regex.compile(rf"(?i) (?:{SCALE}|dollar|euro|pound|mil\b|bil\b|lakh|crore)")


def cardinal(number: int | str) -> str:
    return cldr.cardinal(int(number), "en")


def ordinal(number: int | str) -> str:
    return cldr.ordinal(int(number), "en")


def _value(figures: str) -> Decimal:
    return Decimal(figures.replace(",", ""))


def _number(figures: str) -> str:
    whole, _, fraction = figures.lstrip("+-").replace(",", "").partition(".")
    words = SIGNS.get(figures[0], "") + cardinal(whole)
    return f"{words} point {cldr.digits(fraction, 'en')}" if fraction else words


def _plain(found: Match, context: Context) -> str | None:
    figures = found[0]
    if BARE_UNIT.match(context.after) or ABBREVIATION.search(context.before):
        return None
    if context.after.startswith(("'", '"', "”")) and not OPEN_QUOTE.search(context.before):
        return None  # feet or inches
    if figures[0] in SIGNS and not context.before.rpartition("\n")[2].strip():  # a list's mark
        return None
    if regex.fullmatch(r"[0-9]+\.[0-9]{2,}", figures):
        is_a_name = regex.search(r"(?:\b(?:at|until|from)|\p{Lu}\w*) $", context.before)
        return None if is_a_name or LABEL.search(context.before) else _number(figures)
    if figures.isdecimal() and len(figures) > 2 and not _is_a_quantity(figures, context):
        return None
    return _number(figures)


def _is_a_quantity(digits: str, context: Context) -> bool:
    """Whether three or more bare digits are no year, code, house number or name."""
    if LABEL.search(context.before) or codes.may_be_a_code(context):
        return False
    if COUNTED.match(context.after):
        return len(digits) <= 4 or digits.endswith("00")
    return len(digits) == 3 and not regex.match(r" \p{Lu}", context.after)


def _is_modifier(context: Context) -> bool | None:
    """Whether an amount describes the next word, as in "a $20 bill". None if that is not sure."""
    has_article = bool(ARTICLE.search(context.before))
    if PHRASE_END.match(context.after):
        return None if has_article else False
    return True if has_article or MODIFIED_NOUN.match(context.after) else None


def _span(found: Match) -> str | None:
    """Spells an amount, or a range that rises. One that falls may be a score or a difference."""
    low, high = found["low"], found["amount"]
    if not low:
        return _number(high)
    return f"{_number(low)} to {_number(high)}" if _value(low) < _value(high) else None


def _measure(found: Match, context: Context) -> str | None:
    words, unit = _span(found), found["unit"]
    is_modifier = unit != "%" and _is_modifier(context)
    if not words or is_modifier is None or ABBREVIATION.search(context.before):
        return None
    is_singular = is_modifier or (not found["low"] and found["amount"].lstrip("+-") == "1")
    return cldr.with_unit(words, Decimal(1 if is_singular else 2), unit, context.locale)


def _money(found: Match, context: Context) -> str | None:
    name, cent, cents = CURRENCIES[found["currency"]]
    words, is_modifier = _span(found), _is_modifier(context)
    if not words or is_modifier is None:
        return None
    if BARE_UNIT.match(context.after) or MORE_OF_THE_AMOUNT.match(context.after):
        return None
    sign = SIGNS.get(found["sign"], "")
    if found["low"] and not found["scale"] and "." in found[0]:
        return None
    if found["scale"] or found["low"]:
        scale = f" {found['scale'].lower()}" if found["scale"] else ""
        return f"{sign}{words}{scale} {name}{'' if is_modifier else 's'}"
    figures, _, fraction = found["amount"].replace(",", "").partition(".")
    whole, small = int(figures), int(fraction or 0)
    if len(fraction) not in (0, 2) or (small and is_modifier):
        return None
    parts = []
    if whole or not small:
        parts.append(f"{cardinal(whole)} {name}{'' if is_modifier or whole == 1 else 's'}")
    if small:
        parts.append(f"{cardinal(small)} {cent if small == 1 else cents}")
    return sign + " and ".join(parts)


def _ordinal(found: Match, context: Context) -> str | None:
    """Spells an ordinal whose ending fits its number, since "11st" is a weight."""
    words = ordinal(found["whole"].replace(",", ""))
    return words if words.endswith((found["ending"] or "").lower()) else None


def _compound(found: Match, context: Context) -> str:
    return cardinal(found[1]) + found[2]


def _fraction(found: Match, context: Context) -> str:
    above, below = map(int, regex.split(r"[/\u2044]", unicodedata.normalize("NFKC", found["part"])))
    usual = ordinal(below).removeprefix("one ")
    one, several = DENOMINATORS.get(below, (usual, f"{usual}s"))
    words = f"{cardinal(above)} {one if above == 1 else several}"
    if below > 20 and below not in (100, 1000):  # "twenty one hundredths" has two values
        words = f"{cardinal(above)} over {cardinal(below)}"
    return f"{cardinal(found['whole'])} and {words}" if found["whole"] else words


def _measure_of(units: str) -> str:
    low = rf"(?:(?P<low>{AMOUNT})(?P<first>{units})?{DASH}(?![+-]))?"
    return rf"{low}(?P<amount>{NUMBER}) ?(?P<unit>(?(first)(?P=first)|(?:{units})))"


MONEY = rule(
    rf"(?P<sign>[+-]?)(?P<currency>[$€£])(?:(?P<low>{AMOUNT}){DASH}(?P=currency)?)?"
    rf"(?P<amount>{AMOUNT}){SCALED}",
    _money,
)
RULES = [
    rule(rf"[$€£]{AMOUNT} (?:to|and|or) [$€£]?{AMOUNT} {SCALE}", leave),  # 5, or 5 million?
    MONEY,
    rule(_measure_of(cldr.UNIT), _measure),
    rule(NUMBER, _plain),
    rule(rf"(?P<whole>{WHOLE})(?P<ending>st|nd|rd|th)", _ordinal),
    rule(rf"([1-9][0-9]?|[1-9]00)(-{WHOLE_WORD}(?:-[a-z]{{1,20}}){{0,3}})", _compound),
]
KINDS = {
    "cardinal": [rule(rf"[+-]?{WHOLE}(?:\.[0-9]{{1,12}})?", lambda found, _: _number(found[0]))],
    "ordinal": [rule(rf"(?P<whole>{WHOLE})(?P<ending>(?i:st|nd|rd|th))?", _ordinal)],
    "currency": [MONEY],
    "unit": [rule(_measure_of(cldr.NAMED_UNIT), _measure)],
    "fraction": [
        rule(
            r"(?:(?P<whole>[1-9][0-9]{0,5})(?:[ +]|(?=[¼-¾⅐-⅞])))?"
            r"(?P<part>[1-9][0-9]{0,3}/(?:[2-9]|[1-9][0-9]{1,3})|[¼-¾⅐-⅞])",
            _fraction,
        )
    ],
}
