"""A markdown-it plugin that tells HTML in Markdown from words that only look like it.

CommonMark passes every tag through. An HTML parser then takes all that follows a bare `<title>`
or `<!--` for its content. Here such a tag is escaped, so it is spoken and so is the rest.
"""

import html
from collections import defaultdict
from collections.abc import Iterator

import regex
from lxml.html.defs import empty_tags
from lxml.html.defs import tags as html_tags
from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock, html_block
from markdown_it.rules_core import StateCore
from markdown_it.token import Token

from voxcpm2_talker.text.documents.html.formulas import MATHML
from voxcpm2_talker.text.documents.html.parsing import CDATA
from voxcpm2_talker.text.documents.html.roles import TEXTLESS
from voxcpm2_talker.text.tags import COMMENT

ATTRIBUTE = r"""\s++[\w:.@-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?+"""
TAG = rf"<(?P<closes>/)?(?P<name>[A-Za-z][\w-]*+)(?P<attributes>(?:{ATTRIBUTE})*+)\s*+/?>"
DECLARATION = r"<\?[^<>]*\?>|<!(?i:doctype)[^<>]*+>"
MARKUP = regex.compile(
    rf"{TAG}|(?P<comment>{COMMENT.pattern})|{DECLARATION}|(?P<cdata>{CDATA.pattern})"
)
MARKUP_OR_BRACKET = regex.compile(rf"{MARKUP.pattern}|(?P<stray><)")
HIDING_ATTRIBUTE = regex.compile(r"(?i)\s(?:hidden\b|(?:role|epub:type)\s*=)")
ENDS_LINE = regex.compile(r"[ \t]*+(?:[\n<]|\Z)")
WORD_BOUNDARY = regex.compile(r"[\s\p{Term})]")

KNOWN_TAGS = {*html_tags, "break", "voice", "main", *MATHML, "mi", "mn", "mo", "mtext"}
# Left open, each of these takes the text after it for content that is not prose.
SWALLOWING_TAGS = {*TEXTLESS, "textarea", "head", "svg", "rt"}
# Inside a sentence, the other swallowing tags hold words, and are spoken even if they are closed.
INLINE_SWALLOWING_TAGS = {"script", "style", "svg", "iframe", "rt", "rp"}
SEPARATING_TAGS = {"br", "hr", "wbr", "li"}  # these often stand between spaces, and never close


def html_plugin(parser: MarkdownIt) -> None:
    interrupts = ["paragraph", "reference", "blockquote"]
    parser.block.ruler.at("html_block", _complete_html_block, {"alt": interrupts})
    parser.core.ruler.push("escape_words", _escape_words)


def _complete_html_block(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Starts an HTML block only at complete markup. Any other line is left to be a paragraph."""
    markup = MARKUP.match(state.src, state.bMarks[start] + state.tShift[start])
    if markup is None or (markup["cdata"] and not markup[0].endswith("]]>")):
        return False
    name = _name(markup)
    needs_closing = name in (*SWALLOWING_TAGS, "pre") and not markup["closes"]
    if needs_closing and not _is_closed_as_block(name, state.src, markup.end()):
        return False
    return html_block(state, start, end, silent)


def _is_closed_as_block(name: str, source: str, start: int) -> bool:
    """Whether the next tag of this name closes the element, with no prose after it on its line."""
    tag = regex.compile(rf"(?i)<(?:(?P<closes>/){name}\s*+>|{name}\b)").search(source, start)
    return bool(tag and tag["closes"] and ENDS_LINE.match(source, tag.end()))


def _escape_words(state: StateCore) -> None:
    """Escapes the markup that is to be spoken.

    An element may span several HTML blocks, but one in a sentence must end in its paragraph.
    """
    _escape_in_blocks([token for token in state.tokens if token.type == "html_block"])
    for token in state.tokens:
        _escape_in_sentence(token.children or [])


def _escape_in_blocks(blocks: list[Token]) -> None:
    found = [markup for block in blocks for markup in MARKUP_OR_BRACKET.finditer(block.content)]
    paired = _paired(found)
    written = (_in_block(markup, index in paired) for index, markup in enumerate(found))
    for block in blocks:
        block.content = MARKUP_OR_BRACKET.sub(lambda _: next(written), block.content)


def _in_block(markup: regex.Match[str], is_paired: bool) -> str:
    if markup["stray"] or (markup["name"] and _name(markup) not in KNOWN_TAGS):
        return html.escape(markup[0])
    if markup["name"] and _swallows(markup) and not is_paired:
        return _as_text(markup)
    return markup[0]


def _escape_in_sentence(tokens: list[Token]) -> None:
    found = list(_inline_markup(tokens))
    paired = _paired([markup for _, markup, _ in found])
    spoken = set()  # the closing tags of opening tags that are spoken
    picture_end = 0  # inside SVG, every tag is markup
    for index, (token, markup, stands_alone) in enumerate(found):
        if markup["comment"] or index < picture_end:
            continue
        if index in spoken or _is_word(markup, index in paired, stands_alone):
            token.content = _as_text(markup)
            spoken.add(paired.get(index))
        elif _name(markup) == "svg":
            picture_end = paired.get(index, 0)


def _inline_markup(tokens: list[Token]) -> Iterator[tuple[Token, regex.Match[str], bool]]:
    """Yields each tag or comment, and whether it stands in its sentence as a word would."""
    for index, token in enumerate(tokens):
        if token.type != "html_inline":
            continue
        markup = MARKUP.fullmatch(token.content)
        if markup is None:
            token.content = html.escape(token.content)
            continue
        before = _text_of(tokens[index - 1])[-1:] if index else " "
        after = _text_of(tokens[index + 1])[:1] if index + 1 < len(tokens) else ""
        is_apart = WORD_BOUNDARY.match(after) and not before.isalnum()
        yield token, markup, bool(is_apart) and "=" not in (markup["attributes"] or "")


def _text_of(token: Token) -> str:
    return "\n" if token.type == "softbreak" else token.content


def _is_word(markup: regex.Match[str], is_paired: bool, stands_alone: bool) -> bool:
    """Whether markup in a sentence is to be spoken, as in "the <title> tag" or "<your name>"."""
    name = _name(markup)
    if name not in KNOWN_TAGS:
        return not markup["cdata"]
    if is_paired and markup["closes"]:
        return False
    if name in SWALLOWING_TAGS:
        return stands_alone or not is_paired or name not in INLINE_SWALLOWING_TAGS
    # Streamed text may close a tag such as <b> in a later passage, so being open is not enough.
    is_named = stands_alone and not markup["closes"] and name not in SEPARATING_TAGS
    return not is_paired and (is_named or _swallows(markup))


def _paired(found: list[regex.Match[str]]) -> dict[int, int]:
    """Maps the index of each opening tag to that of its closing tag, and the other way round."""
    pairs: dict[int, int] = {}
    open_tags = defaultdict[str, list[int]](list)
    for index, markup in enumerate(found):
        stack = open_tags[_name(markup)]
        if not markup["closes"] and not markup[0].endswith("/>"):
            stack.append(index)
        elif markup["closes"] and stack:
            opening = stack.pop()
            pairs |= {opening: index, index: opening}
    return pairs


def _swallows(tag: regex.Match[str]) -> bool:
    hides = _name(tag) not in empty_tags and HIDING_ATTRIBUTE.search(tag["attributes"])
    return _name(tag) in SWALLOWING_TAGS or bool(hides)


def _as_text(markup: regex.Match[str]) -> str:
    """Returns the markup as text. An empty element, such as `<iframe src="a"/>`, has no words."""
    is_empty = _name(markup) in SWALLOWING_TAGS and markup[0].endswith("/>")
    return "" if is_empty else html.escape(markup[0])


def _name(markup: regex.Match[str]) -> str:
    return (markup["name"] or "").lower()
