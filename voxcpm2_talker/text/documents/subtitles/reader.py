"""Turns a subtitle file into a document whose blocks have times and speakers."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import check_length
from voxcpm2_talker.text import layout
from voxcpm2_talker.text.documents.decoding import read_text
from voxcpm2_talker.text.documents.document import ALPHANUMERIC, Block, Document, Skipped
from voxcpm2_talker.text.documents.labels import are_mostly_labelled, label_of
from voxcpm2_talker.text.documents.subtitles import markup
from voxcpm2_talker.text.documents.subtitles.cues import (
    RawCue,
    Timing,
    subrip_cues,
    substation_cues,
)

SUBSTATION = (".ass", ".ssa")
DASH = regex.compile(r"\s*+(?:\p{Pd}++(?![0-9])|>>++)\s*+")  # "-5 degrees" has none
FURTHER_DASH = regex.compile(r"(?<=[\p{STerm}\u2026]) (?=\p{Pd} ?\p{L})")
MUSIC = regex.compile(r"(?m)[\u2669-\u266c\U0001f3b5\U0001f3b6]|(?<=^|^- ?)#(?= )|(?<= )#$")
SOUND = regex.compile(r"\[[^\[\]]*+\](?!:)")
ASIDE = regex.compile(r"(?<=^|[\p{STerm}\u2026])(?: ?[(\uff08][^()\uff08\uff09]*+[)\uff09])++")
GOES_ON = regex.compile(r"(?:\.\.\.|\u2026)? ?\p{Ll}")
DIRECTION = "sound or direction"
MAX_GAP_OF_A_ROLL = 0.02  # seconds


@dataclass(kw_only=True)
class CueLine(Block):
    """What one speaker says in a cue. A cue's lines share its `timing`."""

    timing: Timing
    speaker: str | None = None
    goes_on: bool = False  # with the sentence of the cue before, and so with its speaker


class SubtitleDocument(Document):
    """A document whose blocks are all `CueLine`s, in the order of their start."""


def read_subtitles(path: Path, encoding: str | None) -> Document:
    source = read_text(path, encoding)
    # Files that were joined with `cat` have a byte-order mark in the middle.
    lines = [line.strip() for line in source.replace("\ufeff", "").splitlines()]
    is_substation = path.suffix.lower() in SUBSTATION
    is_vtt = path.suffix.lower() == ".vtt" or next(filter(None, lines), "").startswith("WEBVTT")
    reader = _Reader(is_substation)
    for part in substation_cues(lines) if is_substation else subrip_cues(lines, is_vtt):
        if isinstance(part, Skipped):
            reader.skipped.append(part)
        else:
            reader.read(part)
    return reader.finish()


class _Reader:
    def __init__(self, is_substation: bool) -> None:
        self.skipped: list[Skipped] = []
        self._is_substation = is_substation
        self._lines: list[CueLine] = []
        self._characters = 0
        self._seen: set[tuple[float, float, str | None, str]] = set()
        self._last_row: tuple[float, str] | None = None  # of the cue before, with that cue's end

    def read(self, cue: RawCue) -> None:
        text = markup.without_overrides(cue.text, self.skipped) if self._is_substation else cue.text
        if cue.speaker:
            self.skipped.append(Skipped("speaker", cue.speaker))
        for name, span in markup.voice_spans(text, self.skipped):
            rows = self._new_rows(span, cue.timing, name or cue.speaker)
            self._characters += sum(map(len, rows))
            check_length(self._characters)
            for index, (turn, has_dash) in enumerate(_turns(rows)):
                line = CueLine(turn, timing=cue.timing, speaker=name or cue.speaker)
                line.goes_on = not (index or has_dash or line.speaker) and bool(GOES_ON.match(turn))
                self._lines.append(line)

    def _new_rows(self, span: str, timing: Timing, speaker: str | None) -> list[str]:
        """Returns a span's rows, less sounds and what an earlier cue has shown already.

        Typesetters draw one text in several layers, and captions that roll up show a row twice.
        """
        span = markup.removed(SOUND, span, DIRECTION, self.skipped)
        rows = [" ".join(row.split()) for row in span.splitlines() if row.strip()]
        if not rows:
            return []
        key = timing.start, timing.end, speaker, " ".join(rows)
        before, self._last_row = self._last_row, (timing.end, rows[-1])
        repeated = len(rows) if key in self._seen else int(_rolls_up(before, timing, rows))
        self._seen.add(key)
        self.skipped += (Skipped("repeated", row) for row in rows[:repeated])
        return rows[repeated:]

    def finish(self) -> Document:
        self._lines.sort(key=lambda line: line.timing.start)
        has_labels = are_mostly_labelled([line.text for line in self._lines])
        blocks: list[Block] = []
        before = None
        for line in self._lines:
            self._take_directions(line)
            self._take_label(line, has_labels)
            self._take_directions(line)
            if before and not before.text and before.timing is line.timing:  # a label on its own
                line.speaker = line.speaker or before.speaker
            if ALPHANUMERIC.search(line.text):
                blocks.append(line)
            elif line.text:
                self.skipped.append(Skipped("no words", line.text))
            before = line
        if not blocks:
            raise RequestError("its cues have no words to speak")
        return SubtitleDocument(blocks, skipped=self.skipped)

    def _take_label(self, line: CueLine, has_labels: bool) -> None:
        """Moves a label that is surely a speaker's out of the text. A cast may find others."""
        label = label_of(line.text)
        if label and (has_labels or label.stands_out):
            self.skipped.append(Skipped("speaker", label.written))
            line.speaker = label.name
            line.text = label.rest

    def _take_directions(self, line: CueLine) -> None:
        line.text = " ".join(markup.removed(ASIDE, line.text, DIRECTION, self.skipped).split())


def _rolls_up(before: tuple[float, str] | None, timing: Timing, rows: list[str]) -> bool:
    """Whether the first row is the last of the cue before, which has only moved up."""
    if not before or rows[0] != before[1] or abs(timing.start - before[0]) > MAX_GAP_OF_A_ROLL:
        return False
    return len(rows) > 1 or timing.end - timing.start <= MAX_GAP_OF_A_ROLL


def _turns(rows: list[str]) -> Iterator[tuple[str, bool]]:
    """Joins rows until a dash or a label, and yields each text with whether it had a dash."""
    turns: list[tuple[list[str], bool]] = []
    for whole in rows:
        sung = _without_music(whole)
        for row in FURTHER_DASH.split(sung) if DASH.match(sung) else [sung]:
            dash = DASH.match(row)
            if dash or not turns or label_of(row):
                turns.append(([], bool(dash)))
            turns[-1][0].append(row[dash.end() :] if dash else row)
    for own, has_dash in turns:
        text = layout.unwrapped("\n".join(own))
        yield " ".join(_without_music(text).split()), has_dash


def _without_music(text: str) -> str:
    """Removes the notes around lyrics. Notes without words stay, to be listed as skipped."""
    return MUSIC.sub(" ", text).strip() if ALPHANUMERIC.search(text) else text
