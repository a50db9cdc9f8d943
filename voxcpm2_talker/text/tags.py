"""Finds the markup in a text: SSML's tags and Cartesia's, phonemes and sounds."""

from dataclasses import dataclass

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text.pacing import pace

MAX_PAUSE_SECONDS = 10  # for all pauses in a row
STRENGTHS = {"none": 0, "x-weak": 0.1, "weak": 0.25, "medium": 0.5, "strong": 0.75, "x-strong": 1.2}

QUOTES = "\"'\u201c\u201d\u2018\u2019"  # an editor may have curled them
ATTRIBUTE = rf"(?P<name>\w{{1,20}})\s?=\s?[{QUOTES}]?(?P<value>[^<>={QUOTES}/]{{0,40}})[{QUOTES}]?"
ATTRIBUTES = rf"(?:\s{{1,8}}{ATTRIBUTE}){{0,3}}\s{{0,8}}/?>"
MAX_TAG_CHARACTERS = 2000  # that a stream holds back
BREAK = regex.compile(rf"(?i)<(?P<closes>/)?break{ATTRIBUTES}")

# Tags that mean nothing but SSML. `PREFIX` makes any tag one of them.
PREFIX = "ssml:"
OWN_NAMES = "speak|voice|break|prosody|say-as|emphasis|phoneme"
VENDORS = r"(?:amazon|alexa|mstts|google|ssml):[\w-]{1,40}"
# Tags that HTML has too, or that prose uses as placeholders. The last count only inside <speak>.
SHARED_NAMES = "p|s|sub|w|lang|mark|audio|desc"
INNER_NAMES = ("token", "lexicon", "lookup", "meta", "metadata", "bookmark", "par", "seq", "media")
CARTESIA_NAMES = ("spell", "emotion", "speed", "volume")  # Pipecat and LiveKit write these

VALUE = (
    r"""(?>"[^"<]{0,1000}+"|'[^'<]{0,1000}+'"""
    rf"|[{QUOTES}][^<>]{{0,200}}?[{QUOTES}](?=\s|/?>)|[^\s<>]{{1,200}}?(?=\s|/?>))"
)
SPACE = r"\s{0,200}+"
XML_ATTRIBUTES = (
    rf"(?:{SPACE}(?<=[\s{QUOTES}])(?P<name>[\w:.-]{{1,40}}+){SPACE}={SPACE}(?P<value>{VALUE}))"
    rf"{{0,16}}+{SPACE}/?>"
)
NAMES = "|".join([OWN_NAMES, VENDORS, SHARED_NAMES, *INNER_NAMES, *CARTESIA_NAMES])
TAG = regex.compile(
    rf"(?i)<(?P<closes>/)?(?:(?P<tag>{NAMES}){XML_ATTRIBUTES}|(?P<tag>break){ATTRIBUTES})"
)
COMMENT = regex.compile(r"<!--(?:[^<-]++|<(?!!--)|-(?!->))*+-->")
CDATA = regex.compile(r"<!\[CDATA\[(?P<cdata>(?:[^<\]]++|<(?!!\[)|\](?!\]>))*+)\]\]>")
DECLARATION = regex.compile(r"(?i)<(?:\?xml|!doctype\s{1,8}speak)\b[^<>]{0,500}+>")
MARKUP = regex.compile("|".join(each.pattern for each in (TAG, COMMENT, CDATA, DECLARATION)))
# The tags that a document's reader must pass on as text. It treats the others as HTML.
DIRECTION = regex.compile(
    rf"(?i)<(?:/?(?:{OWN_NAMES}|{VENDORS})|sub(?=\s[^<>]{{0,200}}alias)|lang(?=\s)|/lang"
    rf"|mark(?=\s{{1,8}}name)|/sub(?<=alias[^<]{{1,1000}}</sub)){XML_ATTRIBUTES}|{BREAK.pattern}"
)
BROKEN_VOICE = regex.compile(r"(?i)<voice(?:\s++\w++\s*+=|\s*+/?>)")
ENTITY = regex.compile(r"&(?:amp|lt|gt|quot|apos|nbsp|#[0-9]{1,7}|#x[0-9a-fA-F]{1,6});")
# An element whose content is read as a whole.
SAY_AS = regex.compile(rf"(?i)<say-as{XML_ATTRIBUTES}(?<!/>)[^<]{{0,200}}+</say-as{SPACE}>")
SUB = regex.compile(
    rf"(?i)<sub(?=\s[^<>]{{0,200}}alias){XML_ATTRIBUTES}(?<!/>)"
    r"(?P<content>(?:[^<]++|<(?!/?sub\b))*+)</sub"
)
# Inside <speak>, whatever has the form of a tag is one.
ANY_TAG = regex.compile(rf"(?i)(?<!<)</?(?!break\b)[a-z][\w:.-]{{0,40}}+{XML_ATTRIBUTES}")
IPA = regex.compile(r"<<(?P<phones>[^\s<>]{1,300}+)>>")  # Cartesia's phonemes
UNCUT = (SAY_AS, TAG, COMMENT, CDATA, DECLARATION, ENTITY, IPA)  # a stream is cut inside none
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
    given = {name: value.lower() for name, value in attributes_of(tag).items()}
    if time := TIME.fullmatch(given.get("time", "")):
        return float(time[1]) / (1000 if time[2] == "ms" else 1)
    strength = given.get("strength", "medium")
    if given.keys() <= {"strength"} and strength in STRENGTHS:
        return STRENGTHS[strength]
    raise bad_break(tag[0])


def bad_break(tag: str) -> RequestError:
    return RequestError(f'{tag!r:.200} needs a time with its unit, as in <break time="500ms"/>')


def name_of(tag: regex.Match[str]) -> str:
    """Returns the name of a `TAG` in lower case, or "" for other `MARKUP`."""
    return (tag["tag"] or "").lower().removeprefix(PREFIX)


def is_opening(tag: regex.Match[str]) -> bool:
    return not (tag["closes"] or tag[0].endswith("/>"))


def attributes_of(tag: regex.Match[str]) -> dict[str, str]:
    pairs = zip(tag.captures("name"), tag.captures("value"), strict=True)
    return {name.lower(): value.strip(QUOTES).strip() for name, value in pairs}


def whole_length(text: str) -> int:
    """Returns the length of the text without any half tag, comment or entity at its end."""
    near_end = max(0, len(text) - MAX_TAG_CHARACTERS)
    if text.find("<", near_end) == text.find("&", near_end) == -1:
        return len(text)
    # One pattern for all would pass over a half comment, for a whole tag inside it.
    found = (match for kind in UNCUT for match in kind.finditer(text, near_end, partial=True))
    return min((match.start() for match in found if match.partial), default=len(text))


def without(tags: regex.Pattern[str], text: str) -> str:
    """Returns the text without these tags. A tag between two letters leaves a space."""

    def gap(tag: regex.Match[str]) -> str:
        pace()
        before = text[tag.start() - 1 : tag.start()]
        after = text[tag.end() : tag.end() + 1]
        return " " if before.isalnum() and (after.isalnum() or after == "<") else ""

    return tags.sub(gap, text)
