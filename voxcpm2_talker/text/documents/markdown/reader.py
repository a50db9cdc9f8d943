"""Reads Markdown as prose, by rendering it as HTML and reading that."""

import html
from collections.abc import Sequence
from functools import cache
from pathlib import Path

import regex
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markdown_it.utils import EnvType
from mdit_py_plugins.footnote import footnote_plugin

from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import (
    Document,
    Skipped,
    mark_chapters,
    note_skipped,
)
from voxcpm2_talker.text.documents.headings import spell_numerals
from voxcpm2_talker.text.documents.html.contents import skip_contents
from voxcpm2_talker.text.documents.html.parsing import parse
from voxcpm2_talker.text.documents.html.reader import Page, read_tree
from voxcpm2_talker.text.documents.markdown.front_matter import split_front_matter
from voxcpm2_talker.text.documents.markdown.html_tags import html_plugin
from voxcpm2_talker.text.documents.markdown.limits import limits_plugin
from voxcpm2_talker.text.documents.markdown.prose import OPERATOR, prose_plugin
from voxcpm2_talker.text.documents.markdown.thinking import without_thinking
from voxcpm2_talker.text.ssml.escaping import MarkdownGuard, with_tags_escaped, with_tags_hidden

# What is left of a mark whose other half is missing or in another passage.
STRAY_MARKS = regex.compile(
    rf"(?=\*)(?:{OPERATOR.pattern})(*SKIP)(*FAIL)|^\[[ xX]\] |`++"
    r"|(?<![\w*])(?:\*{1,3}+|_{1,3}+|~~)(?=[^\s*])|(?<=[^\s*])(?:\*{1,3}+|_{1,3}+|~~)(?![\w*])"
)
STRAY_NOTE_MARK = regex.compile(r"\[\^[^\]\s]{1,30}\]:?")
STRAY_TARGET = regex.compile(r"\]\([^()\s]*+(?:\([^()\s]*+\))?+(?: \"[^\"]*+\")?\)")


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
