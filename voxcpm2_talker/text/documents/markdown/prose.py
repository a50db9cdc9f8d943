"""A markdown-it plugin that keeps prose which CommonMark would take for markup.

"[Anna]: Hello." is a valid link definition, and the asterisks of "3*4*5" are valid emphasis.
Words that are markup, such as a link's title, are added to `env["skipped"]`.
"""

import regex
from markdown_it import MarkdownIt
from markdown_it.common.utils import normalizeReference
from markdown_it.rules_block import StateBlock, reference
from markdown_it.rules_block.table import escapedSplit, getLine, table
from markdown_it.rules_core import StateCore
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from voxcpm2_talker.text.documents.document import note_skipped

DEFINITION = regex.compile(r"\[(?P<label>(?:[^\[\]\\]|\\.){1,999}+)\]:\s*+(?P<target>\S++)")
ADDRESS = regex.compile(
    r"^(?:[<#]|\.{0,2}/|www\.|(?:mailto|tel|data):)|://|\w\.[a-z][a-z0-9]{1,4}(?:[/#?]\S|/?$)"
)
REFERENCE = regex.compile(r"\]\[(?P<label>[^\[\]]{1,999}+)\]|\[(?P<label>[^\[\]]{1,999}+)\]\[\]")

AFTER_OPERAND = r"(?<=[0-9)%]|\b[A-Za-z])"
BEFORE_OPERAND = r"(?=[-.\p{Sc}]?[0-9]|\(|[A-Za-z]\b)"
OPERATOR = regex.compile(
    rf"{AFTER_OPERAND}\*{BEFORE_OPERAND}|(?<=[0-9])\*(?=[A-Za-z])|(?<=[A-Za-z])\*(?=[0-9])"
    rf"|{AFTER_OPERAND}\*\*(?=-?[0-9]|[A-Za-z]\b)"
)


def prose_plugin(parser: MarkdownIt) -> None:
    parser.block.ruler.at("reference", _link_definition)
    parser.inline.ruler.before("emphasis", "operator", _operator)
    parser.block.ruler.at("table", _table, {"alt": ["paragraph", "reference"]})
    parser.options["store_labels"] = True  # tells a link whose definition is already listed
    parser.core.ruler.push("titles", _note_titles)


def _link_definition(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Takes a line for a definition only if it gives an address, or a link names its label."""
    line = DEFINITION.match(state.src, state.bMarks[start] + state.tShift[start])
    if line is None:
        return False
    is_link = ADDRESS.search(line["target"]) or normalizeReference(line["label"]) in _labels(state)
    if not (is_link and reference(state, start, end, silent)):
        return False
    if not silent:
        lines = state.src[line.start() : state.eMarks[state.line - 1]]
        note_skipped(state.env["skipped"], "link definition", lines)
    return True


def _table(state: StateBlock, start: int, end: int, silent: bool) -> bool:
    """Reads a table, and adds the cells beyond the header's width to their row's last cell."""
    first = len(state.tokens)
    if not table(state, start, end, silent):
        return False
    line = ""
    cells: list[Token] = []
    for token in state.tokens[first:]:
        if token.type == "tr_open" and token.map:
            line = getLine(state, token.map[0]).strip().removeprefix("|")
            cells = []
        elif token.type == "inline":
            cells.append(token)
        elif token.type == "tr_close":
            texts = [cells[-1].content, *escapedSplit(line)[len(cells) :]]
            cells[-1].content = " , ".join(filter(None, map(str.strip, texts)))
    return True


def _note_titles(state: StateCore) -> None:
    """Lists the titles of links and pictures, and any words after a code block's language."""
    for token in state.tokens:
        if token.type == "fence" and len(token.info.split()) > 1:
            note_skipped(state.env["skipped"], "code block's label", token.info)
        for child in token.children or []:
            if child.attrs.get("title") and not child.meta.get("label"):
                note_skipped(state.env["skipped"], "link title", str(child.attrs["title"]))


def _labels(state: StateBlock) -> set[str]:
    """Returns the labels of all `[text][label]` and `[label][]` links, found once for a source."""
    if "link_labels" not in state.env:
        links = REFERENCE.finditer(state.src, overlapped=True)
        state.env["link_labels"] = {normalizeReference(link["label"]) for link in links}
    labels: set[str] = state.env["link_labels"]
    return labels


def _operator(state: StateInline, silent: bool) -> bool:
    """Keeps an asterisk between two operands as text."""
    operator = OPERATOR.match(state.src, state.pos) if state.src[state.pos] == "*" else None
    if operator is None:
        return False
    if not silent:
        state.push("text", "", 0).content = operator[0]
    state.pos = operator.end()
    return True
