"""Works out what a book's segments will be, without the model's weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from voxcpm2_talker.books.plan import Plan
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_config
from voxcpm2_talker.inputs.prompt import with_instructions
from voxcpm2_talker.inputs.request import TEXT_TO_COME
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE, SegmentSize, read_segment_size
from voxcpm2_talker.voices.voice import DEFAULT_VOICE


@dataclass(frozen=True)
class BookSegment:
    """One segment of a book, as `Book.preview` and `--dry-run` show it."""

    index: int  # from 1
    chapter: str | None
    voice: str
    text: str  # as it was written
    spoken: str  # as the model gets it
    pause: float  # seconds after it


def segment_size_of(model: str | Path) -> SegmentSize:
    return DEFAULT_SIZE if model == DEFAULT_MODEL else read_segment_size(find_config(model))


def previewed(plan: Plan) -> Iterator[BookSegment]:
    request = replace(plan.request, text=TEXT_TO_COME)  # a copy must not check the whole book again
    for segment in plan.segments:
        # A second voice is not continued from the request's clip, so it always gets the style.
        spoken = segment.text.spoken(request, is_first=segment.index == 0 or bool(segment.voice))
        yield BookSegment(
            index=segment.index + 1,
            chapter=segment.chapter,
            voice=segment.voice or request.voice or DEFAULT_VOICE,
            text=segment.text.written,
            spoken=with_instructions(replace(request, text=spoken)),
            pause=segment.pause / request.speed,
        )
