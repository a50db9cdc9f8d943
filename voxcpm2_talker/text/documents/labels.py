"""Finds the "NAME:" with which a script or a subtitle says who speaks."""

import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import regex

from voxcpm2_talker.text import tags

# What may stand before a label: tags, and a style.
LEAD = regex.compile(rf"(?:(?:{tags.TAG.pattern})\s*+)*+(?:\([^()\n]{{1,200}}+\)(?=\w))?")
LABEL = regex.compile(
    r"\[?(?P<name>[^\s:\uff1a()\[\]][^:\uff1a()\[\]\n]{0,59}+)\]?"
    r"(?: ?\([^()\n]{0,60}+\))? ?(?:\uff1a|:(?!//|(?<=[0-9]:)[0-9]))"
)
TITLE = r"(?=\p{Lu})(?i:mrs?|ms|dr|prof|st|sra?|sgt|lt|capt|col|gen|rev|mme|mlle|\p{L})\. ?"
# Up to three words with capitals, as in "Dr. Jones" or "MAN 2", or one in a script without case.
NAME = regex.compile(
    rf"(?:{TITLE})*\p{{Lu}}[\w'\u2019-]*+(?: [\p{{Lu}}#0-9][\w'\u2019-]*+){{0,2}}\.?"
    r"|[\p{Lo}\p{Lm}\p{M}]{1,8}"
)


@dataclass(frozen=True)
class Label:
    name: str
    written: str  # with any direction, as in "ANNA (whispering)"
    rest: str  # the text without the label

    @property
    def stands_out(self) -> bool:
        """Whether it is in capitals, and what follows is not."""
        return self.name.isupper() and len(self.name) > 1 and not self.rest.isupper()


def name_key(name: str) -> str:
    """Returns the form in which names are compared, which ignores case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().replace("\u2019", "'").split())


def label_of(text: str, known: Collection[str] = ()) -> Label | None:
    """Returns the label that opens a text, if it looks like a name or its key is `known`."""
    lead = LEAD.match(text)
    start = lead.end() if lead else 0
    match = LABEL.match(text, start)
    if match is None:
        return None
    name = match["name"].strip()
    if not (NAME.fullmatch(name) or name_key(name) in known):
        return None
    return Label(name, match[0][:-1].strip(), text[:start] + text[match.end() :].lstrip())


def are_mostly_labelled(texts: Sequence[str]) -> bool:
    """Whether so many open with a label that each names a speaker, unlike a lone "Note:"."""
    count = sum(label_of(text) is not None for text in texts)
    return count > 1 and 2 * count > len(texts)
