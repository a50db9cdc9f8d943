"""Finds the figures in a text, and replaces those that a rule can spell.

A token is a number with all that is attached to it, such as "v1.2.3" or "555 0134". A rule must
match a whole token, so that a part of a version, an address or a formula is never spelled.
"""

from collections.abc import Callable
from typing import NamedTuple

import regex

CONTEXT_CHARACTERS = 50
# Phonemes, sounds and tags: the tone in {ni3} is no number.
MARKUP = regex.compile(r"\{[^{}]{0,250}+\}|\[[^\[\]]{0,250}+\]|</?[A-Za-z][^<>]{0,250}+>")
# Numbers that only a space or an operator parts are one token.
JOINT = (
    r"(?<=[\p{N}%]) ?[\-\u2013\u2014x\u00d7*/+=:<>÷~^h] ?(?=\p{Sc}?\p{N})"
    r"|(?<=\p{N}|\(\d{2,4}\)) (?=\p{N}|\(\d{2,4}\))"
)
WORD = regex.compile(rf"(?<![^\s\u2014])[^\s\u2014\p{{N}}]*+\p{{N}}(?:{JOINT}|[^\s\u2014])*+")
OPENERS = "(\"'“„«»¿¡"
CLOSERS = ")\"'”“»«.,;:!?…।"
WORD_END = rf"(?=[{CLOSERS}]{{0,6}}(?![^\s\u2014]))"

# Each character has one replacement, so that a place in the copy is the same place in the text.
PLAIN = str.maketrans(
    "\u00a0\u202f\u2009\u2212\u2011\u2018\u2019\uffe5\uff04\uff05\uff0e\uff1a\uff0f\uff0d\uff0b"
    "\uff5e\u301c",
    "   --''¥$%.:/-+~~",
)
WIDE_ZERO = 0xFF10
OWN_ZEROS = {"hi": 0x0966, "th": 0x0E50}


class Context(NamedTuple):
    before: str
    after: str
    locale: str


Match = regex.Match[str]
# Returns the words for a match, or None if it has more than one reading.
Spell = Callable[[Match, Context], str | None]
Rule = tuple[regex.Pattern[str], Spell]


class Grammar(NamedTuple):
    rules: list[Rule]  # for running text: the first that matches a token decides
    kinds: dict[str, list[Rule]]  # for a number whose kind is named
    token: regex.Pattern[str] = WORD


def rule(pattern: str, spell: Spell, end: str = WORD_END) -> Rule:
    return regex.compile(f"(?:{pattern}){end}"), spell


def leave(found: Match, context: Context) -> None:
    """Keeps a match in figures, so that no later rule spells a part of it."""


def plain_copy(text: str, locale: str) -> str:
    """Returns a text of the same length, with plain digits and signs, and its markup masked."""
    zeros = (WIDE_ZERO, OWN_ZEROS.get(locale, WIDE_ZERO))
    digits = {zero + digit: ord("0") + digit for zero in zeros for digit in range(10)}
    return MARKUP.sub(lambda found: "\ufffc" * len(found[0]), text.translate(PLAIN | digits))


def scan(text: str, grammar: Grammar, locale: str) -> str:
    """Returns the text with words in place of each token that has one reading."""
    plain = plain_copy(text, locale)
    pieces = []
    copied = position = 0
    while token := grammar.token.search(plain, position):
        position = token.end()
        if matched := _first_match(token, grammar.rules):
            found, spell = matched
            start, end = found.span()
            before = plain[max(0, start - CONTEXT_CHARACTERS) : start]
            words = spell(found, Context(before, plain[end : end + CONTEXT_CHARACTERS], locale))
            position = max(position, end)
            if words:
                pieces += [text[copied:start], words]
                copied = end
    return "".join([*pieces, text[copied:]])


def _first_match(token: Match, rules: list[Rule]) -> tuple[Match, Spell] | None:
    """Returns the first rule that covers the token. It may also take words that follow."""
    inner_start = token.end() - len(token[0].lstrip(OPENERS))
    inner_end = token.start() + len(token[0].rstrip(CLOSERS))
    # The last opener may belong to the number, as in "(415) 555-0134" and "'90s".
    starts = range(max(token.start(), inner_start - 1), inner_start + 1)
    for start in starts:
        for pattern, spell in rules:
            found = pattern.match(token.string, start)
            if found and found.end() >= inner_end:
                return found, spell
    return None
