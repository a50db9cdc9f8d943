"""Reads Markdown as prose: a whole file, or a text that a language model is still writing."""

import html
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.utils import EnvType
from mdit_py_plugins.footnote import footnote_plugin

from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import (
    Block,
    Document,
    Skipped,
    mark_chapters,
    note_skipped,
)
from voxcpm2_talker.text.documents.front_matter import split_front_matter
from voxcpm2_talker.text.documents.headings import spell_numerals
from voxcpm2_talker.text.documents.html.contents import skip_contents
from voxcpm2_talker.text.documents.html.parsing import parse
from voxcpm2_talker.text.documents.html.reader import Page, read_tree
from voxcpm2_talker.text.documents.markdown_html import html_plugin
from voxcpm2_talker.text.documents.markdown_limits import limits_plugin
from voxcpm2_talker.text.documents.markdown_prose import OPERATOR, prose_plugin
from voxcpm2_talker.text.documents.markdown_thinking import ThinkingFilter, without_thinking
from voxcpm2_talker.text.ssml.escaping import MarkdownGuard, with_tags_escaped, with_tags_hidden

FENCE = regex.compile(r"(?m)^ {0,3}(?:`{3,}+[^`\n]*+$|~{3,}\w*+$)")
# What is left of a mark whose other half is missing or in another passage.
STRAY_MARKS = regex.compile(
    rf"(?=\*)(?:{OPERATOR.pattern})(*SKIP)(*FAIL)|^\[[ xX]\] |`++"
    r"|(?<![\w*])(?:\*{1,3}+|_{1,3}+|~~)(?=[^\s*])|(?<=[^\s*])(?:\*{1,3}+|_{1,3}+|~~)(?![\w*])"
)
STRAY_NOTE_MARK = regex.compile(r"\[\^[^\]\s]{1,30}\]:?")
STRAY_TARGET = regex.compile(r"\]\([^()\s]*+(?:\([^()\s]*+\))?+(?: \"[^\"]*+\")?\)")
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
    parser.add_render_rule("footnote_ref", _render_note_mark)
    parser.add_render_rule("footnote_reference_open", _render_note)
    parser.add_render_rule("footnote_reference_close", _render_note)
    return parser


def _render_note_mark(_: object, tokens: Sequence[Token], at: int, *__: object) -> str:
    return f'<span role="doc-noteref">{html.escape(tokens[at].meta["label"])}</span>'


def _render_note(_: object, tokens: Sequence[Token], at: int, __: object, env: EnvType) -> str:
    if not env["is_whole"]:  # a passage may end inside the note, so all of it is spoken
        return ""
    if tokens[at].nesting < 0:
        return "</aside>"
    return f'<aside role="doc-footnote">{html.escape(tokens[at].meta["label"])} '


def read_markdown_file(path: Path, encoding: str | None) -> Document:
    return markdown_document(read_text(path, encoding).strip())


def markdown_document(source: str) -> Document:
    """Returns a whole text's prose, with its chapters."""
    check_length(len(source))
    document = read_markdown(source)
    mark_chapters(document.blocks)
    spell_numerals(document.blocks)
    return document


def read_markdown(source: str, is_start: bool = True, is_whole: bool = True) -> Page:
    """Returns the source's prose. Front matter is looked for only if `is_start`."""
    skipped: list[Skipped] = []
    source = without_thinking(source.replace("\r\n", "\n").replace("\r", "\n"), skipped)
    front_matter, source = split_front_matter(source) if is_start else (None, source)
    if front_matter:
        note_skipped(skipped, "front matter", front_matter.text)
    protected = with_tags_hidden(MarkdownGuard().protect(source))
    env = {"skipped": skipped, "is_whole": is_whole}
    page = read_tree(parse(with_tags_escaped(_parser().render(protected, env))))
    if is_whole:
        skip_contents(page)
    page.skipped[:0] = skipped
    for block in page.blocks:
        for mark in STRAY_NOTE_MARK.findall(block.text):
            note_skipped(page.skipped, "note mark", mark)
        text = block.text if is_whole else STRAY_TARGET.sub("", block.text)
        block.text = STRAY_MARKS.sub("", STRAY_NOTE_MARK.sub("", text))
    if front_matter:
        page.title = front_matter.title or page.title
    return page


class MarkdownStream:
    """Turns Markdown into prose passage by passage. A passage may end anywhere."""

    def __init__(self) -> None:
        self._held = ""  # an unfinished mark, which the next passage may complete
        self._fence = ""  # the opening line of a code block that is still open
        self._is_start = True
        self._thinking = ThinkingFilter()

    def read(self, passage: str) -> str:
        windows = _windows(self._thinking.read(passage))
        return "".join(self._read(window, ends_block) for window, ends_block in windows)

    def _read(self, passage: str, ends_block: bool) -> str:
        source = self._held + passage
        tail = UNFINISHED.search(source, max(0, len(source) - 2010))
        self._held = tail[0] if tail else ""
        source = source.removesuffix(self._held)
        # A bracket that closes a link's text is held. One that closes a sound is not.
        if self._held == "]" and tags.CODE.search(source[-40:] + "]"):
            source += "]"
            self._held = ""
        blocks = read_markdown(self._reopened(source), self._is_start, is_whole=False).blocks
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
