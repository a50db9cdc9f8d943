"""Reads Markdown that a language model is still writing."""

from collections.abc import Iterator

import regex

from voxcpm2_talker.text import tags
from voxcpm2_talker.text.documents.document import Block
from voxcpm2_talker.text.documents.markdown.reader import read_markdown
from voxcpm2_talker.text.documents.markdown.thinking import ThinkingFilter

FENCE = regex.compile(r"(?m)^ {0,3}(?:`{3,}+[^`\n]*+$|~{3,}\w*+$)")
LONE_BRACKET = regex.compile(r"!?\[(?![^\[\]]{0,300}\])")
# What is left of a table that is not whole in one passage.
CELL_BORDER = regex.compile(r" ?\|(?: ?(?::?-{2,}+:? ?)?\|)*+ ?")
WINDOW = 50_000  # characters at a time, since the parser may need 500 bytes for each
GAPS = [regex.compile(f"(?r){gap}") for gap in (r"\r?\n\r?\n(?=\S)", r"\r?\n", " ")]
UNFINISHED = regex.compile(r"(?:\](?:\([^()\s]{0,2000})?|\[\^\w*|(?<!\S)[*_~`#]{1,6})\Z")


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

    def finish(self) -> None:
        self._thinking.check_is_closed()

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
