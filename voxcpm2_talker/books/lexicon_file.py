"""Reads a lexicon as people save it: lines of a word and its saying, or a JSON object."""

import csv
import json
from pathlib import Path

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.lexicon import Lexicon
from voxcpm2_talker.text.documents.decoding import read_text

SEPARATORS = "\t=;,"  # the first of these that a line has
EXCELS_HINTS = "sep=,", "sep=;"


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
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        if not line.strip(SEPARATORS + ' "') or line.startswith("#") or line in EXCELS_HINTS:
            continue
        separator = next((each for each in SEPARATORS if each in line), "=")
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        pair = [cell.strip() for cell in cells if cell.strip()]
        if len(pair) != 2:
            raise RequestError(
                f"line {number} is not a word, then =, then its saying: {line!r:.60}"
            )
        if entries.setdefault(*pair) != pair[1]:
            raise RequestError(f"line {number} gives {pair[0]!r:.60} a second saying")
    return entries
