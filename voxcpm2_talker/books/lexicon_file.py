"""Reads a lexicon as people save it: lines of a word and its saying, or a JSON object.

In a spreadsheet, the columns after the second are notes.
"""

import csv
import json
import re
from collections.abc import Iterator
from pathlib import Path

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.text.documents.decoding import read_text

SEPARATORS = "\t=;,"  # the first of these that a line has
EXCELS_HINTS = "sep=,", "sep=;"
QUOTED = re.compile(r'"[^"]*"')
ROW = re.compile(r'(?:(?<![^\n\t;,])"(?:[^"]|"")*+"(?![^\n\t;,])|.)*+\n?')
WORD_HEADERS = {"word", "words", "term", "name", "grapheme", "spelling", "written", "text"}
SAYING_HEADERS = {"saying", "pronunciation", "respelling", "phonemes", "spoken", "say", "alias"}


def read_lexicon(path: Path) -> Lexicon:
    try:
        text = read_text(path)
        return Lexicon(json.loads(text) if text.lstrip().startswith("{") else _entries(text))
    except OSError as error:
        raise RequestError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, csv.Error) as error:
        raise RequestError(f"cannot read {path}: {error}") from error


def _entries(text: str) -> dict[str, str]:
    entries: dict[str, str] = {}
    columns = 0, 1
    for number, line, cells in _rows(text):
        if not entries and (named := _named_columns(cells)):
            columns = named
            continue
        word, saying = ("".join(cells[column : column + 1]) for column in columns)
        if not (word and saying):
            raise RequestError(
                f"line {number} is not a word, then =, then its saying: {line!r:.60}"
            )
        if entries.setdefault(word, saying) != saying:
            raise RequestError(f"line {number} gives {word!r:.60} a second saying")
    return entries


def _named_columns(cells: list[str]) -> tuple[int, int] | None:
    """Returns the places of the word and of its saying, if the row is a header."""
    words = [at for at, cell in enumerate(cells) if cell.lower() in WORD_HEADERS]
    sayings = [at for at, cell in enumerate(cells) if cell.lower() in SAYING_HEADERS]
    return (words[0], sayings[0]) if words and sayings else None


def _rows(text: str) -> Iterator[tuple[int, str, list[str]]]:
    """Yields each entry's line number, line and cells. A note may hold another separator."""
    lines = {number: line for number, line in _lines(text) if _is_entry(line)}
    shared = [each for each in SEPARATORS if all(_splits(line, each) for line in lines.values())]
    is_indented = all(line[0] in SEPARATORS for line in lines.values())  # by empty columns
    for number, line in lines.items():
        separator = next((each for each in shared or SEPARATORS if _splits(line, each)), "=")
        cells = _cells(line.lstrip(separator) if is_indented else line, separator)
        yield number, line, [] if separator == "=" and any(cells[2:]) else cells


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """Yields each line with its number. A spreadsheet's quoted cell may span several."""
    number = 1
    for row in ROW.findall("\n".join(text.splitlines())):
        yield number, row.replace("\n", " ").strip()
        number += max(1, row.count("\n"))


def _is_entry(line: str) -> bool:
    is_remark = line.startswith("#") or line in EXCELS_HINTS
    return bool(line.strip(SEPARATORS + ' "')) and not is_remark


def _splits(line: str, separator: str) -> bool:
    return separator in QUOTED.sub("", line)


def _cells(line: str, separator: str) -> list[str]:
    cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]
