"""Spells out Chinese and Japanese numbers with wetext, as the authors' package does."""

import logging
from functools import partial

import regex

from voxcpm2_talker.text.numbers import cldr

logger = logging.getLogger(__name__)

# wetext reads "¥4,599" as two amounts, and "2,3" as one. So it is never shown a comma.
THOUSANDS = regex.compile(r"(?<![0-9,.])[1-9][0-9]{0,2}(?:,[0-9]{3})+(?![0-9]|,[0-9])")
# A clause also ends at a quote or a backslash, which wetext would escape.
MARKS = r',"\\\uff0c\u3002\uff01\uff1f\uff1b\u3001'
CLAUSE = regex.compile(rf"[^\s{MARKS}](?:[^\n{MARKS}]{{0,300}}[^\s{MARKS}])?")
ORDINAL = regex.compile(r"(?<=第)\s?([1-9][0-9]{0,7})(?![0-9.:/-])")  # wetext: 第两名


def spell_out(text: str, language: str) -> str:
    text = THOUSANDS.sub(lambda found: found[0].replace(",", ""), text)
    if language == "zh":
        text = ORDINAL.sub(lambda n: cldr.cardinal(int(n[1]), "zh").replace("\u3007", "零"), text)
    return CLAUSE.sub(partial(_spelled, language), text)


def _spelled(language: str, clause: regex.Match[str]) -> str:
    from wetext import Normalizer

    text = clause[0]
    if not any(map(str.isdecimal, text)):
        return text
    try:
        return str(Normalizer(lang=language, operator="tn").normalize(text)) or text
    except Exception as error:  # its grammars raise whatever their parser meets
        logger.warning("A clause stays in figures, since wetext fails on it: %r", type(error))
        return text
