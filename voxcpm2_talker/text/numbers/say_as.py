"""Spells out a number whose kind the writer has named, as SSML's `say-as` does."""

import regex

from voxcpm2_talker.text.numbers import cldr, english, others


def spell_as(text: str, kind: str, language: str) -> str | None:
    """Returns the words for `text`, or None if it is not of this kind or has several readings."""
    if language != "en" and language not in others.LANGUAGES:
        return None
    if kind in ("digits", "telephone") and regex.fullmatch(r"[0-9 ()-]+", text):
        groups = regex.findall("[0-9]+", text)
        return ", ".join(" ".join(cldr.cardinal(int(d), language) for d in g) for g in groups)
    if language != "en":
        return others.spell_out(text, language)
    spell = {"cardinal": cldr.cardinal, "ordinal": cldr.ordinal, "year": cldr.year}.get(kind)
    if spell and regex.fullmatch("[1-9][0-9]{0,11}", text):
        return spell(int(text), "en").replace("-", " ")
    return english.spell_out(text)
