"""Reads Markdown as prose: a whole file, or a text that a language model is still writing."""

import html
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import regex
from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin

from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import Block, Document, Skipped, mark_chapters
from voxcpm2_talker.text.documents.front_matter import split_front_matter
from voxcpm2_talker.text.documents.html import read_html
from voxcpm2_talker.text.documents.markdown_html import html_plugin
from voxcpm2_talker.text.documents.markdown_limits import limits_plugin
from voxcpm2_talker.text.documents.markdown_prose import OPERATOR, prose_plugin

FENCE = regex.compile(r"(?m)^ {0,3}(?:`{3,}+[^`\n]*+$|~{3,}\w*+$)")
# What is left of a mark whose other half is in another passage, or of a footnote without its note.
STRAY_MARKS = regex.compile(
    rf"(?=\*)(?:{OPERATOR.pattern})(*SKIP)(*FAIL)|"
    r"\]\([^()\s]*+(?:\([^()\s]*+\))?+(?: \"[^\"]*+\")?\)|\[\^[^\]\s]{1,30}\]:?|^\[[ xX]\] |`++"
    r"|(?<![\w*])(?:\*{1,3}+|_{1,3}+|~~)(?=[^\s*])|(?<=[^\s*])(?:\*{1,3}+|_{1,3}+|~~)(?![\w*])"
)
LONE_BRACKET = regex.compile(r"!?\[(?![^\[\]]{0,300}\])")
# What is left of a table that is not whole in one passage.
CELL_BORDER = regex.compile(r" ?\|(?: ?(?::?-{2,}+:? ?)?\|)*+ ?")
WINDOW = 50_000  # characters at a time, since the parser may need 500 bytes for each
GAPS = [regex.compile(f"(?r){gap}") for gap in (r"\r?\n\r?\n(?=\S)", r"\r?\n", " ")]
UNFINISHED = regex.compile(r"(?:\](?:\([^()\s]{0,2000})?|\[\^\w*|(?<!\S)[*_~`#]{1,6})\Z")


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.use(footnote_plugin, inline=False, move_to_end=False)  # inline would drop a note
    parser.use(html_plugin).use(prose_plugin).use(limits_plugin)
    for kind in ("footnote_ref", "footnote_reference_open", "footnote_reference_close"):
        parser.add_render_rule(kind, lambda *_: "")
    return parser


def read_markdown_file(path: Path, encoding: str | None) -> Document:
    return markdown_document(read_text(path, encoding).strip())


def markdown_document(source: str) -> Document:
    """Returns a whole text's prose, with its chapters."""
    check_length(len(source))
    document = read_markdown(source)
    mark_chapters(document.blocks)
    return document


def read_markdown(source: str, is_start: bool = True) -> Document:
    """Returns the source's prose. Front matter is looked for only if `is_start`."""
    source = source.replace("\r\n", "\n").replace("\r", "\n")
    front_matter, source = split_front_matter(source) if is_start else (None, source)
    # However their quotes are typed, `<break>` and `<voice>` tags must stay as they are.
    protected = tags.DIRECTION.sub(lambda tag: html.escape(tag[0], quote=False), source)
    document = read_html(_parser().render(protected))
    for block in document.blocks:
        block.text = STRAY_MARKS.sub("", block.text)
    if front_matter:
        document.title = front_matter.title or document.title
        document.skipped.insert(0, Skipped("front matter"))
    return document


class MarkdownStream:
    """Turns Markdown into prose passage by passage. A passage may end anywhere."""

    def __init__(self) -> None:
        self._held = ""  # an unfinished mark, which the next passage may complete
        self._fence = ""  # the opening line of a code block that is still open
        self._is_start = True

    def read(self, passage: str) -> str:
        return "".join(self._read(window, ends_block) for window, ends_block in _windows(passage))

    def _read(self, passage: str, ends_block: bool) -> str:
        source = self._held + passage
        tail = UNFINISHED.search(source, max(0, len(source) - 2010))
        self._held = tail[0] if tail else ""
        source = source.removesuffix(self._held)
        # A bracket that closes a link's text is held. One that closes a sound is not.
        if self._held == "]" and tags.CODE.search(source[-40:] + "]"):
            source += "]"
            self._held = ""
        blocks = read_markdown(self._reopened(source), self._is_start).blocks
        self._is_start &= not source.strip()
        spoken = [block for block in blocks if block.text]
        if not spoken:
            return ""
        last = spoken[-1].as_sentence() if ends_block else spoken[-1].text
        texts = [*map(Block.as_sentence, spoken[:-1]), last]
        prose = LONE_BRACKET.sub("", "\n\n".join(map(_without_borders, texts)))
        return " " * source[:1].isspace() + prose + "\n\n" * ends_block

    def _reopened(self, source: str) -> str:
        """Returns the source, behind the fence of any code block that is still open."""
        source = self._fence + source
        fences = FENCE.findall(source)
        self._fence = fences[-1].strip()[0] * 3 + "\n" if len(fences) % 2 else ""
        return source


def _windows(text: str) -> Iterator[tuple[str, bool]]:
    """Yields the text in windows, each with whether a blank line ends it."""
    start = 0
    while len(text) - start > WINDOW:
        found = (gap.search(text, start + WINDOW // 2, start + WINDOW) for gap in GAPS)
        gap = next(filter(None, found), None)
        end = gap.start() if gap else start + WINDOW
        yield text[start:end], gap is not None and gap.re is GAPS[0]
        start = end
    yield text[start:], False


def _without_borders(text: str) -> str:
    return ", ".join(filter(None, CELL_BORDER.split(text)))
