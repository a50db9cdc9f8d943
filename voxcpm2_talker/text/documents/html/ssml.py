"""Writes a page's SSML elements back as tags, which `SsmlReader` interprets later."""

import regex
from lxml.etree import _Element as Element

from voxcpm2_talker.text import tags

NAMES = ("break", "voice", "prosody", "say-as")
IN_A_VALUE = str.maketrans('"<>', "'  ")
SSML = regex.compile(rf"{tags.DIRECTION.pattern}|{tags.BROKEN_VOICE.pattern}")
BRACKET = regex.compile(r"</?|/?>")


def is_ssml(element: Element) -> bool:
    return element.tag in NAMES or (element.tag == "sub" and "alias" in element.attrib)


def opening_tag(element: Element) -> str:
    pairs = (f' {name}="{value.translate(IN_A_VALUE)}"' for name, value in element.items())
    return f"<{element.tag!s}{''.join(pairs)}{'/' * (element.tag == 'break')}>"


def closing_tag(element: Element) -> str:
    return "" if element.tag == "break" else f"</{element.tag!s}>"


def quoted_in(element: Element) -> str | None:
    """Returns the words of inline code that quotes SSML, without the brackets that make it tags."""
    parent = element.getparent()
    if element.tag != "code" or len(element) or (parent is not None and parent.tag == "pre"):
        return None
    code = element.text or ""
    return BRACKET.sub(" ", code).strip() if SSML.search(code) else None
