"""Removes the marks with which Project Gutenberg and Aozora Bunko transcribe a printed book."""

from itertools import groupby

import regex

from voxcpm2_talker.text.documents import gutenberg
from voxcpm2_talker.text.documents.document import Document, Skipped, note_skipped
from voxcpm2_talker.text.documents.headings import CONTENTS, CONTENTS_HEADING, ENTRY_CHARACTERS

NEWLINE = r"(?>\r\n|[\r\n])"
BLANK_LINE = rf"{NEWLINE}[ \t]*+[\r\n]"
BRACKETED = r"(?:[^\[\]]++|\[[^\[\]]*+\])*+\]"
READING = r"《[\p{Hiragana}\p{Katakana}\u30fc\u30fb\u309b\u309c\uff0f\uff3c\u2033]{1,40}》"
AOZORA_NOTE = r"\uff3b\uff03[^\uff3b\uff3d\r\n]*+\uff3d"
AOZORA_LEGEND = r"(?m)^-{20,}+\s++【テキスト中に現れる記号について】(?s:.{1,2000}?)^-{20,}"
LABEL = r"\[(?P<label>[0-9]{1,3}|[A-Z*])\]"

# In the order in which they are removed.
MARKS = [
    ("transcriber's note", AOZORA_LEGEND),
    ("picture", rf"\[(?:Illustration|Picture|Frontispiece)(?:\]|[:.]{BRACKETED})"),
    ("note", rf"\[(?:Footnote|Sidenote)(?: \w{{1,4}})?:{BRACKETED}"),
    ("transcriber's note", rf"(?i)\[Transcriber['\u2019]?s? notes?:{BRACKETED}"),
    ("transcriber's note", rf"※?{AOZORA_NOTE}"),
    ("page number", r"\[(?:Pg|Page) (?:[0-9]{1,4}|[ivxlc]{1,8})\]"),
    ("ruby reading", rf"(?<=[\p{{Han}}々ヶ]){READING}"),
]
PATTERNS = [(reason, regex.compile(pattern)) for reason, pattern in MARKS]
# A character that the file's encoding lacks is described in a note, so only its reading is left.
PICTURED_BASE = regex.compile(
    rf"\uff5c?(?P<base>\p{{Han}}{{0,8}}※{AOZORA_NOTE}\p{{Han}}*+)({READING})"
)
MARKED_BASE = regex.compile(rf"\uff5c(?P<base>[^\uff5c《\r\n]{{1,40}})(?P<reading>{READING})")
NOTE = regex.compile(
    rf"(?=\[)(?<=(?:\n[ \t]*\r?\n|\r[ \t]*\r)[ \t]*){LABEL} "
    rf"(?:[^\r\n]++|(?!{BLANK_LINE}){NEWLINE})*+"
)
NOTE_MARK = regex.compile(rf"(?<=[\p{{L}}\p{{N}}\p{{P}}]){LABEL}")
NOTE_LABEL = regex.compile(rf"(?<![^\r\n])[ \t]*+{LABEL} |\[Footnote (?P<label>\w{{1,4}}):")
AFTER_A_STOP = regex.compile(r"(?<=[\p{Term}\p{Pf}\"'][_)]?)")
ITALICS = regex.compile(
    rf"(?<![\w/\\@=])_(?=[^\s_])((?:[^_\r\n]++|(?!{BLANK_LINE}){NEWLINE})++)(?<=\S)_(?![\w/@]|\.\w)"
)
WORD = regex.compile(r"\w+")
SENTENCE_END = regex.compile(r" \p{Ll}++\.\Z")  # a heading that ends so must have a number
NUMBERED = regex.compile(r"(?:\w++ )?(?:[0-9]++|[IVXLC]++(?=[.:]))")
MAX_HEADING_LINES = 3


def prose_of(text: str, document: Document) -> str:
    """Returns the text to speak, and gives the document the rest as skipped, with any title."""
    skipped = document.skipped
    prose = _without_contents(_without_licence(text, document), skipped)
    prose = _without_ruby(_without_notes(prose, skipped), skipped)
    for reason, pattern in PATTERNS:
        prose = _without(pattern, prose, reason, skipped)
    prose = ITALICS.sub(r"\1", prose)
    return prose.strip() if skipped else prose


def _without(pattern: regex.Pattern[str], text: str, reason: str, skipped: list[Skipped]) -> str:
    def skip(mark: regex.Match[str]) -> str:
        note_skipped(skipped, reason, mark[0])
        around = text[mark.start() - 1 : mark.start()] + text[mark.end() : mark.end() + 1]
        return " " if len(around) == 2 and around.isascii() and around[1].isalnum() else ""

    return pattern.sub(skip, text)


def _without_licence(text: str, document: Document) -> str:
    books = []
    for piece, is_licence in gutenberg.split_licence(text):
        if is_licence:
            note_skipped(document.skipped, gutenberg.LICENCE, piece)
            document.title = document.title or gutenberg.field_of(piece, "Title")
            document.author = document.author or gutenberg.field_of(piece, "Author")
        else:
            books.append(piece)
    return "\n\n".join(books)


def _without_notes(text: str, skipped: list[Skipped]) -> str:
    """Removes marks such as "[1]", and the paragraphs that open with one of them.

    After a word, a mark counts only if it has a note, since "items[1]" may be code.
    """
    explained = {note["label"] for note in NOTE_LABEL.finditer(text)}
    marked = set[str]()

    def skip_mark(mark: regex.Match[str]) -> str:
        is_number = mark["label"].isdecimal() and AFTER_A_STOP.match(text, mark.start())
        if not is_number and mark["label"] not in explained:
            return mark[0]
        marked.add(mark["label"])
        note_skipped(skipped, "note mark", mark[0])
        return " " * text[mark.end() : mark.end() + 1].isalnum()

    def skip_note(note: regex.Match[str]) -> str:
        if note["label"] not in marked:
            return note[0]
        note_skipped(skipped, "note", note[0])
        return ""

    unmarked = NOTE_MARK.sub(skip_mark, text)
    return NOTE.sub(skip_note, unmarked) if marked else text


def _without_ruby(text: str, skipped: list[Skipped]) -> str:
    """Leaves one of a word and its reading, where the text says where the word begins."""

    def keep_reading(ruby: regex.Match[str]) -> str:
        note_skipped(skipped, "ruby base", ruby["base"])
        return ruby[2][1:-1]

    def keep_base(ruby: regex.Match[str]) -> str:
        note_skipped(skipped, "ruby reading", ruby["reading"])
        return ruby["base"]

    if "《" not in text:
        return text
    return MARKED_BASE.sub(keep_base, PICTURED_BASE.sub(keep_reading, text))


def _without_contents(text: str, skipped: list[Skipped]) -> str:
    """Removes a line such as "Contents", and the lines after it that recur as headings."""
    lines = text.splitlines(keepends=True)
    titles = (at for at, line in enumerate(lines) if CONTENTS_HEADING.fullmatch(line.strip()))
    start = next(titles, None)
    if start is None:
        return text
    headings = _last_places(lines)
    listed = set[str]()
    end = start
    for at in range(start + 1, len(lines)):
        key = _key(lines[at])
        if not key:
            continue
        if key in listed or headings.get(key, 0) <= at or len(lines[at]) > ENTRY_CHARACTERS:
            break
        listed.add(key)
        end = at + 1
    if len(listed) < 2:
        return text
    note_skipped(skipped, CONTENTS, "".join(lines[start:end]))
    return "".join([*lines[:start], *lines[end:]])


def _last_places(lines: list[str]) -> dict[str, int]:
    """Maps the key of each paragraph that may be a heading to its last line number."""
    places = {}
    for is_blank, group in groupby(range(len(lines)), lambda at: lines[at].isspace()):
        first, *rest = group
        if not is_blank and len(rest) < MAX_HEADING_LINES and len(lines[first]) < ENTRY_CHARACTERS:
            paragraph = "".join(lines[first : first + 1 + len(rest)]).strip()
            if not SENTENCE_END.search(paragraph[-30:]) or NUMBERED.match(paragraph):
                places[_key(paragraph)] = first
    return places


def _key(line: str) -> str:
    """Returns the first two words, since an entry may add a title or a page number to them."""
    return " ".join(WORD.findall(line[:ENTRY_CHARACTERS].replace("_", " ").casefold())[:2])
