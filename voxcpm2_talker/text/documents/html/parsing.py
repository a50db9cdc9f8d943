"""Parses HTML so that a mistake in its markup hides none of its words.

A browser takes all that follows an unclosed `<title>`, `<!--` or quote for part of it, and takes
"a<b" for the start of a tag. Such markup is mended before the parser sees it.
"""

import html
import re
from dataclasses import dataclass

import regex
from lxml import etree
from lxml.etree import _Element as Element

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.documents.document import Skipped, note_skipped
from voxcpm2_talker.text.pacing import pace

# The HTML parser takes CDATA for a comment. A section that never ends loses only its opening.
CDATA = regex.compile(r"<!\[CDATA\[(?:(?P<text>(?:[^<\]]++|<(?!!\[CDATA\[)|\](?!\]>))*+)\]\]>)?")
MAX_ATTRIBUTES = 10_000  # libxml2 compares each attribute of a tag with all before it
CROWDED_TAG = re.compile(
    rf"""<[A-Za-z][^\s<>]*+(?:\s++(?:"[^"<]*+"|'[^'<]*+'|[^\s<>])++){{{MAX_ATTRIBUTES + 1}}}"""
)

# The parser looks for no tag inside these, other than the one that closes them.
RAW_TEXT = ("title", "script", "style", "textarea", "xmp", "iframe", "noembed", "noframes")
UNCLOSED_VALUE = r"""(?<=\s(?:href|src|class|id)=)"[^"<>]*+>[^"<]*+<"""
ATTRIBUTES = rf"""(?:[^<>=]++|=(?!{UNCLOSED_VALUE})\s*+(?:"[^"]*+"|'[^']*+'|(?!["'])))*+"""
MARKUP = regex.compile(
    r"(?i)<(?:(?P<comment>!--)"
    rf"|(?P<raw>{'|'.join(RAW_TEXT)}|plaintext)(?=[\s/>]){ATTRIBUTES}(?<!/)>"
    rf"|(?:/?[a-z]{ATTRIBUTES}|(?:!doctype|\?xml)[^<>]*+)>(*SKIP)(*FAIL)"
    r"|[!?](?P<instruction>[^<>]*+)>"
    rf"|(?P<broken>/?[a-z]{ATTRIBUTES}|[!?/]))"
)
ENDS = {name: regex.compile(rf"(?i)<(?:/|(?P<again>)){name}(?=[\s/>])") for name in RAW_TEXT}
ENDS["script"] = regex.compile(r"(?i)</script(?=[\s/>])")  # a script may write another
ENDS["!--"] = regex.compile(r"--!?>")
ENDS["head"] = regex.compile(r"(?i)</head\s*>|<body\b")
# Not one in a string, which a script may write. The search is from the end.
LATER_SCRIPT = regex.compile(r"""(?ir)(?<!["'`])<script(?=[\s>])""")
ANY_TAG = regex.compile(r"</?[A-Za-z][^<>]*+>")
TAG_WITH_A_VALUE = regex.compile(r"""</?[\w:-]++\s++[\w:-]++=["'][^<>]*+>?""")
MAX_REREADS = 4  # of the whole source, after tags that turn out to have no end


@dataclass
class Tree:
    roots: list[Element]  # what follows </html> is a tree of its own
    skipped: list[Skipped]  # the words that no element holds


def parse(source: str) -> Tree:
    source = CDATA.sub(lambda section: html.escape(section["text"] or ""), source)
    if CROWDED_TAG.search(source):
        raise TooLongError(f"an HTML tag has more than the limit of {MAX_ATTRIBUTES} attributes")
    mender = _Mender(source)
    source = mender.mended()
    parser = etree.HTMLParser(
        encoding="utf-8", remove_comments=True, remove_pis=True, huge_tree=True
    )
    root = etree.fromstring(source.encode(), parser) if source.strip() else None
    fatal = parser.error_log.filter_from_fatals()
    if fatal:  # the parser has dropped all that follows
        raise RequestError(f"the HTML cannot be read past line {fatal[0].line}: {fatal[0].message}")
    return Tree([] if root is None else [root, *root.itersiblings()], mender.skipped)


class _Mender:
    def __init__(self, source: str) -> None:
        self.skipped: list[Skipped] = []
        self._source = source
        self._pieces: list[str] = []
        self._copied = 0  # how much of the source `_pieces` covers
        self._never_closed = {"plaintext"}
        self._rereads_left = MAX_REREADS * len(source)

    def mended(self) -> str:
        position = 0
        while markup := MARKUP.search(self._source, position):
            pace()
            if markup["broken"]:
                position = self._broken_tag(markup)
            elif markup["comment"]:
                position = self._comment(markup)
            elif markup["raw"]:
                position = self._raw_text(markup)
            else:
                note_skipped(self.skipped, "comment", markup["instruction"])
                position = markup.end()
        return "".join([*self._pieces, self._source[self._copied :]])

    def _replace(self, start: int, end: int, text: str) -> int:
        self._pieces += self._source[self._copied : start], text
        self._copied = end
        return end

    def _end_of(self, name: str, start: int) -> regex.Match[str] | None:
        end = None if name in self._never_closed else ENDS[name].search(self._source, start)
        if end is None:
            self._never_closed.add(name)
        return None if end is None or end.lastgroup == "again" else end

    def _comment(self, opening: regex.Match[str]) -> int:
        end = self._end_of("!--", opening.start() + len("<!"))  # "<!-->" is a whole comment
        if end is None:
            return self._replace(*opening.span(), " ")
        note_skipped(self.skipped, "comment", self._source[opening.end() : end.start()])
        return end.end()

    def _raw_text(self, opening: regex.Match[str]) -> int:
        """Ends an unclosed element with the head. In the body, its tag is dropped."""
        name = opening["raw"].lower()
        if end := self._end_of(name, opening.end()):
            if name == "script":
                self._note_unclosed_script(self._source[opening.end() : end.start()])
            return end.start()
        body = self._end_of("head", opening.end()) if name in RAW_TEXT else None
        if body is None:
            return self._replace(*opening.span(), " ")
        return self._replace(body.start(), body.start(), f"</{name}>")

    def _note_unclosed_script(self, content: str) -> None:
        """Lists what a script swallows if it ends only with a later one, as in a browser."""
        if later := LATER_SCRIPT.search(content):
            words = ANY_TAG.sub(" ", content[: later.start()])
            note_skipped(self.skipped, "unclosed script", html.unescape(words))

    def _broken_tag(self, markup: regex.Match[str]) -> int:
        """Skips a tag that lacks a quote or its end. Any other "<" is text."""
        self._rereads_left -= len(markup[0])
        if self._rereads_left < 0:
            raise TooLongError("the HTML has too many tags whose quotes are not closed")
        tag = TAG_WITH_A_VALUE.match(self._source, markup.start())
        if tag is None:
            return self._replace(markup.start(), markup.start() + 1, "&lt;")
        note_skipped(self.skipped, "broken tag", tag[0])
        return self._replace(*tag.span(), " ")
