"""Puts a page's lines in reading order, and joins those that share a row."""

from collections import Counter
from dataclasses import replace
from itertools import groupby, pairwise

import regex

from voxcpm2_talker.text.documents.document import UNSPACED
from voxcpm2_talker.text.documents.office.pdf.lines import INITIAL, SAME_LINE, Line

PROSE_WIDTH = 11  # ems; a narrower line may be a table's cell
CELL_GAP = 1.5  # ems
MIN_COLUMN_LINES = 4
MAX_COLUMNS = 4
BULLETS = r"•◦▪▫■□●○‣\u2043·\p{Co}\ufffd"
LABEL = regex.compile(rf"[{BULLETS}*o\p{{Pd}}]|[\[(]?(?:[0-9.]{{1,8}}|[a-z]|[ivx]{{1,4}})[\]).]?")
RIGHT_TO_LEFT = regex.compile(r"[\p{Arabic}\p{Hebrew}]")


def in_reading_order(lines: list[Line]) -> list[Line]:
    """Returns whole lines. The order of drawing stays unless it is plainly wrong."""
    return _joined_rows(_by_columns(_top_first(lines), MAX_COLUMNS))


def _top_first(lines: list[Line]) -> list[Line]:
    """Moves lines that stand above all earlier ones, such as a title, to the front."""
    if not lines:
        return lines
    starts = [0]
    starts += [i for i in range(1, len(lines)) if lines[i].y < lines[i - 1].y - lines[i].size]
    ordered: list[list[Line]] = []
    top = lines[0].y
    for start, end in pairwise([*starts, len(lines)]):
        run = lines[start:end]
        is_above = max(line.y for line in run) < top - run[0].size
        ordered.insert(0 if is_above else len(ordered), run)
        top = min(top, *(line.y for line in run))
    return [line for run in ordered for line in run]


def _by_columns(lines: list[Line], columns: int) -> list[Line]:
    """Sorts columns that were drawn row by row, or from right to left."""
    wide = [line for line in lines if line.right - line.left > PROSE_WIDTH * line.size]
    if columns < 2 or any(RIGHT_TO_LEFT.search(line.text) for line in wide):
        return lines
    edges = Counter(round(line.left) for line in wide)
    for edge in sorted(x for x, count in edges.most_common(8) if count >= MIN_COLUMN_LINES):
        gutter = edge - 2
        if _is_out_of_order([line for line in wide if _side(line, gutter)], gutter):
            return _split_at(lines, gutter, columns)
    return lines


def _side(line: Line, gutter: float) -> int:
    """Returns -1 for a line left of the gutter, 1 for one right of it, and 0 for one across it."""
    return -1 if line.right < gutter else int(line.left > gutter)


def _is_out_of_order(lines: list[Line], gutter: float) -> bool:
    left = [line for line in lines if line.right < gutter]
    if len(left) < MIN_COLUMN_LINES:
        return False
    crossings = [
        pair for pair in pairwise(lines) if _side(pair[0], gutter) != _side(pair[1], gutter)
    ]
    if len(crossings) == 1:
        return lines[0].left > gutter and left[0].y < crossings[0][0].y
    # The rows of a table also alternate, but each starts anew, and prose runs on.
    runs_on = sum(line.text[0].islower() or bool(UNSPACED.match(line.text)) for line in left)
    return len(crossings) > min(len(left), len(lines) - len(left)) and runs_on > len(left) / 2


def _split_at(lines: list[Line], gutter: float, columns: int) -> list[Line]:
    ordered: list[Line] = []
    downward = sorted(lines, key=lambda line: (round(line.y), line.left))
    for _, group in groupby(downward, lambda line: _side(line, gutter) == 0):
        band = list(group)
        ordered += [line for line in band if _side(line, gutter) < 1]
        ordered += _by_columns([line for line in band if _side(line, gutter) == 1], columns - 1)
    return ordered


def _joined_rows(lines: list[Line]) -> list[Line]:
    rows: list[list[Line]] = []
    for line in lines:
        last = rows[-1][-1] if rows else None
        if last and _is_initial(last, line):
            rows[-1][-1] = replace(line, text=last.text + line.text)
        elif last and abs(line.y - last.y) < SAME_LINE * max(line.size, last.size):
            rows[-1].append(line)
        else:
            rows.append([line])
    return list(map(_joined, rows))


def _is_initial(letter: Line, line: Line) -> bool:
    """Whether `letter` is a drop cap, and `line` the first line beside it."""
    is_large = len(letter.text) <= 2 and letter.size > INITIAL * line.size
    is_beside = abs(line.left - letter.right) < letter.size and -1 < letter.y - line.y < letter.size
    return is_large and is_beside and letter.text[-1].isupper()


def _joined(row: list[Line]) -> Line:
    if len(row) == 1:
        return row[0]
    longest = max(row, key=lambda line: len(line.text))
    gaps = [(other.left - one.right) / longest.size for one, other in pairwise(row)]
    # Justification widens every space of a line alike.
    is_justified = len(gaps) > 1 and max(gaps) - min(gaps) < 0.2
    is_justified = is_justified and not any(" " in line.text for line in row)
    is_cell = [gap > CELL_GAP and not is_justified for gap in gaps]
    if LABEL.fullmatch(row[0].text) and not row[1].text[0].isdigit():
        is_cell[0] = False
    rest = ((", " if cell else " ") + x.text for cell, x in zip(is_cell, row[1:], strict=True))
    return replace(
        longest,
        text=row[0].text + "".join(rest),
        left=min(line.left for line in row),
        right=max(line.right for line in row),
        is_row=any(is_cell),
    )
