"""Turns the characters of a Word or PDF paragraph, some of them raised, into prose."""

import unicodedata

import regex

from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.document import Skipped

# Raised text stands between two control characters, which neither format lets into its text.
UP = "\x0e"
DOWN = "\x0f"
RAISED = regex.compile(f"{UP}([^{UP}{DOWN}]*+){DOWN}")
SUPERSCRIPTS = str.maketrans("0123456789+-\u2212\u2013", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻")
POWER = regex.compile(r"[-+\u2212\u2013]?[0-9]++[-+\u2212]?|[-+\u2212]")
NOTE_MARK = regex.compile(
    r"\[?(?:[0-9]{1,3}|[*\u2217†‡§¶]{1,3})(?:[-\u2013, ]++[0-9]{1,3})*+[\])]?"
)
# A power follows a number, a bracket, a variable or a unit. A note's mark follows prose.
BEFORE_A_MARK = regex.compile(r"(?:[\p{Term}\p{Pf}\"'\p{Lo}]|\p{L}{4})(?<!米)$")
LIGATURE = regex.compile("[\ufb00-\ufb06\u2f00-\u2fd5]")  # with radicals that stand for ideographs
INVISIBLE = regex.compile("[\u00ad\u200b\u2060\ufeff]")
PRIVATE = regex.compile(r"[\p{Co}\ufffd]")
SIGN = regex.compile(r"[*\u2217†‡§¶]")


def raised(text: str) -> str:
    return f"{UP}{text}{DOWN}"


def plain(text: str) -> str:
    """Returns the text on one line, with its raised parts kept apart by spaces."""
    text = LIGATURE.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
    text = INVISIBLE.sub("", text).replace(UP, " ").replace(DOWN, " ")
    return unicodedata.normalize("NFC", " ".join(layout.unwrapped(text).split()))


def prose(text: str, skipped: list[Skipped]) -> str:
    """Returns the text to speak. Adds its note marks and unknown symbols to `skipped`."""
    text = text.replace(DOWN + UP, "")

    def lowered(found: regex.Match[str]) -> str:
        content = found[1].strip()
        before = text[max(0, found.start() - 4) : found.start()]
        space = " " * found[1].endswith(" ")
        if NOTE_MARK.fullmatch(content) and (BEFORE_A_MARK.search(before) or SIGN.match(content)):
            skipped.append(Skipped("note mark", content))
            return space
        if content.isdecimal() and text.startswith(("/", "\u2044"), found.end()):  # a numerator
            return f" {content}"
        if POWER.fullmatch(content) and before.strip():
            return content.translate(SUPERSCRIPTS) + space
        is_ending = content.isalpha() and (len(content) > 1 or before[-1:].isdigit())  # 2nd, Mme
        return found[1] if is_ending else f" {content} "

    spoken = plain(RAISED.sub(lowered, text))
    unknown = PRIVATE.findall(spoken)
    if unknown:
        codes = " ".join(f"U+{ord(each):04X}" for each in dict.fromkeys(unknown))
        skipped.append(Skipped("symbol without a Unicode meaning", codes))
        return plain(PRIVATE.sub(" ", spoken))
    return spoken
