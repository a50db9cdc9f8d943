"""What a book's segments will be, worked out without the model's weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from voxcpm2_talker.books.plan import Plan
from voxcpm2_talker.inputs.checkpoint import DEFAULT_MODEL, find_config
from voxcpm2_talker.inputs.prompt import with_instructions
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE, SegmentSize, read_segment_size
from voxcpm2_talker.voices.voice import DEFAULT_VOICE


@dataclass(frozen=True)
class BookSegment:
    index: int  # from 1
    chapter: str | None
    voice: str
    text: str  # as it was written
    spoken: str  # as the model gets it
    pause: float  # seconds after it


def segment_size_of(model: str | Path) -> SegmentSize:
    return DEFAULT_SIZE if model == DEFAULT_MODEL else read_segment_size(find_config(model))


def previewed(plan: Plan, request: Request) -> Iterator[BookSegment]:
    request = replace(request, text="-1")  # a copy must not check the whole book again
    for line in plan.lines:
        written = replace(request, text=line.text)
        wording = plan.wording if line.voice else plan.wording.at(line.index - 1, request)
        spoken = with_instructions(replace(written, text=wording.spoken(written)))
        voice = line.voice or request.voice or DEFAULT_VOICE
        yield BookSegment(line.index, line.chapter, voice, line.text, spoken, line.pause)
