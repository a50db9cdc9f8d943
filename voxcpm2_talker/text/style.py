"""Decides whether the bracket that opens a text is a style or words to speak.

The model takes any leading bracket for a style and does not speak it. People also open a text
with an aside, a list mark or an area code, and those must reach the model without their brackets.
"""

import regex

from voxcpm2_talker.inputs.request import has_speech

BRACKET = regex.compile(r"\s*+\((?P<inside>(?:[^()]++|\([^()]*+\))*+)\)")
# What follows a bracket in prose. In the model's own form, `(style)text`, there is none.
GAP = regex.compile(r"(?P<mark>[,;:.!?])?(?:\s+|\Z)")
LETTER = regex.compile(r"\p{L}")
ROMAN_NUMERAL = r"(?:xl|l?x{0,3})(?:ix|iv|v?i{0,3})"
# One Han character can be a whole word, such as "slow", so only the numerals count.
LIST_MARK = regex.compile(
    rf"(?i)(?:[\d.]*+(?!\p{{Han}})\p{{L}}\p{{M}}*+[\d.]*+|{ROMAN_NUMERAL}|[一二三四五六七八九十]+)\.?"
)
SENTENCE_END = regex.compile(r"(?r)[\p{STerm}\u2026][\s\p{Pe}\p{Pf}\"']*\Z")
OPENING_BRACKETS = regex.compile(r"(\s*)\([\s()]*")


def split_style(text: str, *, allow_space: bool) -> tuple[str, str]:
    """Returns the text's style with its brackets, or "" if it has none, and the text to speak.

    `(style)text` is always a style. With `allow_space`, so is `(style) text`, unless the bracket
    ends a sentence. An empty `()` is dropped, and keeps a bracket after it from being a style.
    """
    bracket = BRACKET.match(text)
    if bracket is None:
        return "", text
    rest = text[bracket.end() :]
    if not has_speech(bracket["inside"]):
        return "", rest
    gap = GAP.match(rest)
    if gap is None:
        is_style = _has_words(bracket["inside"])
    else:
        ends_sentence = SENTENCE_END.search(bracket["inside"] + (gap["mark"] or ""))
        is_style = allow_space and _has_words(bracket["inside"]) and not ends_sentence
    return (bracket[0], rest) if is_style else ("", text)


def _has_words(inside: str) -> bool:
    return bool(LETTER.search(inside)) and not LIST_MARK.fullmatch(inside.strip())


def join_style(style: str, text: str) -> str:
    """Returns what the model gets, in which no bracket but the style's comes first.

    A book's segments are read a second time, by the engine or by a server. So a gap after the
    style is closed where it would turn the style into spoken words.
    """
    text = _unbracketed(text)
    gap = GAP.match(text)
    if style and gap and split_style(style + text, allow_space=True)[0] != style:
        text = text[gap.end() :]
    return style + text


def _unbracketed(text: str) -> str:
    opening = OPENING_BRACKETS.match(text)
    if opening is None:
        return text
    inside, _, rest = text[opening.end() :].partition(")")
    runs_on = inside[-1:].isalnum() and rest.lstrip()[:1].isalnum()
    return opening[1] + inside + (f", {rest.lstrip()}" if runs_on else rest)
