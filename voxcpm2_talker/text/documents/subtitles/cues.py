"""Finds the cues of a subtitle file, and lists the words that are outside of them.

pysubs2 parses times and SubStation's events. Its readers for SubRip and WebVTT would join notes,
identifiers and mistyped times to the cue before them, so those files are divided here.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.text.documents.document import Skipped

MAX_HOURS = 24  # a mistyped hour must not fill the disk with silence
TIME = r"(?:([0-9]{1,4}):)?([0-9]{1,2}):([0-5]?[0-9])(?:[.,]([0-9]{1,3})[0-9]*+)?"
TIMES = regex.compile(rf"{TIME}\s*+-{{1,3}}>\s*+{TIME}(?:\s++[\w-]++:\S++)*+(?:\s(?P<rest>.*))?")
MISTYPED_TIMES = regex.compile(
    r"-?\w++[:.]\w++[:.,]\S{1,20}\s*+(?:\p{Pd}++ ?>|\u2192)"
    r"|[0-9]++:[0-9:]++[.,][0-9]{3}[\s\p{Pd}>0-9:.,]*+$"
)
VTT_BLOCKS = {"NOTE": "comment", "STYLE": "style", "REGION": "style", "WEBVTT": "header"}
OUTSIDE = "outside of a cue"
EVENT_FIELDS = regex.compile(
    r"(?i)format:(?:layer|marked),start,end,style,(?:name|actor),marginl,marginr,marginv,effect,text"
)


@dataclass(frozen=True)
class Timing:
    """When a cue is shown, in seconds."""

    number: int  # its place among the file's cues, from 1
    start: float
    end: float


@dataclass(frozen=True)
class RawCue:
    timing: Timing
    text: str  # with its markup
    speaker: str | None = None


def subrip_cues(lines: list[str], is_vtt: bool) -> Iterator[RawCue | Skipped]:
    """Yields the content of a SubRip or WebVTT file, whose lines have been stripped."""
    starts = [index for index, line in enumerate(lines) if _gives_times(line, index)]
    if not starts:
        raise RequestError("it has no cue, which begins as in 00:00:01,000 --> 00:00:02,500")
    preamble = lines[: starts[0]]
    # Some converters put a blank line after every line, and so after a cue's number.
    is_spaced = not is_vtt and any(map(str.isdecimal, preamble)) and not preamble[-1]
    yield from _outside(_without_number(preamble, is_spaced), has_next=is_vtt)
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True), 1):
        body = lines[start + 1 : end]
        body = _without_number(body, is_spaced) if end else body
        length = _length_of_payload(body) if is_vtt else len(body)
        if not is_vtt:
            _check_no_lost_times(body, number + 1, start + 1)
        timing, rest = _timing(lines[start], number, start)
        yield RawCue(timing, "\n".join([rest, *body[:length]]))
        yield from _outside(body[length:], has_next=end is not None)


def _gives_times(line: str, index: int) -> bool:
    if TIMES.fullmatch(line):
        return True
    if MISTYPED_TIMES.match(line):
        raise RequestError(
            f"line {index + 1} has {line!r:.70}, not times as in 00:00:01,000 --> 00:00:02,500"
        )
    return False


def _check_no_lost_times(body: list[str], next_number: int, first_index: int) -> None:
    """Refuses a cue that has a number and no times, which would be spoken with the one before."""
    for index in range(2, len(body)):
        if body[index] == str(next_number) and not body[index - 1] and any(body[: index - 1]):
            raise RequestError(f"line {first_index + index + 1} opens a cue that has no times")


def _timing(line: str, number: int, index: int) -> tuple[Timing, str]:
    """Returns the times that a line gives, and any text after them."""
    from pysubs2.time import timestamp_to_ms

    match = TIMES.fullmatch(line)
    assert match
    fields = [field or "0" for field in match.groups()[:8]]
    timing = _checked(number, timestamp_to_ms(fields[:4]), timestamp_to_ms(fields[4:]), index)
    return timing, match["rest"] or ""


def _checked(number: int, start_ms: int, end_ms: int, index: int) -> Timing:
    if max(start_ms, end_ms) > MAX_HOURS * 3_600_000:
        raise RequestError(f"line {index + 1} has a time past the limit of {MAX_HOURS} hours")
    return Timing(number, max(0, start_ms) / 1000, max(0, end_ms) / 1000)


def _without_number(lines: list[str], is_spaced: bool) -> list[str]:
    """Returns the lines before a cue's times, without that cue's number."""
    end = len(lines)
    while is_spaced and end and not lines[end - 1]:
        end -= 1
    return lines[: end - 1] if end and lines[end - 1].isdecimal() else lines


def _length_of_payload(body: list[str]) -> int:
    """Counts the lines of a WebVTT cue's text. YouTube opens it with a line of one space."""
    start = int(len(body) > 1 and not body[0] and _kind_of(body[1]) is None and "" in body[1:])
    return next((index for index in range(start, len(body)) if not body[index]), len(body))


def _kind_of(first_line: str) -> str | None:
    return VTT_BLOCKS.get(first_line.split(maxsplit=1)[0]) if first_line else None


def _outside(lines: list[str], has_next: bool) -> Iterator[Skipped]:
    """Lists the blocks between cues. The line before a WebVTT cue's times is its identifier."""
    is_named = has_next and bool(lines and lines[-1])
    for has_text, block in groupby(lines[:-1] if is_named else lines, bool):
        text = " ".join(block)
        if has_text and text != "WEBVTT":
            yield Skipped(_kind_of(text) or OUTSIDE, text)
    if is_named and lines[-1] != "WEBVTT":
        yield Skipped("cue identifier", lines[-1])


def substation_cues(lines: list[str]) -> Iterator[RawCue | Skipped]:
    """Yields the events of a SubStation file. Its other sections say only how they look."""
    number = 0
    is_in_events = False
    for index, line in enumerate(lines):
        if line.startswith(("Dialogue:", "Comment:")):
            number += line.startswith("Dialogue:")
            yield _event(line, number, index)
        elif line.startswith("[") and line.endswith("]"):
            is_in_events = line.lower() == "[events]"
        elif is_in_events and line.lower().startswith("format:"):
            if not EVENT_FIELDS.fullmatch("".join(line.split())):
                raise RequestError(f"line {index + 1} does not name the usual ten fields of events")
        elif is_in_events and line:
            yield Skipped("comment" if line.startswith(";") else OUTSIDE, line)
    if not number:
        raise RequestError("it has no cue, which is a line that begins with Dialogue:")


def _event(line: str, number: int, index: int) -> RawCue | Skipped:
    from pysubs2 import SSAFile

    if line.startswith("Comment:"):
        return Skipped("comment", line.removeprefix("Comment:").split(",", 9)[-1].strip())
    if line.count(",") < 9:
        raise RequestError(f"line {index + 1} has fewer than the ten fields of an event")
    try:
        # As the older format, whose first field may hold anything.
        (event,) = SSAFile.from_string(line, format_="ssa")
    except ValueError as error:
        raise RequestError(f"line {index + 1} has no times as in 0:00:01.00,0:00:02.50") from error
    if event.effect == "fx":  # Aegisub makes many of these for each syllable of a song
        return Skipped("karaoke effect", event.text)
    timing = _checked(number, event.start, event.end, index)
    return RawCue(timing, event.text, event.name.strip() or None)
