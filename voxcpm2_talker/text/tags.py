"""Finds the markup in a text: tags for pauses and voices, phonemes and sounds."""

from dataclasses import dataclass

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text.pacing import pace

MAX_PAUSE_SECONDS = 10  # for all pauses in a row
STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.75, "x-strong": 1.2}

QUOTES = "\"'\u201c\u201d\u2018\u2019"  # an editor may have curled them
ATTRIBUTE = rf"(?P<name>\w{{1,20}})\s?=\s?[{QUOTES}]?(?P<value>[^<>={QUOTES}/]{{0,40}})[{QUOTES}]?"
ATTRIBUTES = rf"(?:\s{{1,8}}{ATTRIBUTE}){{0,3}}\s{{0,8}}/?>"
MAX_TAG_CHARACTERS = 250
BREAK = regex.compile(rf"(?i)<(?P<closes>/)?break{ATTRIBUTES}")
# Pipecat and LiveKit write these for Cartesia's models.
CARTESIA = regex.compile(rf"(?i)</?(?:spell|emotion|speed|volume){ATTRIBUTES}")
VOICE = regex.compile(
    rf"(?i)<voice\s+name\s*=\s*(?:[{QUOTES}](?P<name>[^<>]{{1,100}}?)[{QUOTES}]|(?P<name>[^\s<>]+))"
    r"\s*>|</voice\s*>"
)
BROKEN_VOICE = regex.compile(r"(?i)<voice(?:\s+\w+\s*=|\s*/?>)")
DIRECTION = regex.compile(f"{BREAK.pattern}|{VOICE.pattern}")
TIME = regex.compile(r"(?i)([0-9]+\.?[0-9]*|\.[0-9]+) ?(ms|s)")

# Phonemes such as {HH AH0 L OW1}, and sounds such as [laughing].
CODE = regex.compile(r"\{[A-Za-z0-9 :]{1,60}\}|\[[A-Za-z -]{1,30}\]")


@dataclass(frozen=True)
class Pause:
    seconds: float


def split_at_breaks(text: str) -> list[str | Pause]:
    """Returns the text between the `<break>` tags, with a `Pause` for each tag."""
    parts: list[str | Pause] = []
    start = 0
    for tag in BREAK.finditer(text):
        pace()
        parts.append(text[start : tag.start()])
        if not tag["closes"]:
            parts.append(Pause(_seconds(tag)))
        start = tag.end()
    return [*parts, text[start:]]


def _seconds(tag: regex.Match[str]) -> float:
    pairs = zip(tag.captures("name"), tag.captures("value"), strict=True)
    given = {name.lower(): value.strip().lower() for name, value in pairs}
    if time := TIME.fullmatch(given.get("time", "")):
        return float(time[1]) / (1000 if time[2] == "ms" else 1)
    strength = given.get("strength", "medium")
    if given.keys() <= {"strength"} and strength in STRENGTHS:
        return STRENGTHS[strength]
    raise RequestError(f'{tag[0]!r} needs a time with its unit, as in <break time="500ms"/>')


def without(tags: regex.Pattern[str], text: str) -> str:
    """Returns the text without these tags. A tag between two letters leaves a space."""

    def gap(tag: regex.Match[str]) -> str:
        pace()
        before = text[tag.start() - 1 : tag.start()]
        after = text[tag.end() : tag.end() + 1]
        return " " if before.isalnum() and (after.isalnum() or after == "<") else ""

    return tags.sub(gap, text)
