"""A markdown-it plugin that paces the parser, and keeps its work in proportion to the text.

The parser pads each row of a table to the width of its header, and looks ahead from each block
quote to the next blank line. Either can take time that grows with the square of the length.
"""

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_inline import StateInline

from voxcpm2_talker.errors import RequestError, TooLongError
from voxcpm2_talker.text.pacing import pace

MAX_NESTING = 100  # the parser drops whatever lies deeper
LEVELS_PER_LIST = 2
TOKENS_PER_CELL = 3  # nothing but padding makes more tokens than this from one character
LINE_VISITS_PER_CHARACTER = 4
EXTRA_CHARACTERS = 1000  # counted beside the text's own, so that a short text meets no limit


def limits_plugin(parser: MarkdownIt) -> None:
    parser.options["maxNesting"] = MAX_NESTING
    # As a rule that may end any block, it is also called for each line inside one.
    blocks = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.before("table", "limits", _check_line, {"alt": blocks})
    parser.inline.ruler.before("text", "pace", _pace_inline)


def _check_line(state: StateBlock, line: int, end: int, silent: bool) -> bool:
    """Raises if the parser is past a limit. Matches nothing."""
    pace()
    characters = len(state.src) + EXTRA_CHARACTERS
    if state.parentType == "table" and len(state.tokens) > TOKENS_PER_CELL * characters:
        raise TooLongError(
            "a Markdown table has too many rows that are shorter than its header: "
            "once they are padded, the limit is one cell for each character of the text"
        )
    visits, previous = state.env.get("line_visits", (0, 0))
    state.env["line_visits"] = visits + max(1, line - previous), line
    if visits > LINE_VISITS_PER_CHARACTER * characters:
        raise TooLongError(
            "the Markdown has too many quotes or link definitions with no blank line between them"
        )
    if state.level + LEVELS_PER_LIST >= MAX_NESTING:
        raise RequestError(
            f"the Markdown is nested too deeply: the limit is {MAX_NESTING - LEVELS_PER_LIST - 1} "
            "levels, and a list takes two"
        )
    return False


def _pace_inline(state: StateInline, silent: bool) -> bool:
    pace()
    return False
