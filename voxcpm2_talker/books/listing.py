"""Lists the segments of a run, for `Book.preview` and `--dry-run`."""

from collections.abc import Iterator
from dataclasses import dataclass

from voxcpm2_talker.books.dubbing import is_dubbed, timing_of
from voxcpm2_talker.books.preview import BookSegment, previewed
from voxcpm2_talker.books.selection import Selection


@dataclass(frozen=True, kw_only=True)
class CueSegment(BookSegment):
    """A segment of a subtitle file, with the times of its cue in seconds."""

    cue: int  # its place in the file, from 1
    start: float
    end: float


def listed(selection: Selection) -> Iterator[BookSegment]:
    plan = selection.plan
    for planned, segment in zip(plan.segments, previewed(plan), strict=True):
        if planned.index not in selection.segments:
            continue
        if is_dubbed(plan):
            timing = timing_of(planned)
            yield CueSegment(**vars(segment), cue=timing.number, start=timing.start, end=timing.end)
        else:
            yield segment
