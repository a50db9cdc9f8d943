"""Holds the words that mark headings, and writes their Roman numerals as they are said."""

import regex

from voxcpm2_talker.text.documents.document import Block

CONTENTS = "table of contents"
CONTENTS_HEADING = regex.compile(
    r"(?i)(?:(?:table of )?contents|inhalt(?:sverzeichnis)?|table des matières|sommaire|índice"
    r"|indice|sumário|inhoud(?:sopgave)?|содержание|оглавление|目\s?[录錄次]|목차|차례)[.:]?"
)
ENTRY_CHARACTERS = 150  # the most in one entry of a table of contents

ENGLISH_PART = "chapter|part|book"
FOREIGN_PART = "kapitel|teil|chapitre|cap[ií]tulo|capitolo|hoofdstuk|глава"

ROMAN = r"(?=[IVXLC])C?(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})"
NUMBERED = regex.compile(
    rf"(?:(?i:(?P<english>{ENGLISH_PART}|volume|act|scene|canto|stave|letter|section)"
    rf"|(?P<foreign>{FOREIGN_PART}|livre|partie|tome|buch|libro|parte)) )?"
    rf"(?P<numeral>{ROMAN})(?=$|[.:,](?!\w)| ?\p{{Pd}}(?: |(?<!-))|(?P<runs_on> ))"
)
VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}


def spell_numerals(blocks: list[Block]) -> None:
    """Rewrites the Roman numeral that numbers a heading, which the model might read as letters.

    "Chapter XIV" becomes "Chapter fourteen". In another language, or without a word to tell the
    language by, it becomes 14. What may be a word or a letter, such as "I" or "Part C", counts
    only if another heading has the number before or after it.
    """
    headings = (block for block in blocks if block.kind == "heading")
    found = [(block, match) for block in headings if (match := NUMBERED.match(block.text))]
    numbers = {(_label(match), _value(match["numeral"])) for _, match in found}
    for block, match in found:
        label = _label(match)
        value = _value(match["numeral"])
        is_in_series = {(label, value - 1), (label, value + 1)} & numbers
        may_be_word = match["numeral"] in ("L", "C") or (match["runs_on"] and value == 1)
        is_pronoun = not label and match["runs_on"] and value == 1
        if (is_in_series and not is_pronoun) or (label and not may_be_word):
            start, end = match.span("numeral")
            block.text = block.text[:start] + _said(value, match["english"]) + block.text[end:]


def _label(match: regex.Match[str]) -> str:
    return (match["english"] or match["foreign"] or "").lower()


def _value(numeral: str) -> int:
    values = [VALUES[letter] for letter in numeral]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return sum(-value if value < following else value for value, following in pairs)


def _said(value: int, english_label: str | None) -> str:
    if english_label is None:
        return str(value)
    from voxcpm2_talker.text.numbers.cldr import cardinal  # loads Babel

    words = cardinal(value, "en")
    return words.upper() if english_label.isupper() else words
