"""Writes raised text and MathML on one line, so that "10" and a raised "3" are not "103"."""

import regex
from lxml.etree import _Element as Element

from voxcpm2_talker.text.documents.html.elements import mark_in, name_of

NOTE_NUMBERS = regex.compile(r"[0-9]{1,3}(?:\s?[,\u2013-]\s?[0-9]{1,3})*")
NOTE_SIGN = regex.compile(r"[*†‡§]{1,3}|\[[^\[\]]{1,30}\]|\([0-9]{1,3}\)")
# Not "e", "o" or "d", which end ordinal numbers.
EXPONENT = regex.compile(r"[-+\u2212\u2013]?(?:[0-9].*|[ikmnpxy](?![\p{L}.]).*)")
SHORT_WORD = r"(?:[bhmw]e|[dgnst]o|i[fst]|o[fnr]|u[ps])(?!\p{L})"
SYMBOL = (
    rf"(?<![\p{{L}}'\u2019])(?!{SHORT_WORD})(?:[\p{{Latin}}\p{{Greek}}]{{1,2}}|sin|cos|tan|log)"
)
BASE = regex.compile(rf"(?:[0-9]|{SYMBOL})\)?\Z")
END_OF_WORDS = regex.compile(r"[\p{L}\p{Term}\p{Pe}\p{Pf}\"'\u2026]\Z")
UNIT_POWERS = {"2": "²", "3": "³"}
SLASHES = ("/", "\u2044")

# What stands before the second and the third child of these MathML elements.
OPERATORS = {"msup": ["^"], "mfrac": ["/"], "msubsup": ["", "^"], "mroot": ["^ (1 /"]}
MATHML = {*OPERATORS, "math", "mrow", "msqrt", "msub", "mstyle", "mfenced", "semantics", "mover"}
MATHML |= {"munder", "munderover", "mtable", "mtr", "mtd", "mpadded", "menclose", "mmultiscripts"}


def is_note_mark(raised: Element, before: str) -> bool:
    """Whether a `<sup>` refers to a note, given the text before it."""
    text = mark_in(raised)
    if NOTE_SIGN.fullmatch(text):
        return not BASE.search(before) or text.startswith("[")
    is_after_words = END_OF_WORDS.search(before) and not BASE.search(before)
    return bool(is_after_words and NOTE_NUMBERS.fullmatch(text))


def on_the_line(element: Element, before: str) -> str | None:
    """Returns the text for a `<sup>` or `<sub>`, or None if it may join its word, as in "1st"."""
    text = mark_in(element)
    if element.tag == "sub":
        return f" {text}" if text[:1].isdecimal() and before[-1:].isdecimal() else None
    if text.isdecimal() and (element.tail or "").startswith(SLASHES):
        return f" {text}"
    if not (EXPONENT.fullmatch(text) and BASE.search(before)):
        return f"{text} " if text.isdecimal() else None
    if text in UNIT_POWERS and before[-1].isalpha():
        return UNIT_POWERS[text]
    return f"^{text}" if text[1:].isdecimal() or len(text) == 1 else f"^({text})"


def around(element: Element) -> tuple[str, str]:
    """Returns what to write before and after a child of a MathML element, or two empty strings."""
    parent = element.getparent()
    if parent is None or name_of(parent) not in MATHML:
        return "", ""
    operators = OPERATORS.get(name_of(parent), [])
    previous = element.getprevious()
    opening = closing = ""
    if previous is not None:
        place = 0 if previous.getprevious() is None else 1
        opening = f" {''.join(operators[place : place + 1])} "
        closing = ")" * (name_of(parent) == "mroot")
    elif name_of(parent) == "msqrt":
        opening = "√("
    if name_of(parent) == "msqrt" and element.getnext() is None:
        closing = ")"
    is_group = operators and name_of(element) in ("mrow", "mfrac") and len(element) > 1
    return (f"{opening}(", f"){closing}") if is_group else (opening, closing)
