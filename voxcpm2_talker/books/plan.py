"""Turns a document into the segments to speak, each with its chapter, voice and pause."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from voxcpm2_talker.books.formats import outputs
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Options, Request
from voxcpm2_talker.synthesis.segment import Segment
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.documents.document import Block, Document
from voxcpm2_talker.text.language import sample_of
from voxcpm2_talker.text.prepared import PreparedText
from voxcpm2_talker.text.preparer import TextPreparer
from voxcpm2_talker.text.segment_size import SegmentSize
from voxcpm2_talker.text.tags import Pause

ADDED_STOPS = ".\u3002"  # which `Block.as_sentence` puts after a heading


@dataclass(frozen=True)
class Pauses:
    """The pauses that a document's structure gives, in seconds."""

    paragraph: float = 0.5
    heading: float = 1.2  # and on both sides of it, and at a separator


@dataclass(eq=False, kw_only=True)
class PlannedSegment(Segment):
    chapter: str | None
    opens_chapter: bool
    block: Block | None = None  # None if a plain text was cut as a whole
    pause: float = 0  # seconds after it, at speed 1
    legacy_text: str | None = None  # before `_share_segments`, for `migration.py`


@dataclass
class Plan:
    document: Document
    request: Request  # with the whole book's text
    has_pauses: bool
    segments: list[PlannedSegment] = field(default_factory=list)
    lead: float = 0  # seconds of silence before the first

    @property
    def is_plain_text(self) -> bool:
        return self.document.typed is not None

    @property
    def voices(self) -> list[str | None]:
        return list(dict.fromkeys(segment.voice for segment in self.segments))

    @property
    def chapters(self) -> dict[int, str]:
        """The title of each chapter, under the index of its first segment."""
        return {each.index: each.chapter or "" for each in self.segments if each.opens_chapter}

    def parts(self) -> Iterator[Segment | Pause]:
        """Yields the book as a session takes it."""
        yield Pause(self.lead)
        for segment in self.segments:
            yield segment
            yield Pause(segment.pause)


def request_of(document: Document, options: Options) -> Request:
    """Builds a request whose text is the whole book."""
    if options.get("markdown"):
        raise RequestError("give markdown to Book or Book.read, which find the chapters")
    return Request(document.text, **options)


def pauses_of(
    document: Document, output: Path | None, paragraph: float | None, heading: float | None
) -> Pauses | None:
    """Returns the pauses. Plain text in one plain file has none, unless they are asked for."""
    asked = {"paragraph": paragraph, "heading": heading}
    given = {name: seconds for name, seconds in asked.items() if seconds is not None}
    if not all(0 <= seconds <= tags.MAX_PAUSE_SECONDS for seconds in given.values()):
        raise RequestError(f"a pause must be from 0 to {tags.MAX_PAUSE_SECONDS} seconds")
    is_plain = document.typed is not None and not (output and outputs.has_chapters(output))
    return None if is_plain and not given else Pauses(**given)


def make_plan(
    document: Document, request: Request, size: SegmentSize, pauses: Pauses | None
) -> Plan:
    """Cuts a document. Without `pauses`, a plain text is cut exactly as `Engine.speak` cuts it."""
    request = replace(request, markdown=False)  # the document has been through that
    plan = _cut(document, request, size, pauses)
    if plan.is_plain_text and plan.has_pauses:
        _share_segments(plan, _cut(document, request, size, None))
    return plan


def _share_segments(plan: Plan, without_pauses: Plan) -> None:
    """Gives segments the very text that they have without pauses, so both plans share parts.

    The two can differ in the spaces around a segment, and in a heading's full stop.
    """
    texts = {each.text.written.strip(): each.text.written for each in without_pauses.segments}
    for segment in plan.segments:
        own = segment.legacy_text = segment.text.written
        shared = texts.get(own.strip()) or texts.get(own.strip().rstrip(ADDED_STOPS), own)
        segment.text = replace(segment.text, written=shared)


def _cut(document: Document, request: Request, size: SegmentSize, pauses: Pauses | None) -> Plan:
    sample = sample_of(request.text)
    preparer = TextPreparer(request, size, sample=sample, is_prose=document.is_prose)
    planner = _Planner(preparer, Plan(document, request, has_pauses=pauses is not None))
    if pauses is None and document.typed is not None:
        planner.read_whole(document)
    else:
        for block in document.blocks:
            planner.read_block(block, pauses or Pauses())
    return planner.finish()


class _Planner:
    def __init__(self, preparer: TextPreparer, plan: Plan) -> None:
        self._preparer = preparer
        self._plan = plan
        self._block: Block | None = None
        self._chapter = plan.document.title
        self._opens_chapter = True
        self._headings: set[str | None] = set()
        self._follows_break = False  # a <break> has set the last pause
        if not plan.document.may_have_a_style:
            preparer.read("()")

    def read_whole(self, document: Document) -> None:
        self._headings = {block.chapter for block in document.blocks}
        self._read(document.typed or "")

    def read_block(self, block: Block, pauses: Pauses) -> None:
        if block.kind in ("heading", "rule") or block.chapter:
            self._pause(pauses.heading)
        if block.chapter:
            self._begin_chapter(tags.without(tags.DIRECTION, block.chapter))
        self._block = block
        self._read(block.as_sentence() if block.kind != "paragraph" else block.text)
        self._pause(pauses.heading if block.kind == "heading" else pauses.paragraph)

    def finish(self) -> Plan:
        self._preparer.finish()
        if not self._plan.segments:
            raise RequestError("the text has nothing to speak")
        prepared_text = self._preparer.text_maker()
        for segment in self._plan.segments:
            segment.text = prepared_text(segment.text)
        return self._plan

    def _begin_chapter(self, title: str) -> None:
        self._chapter = title.strip()
        self._opens_chapter = True

    def _read(self, text: str) -> None:
        for part in self._preparer.read(text):
            if isinstance(part, Pause):
                self._add_break(part.seconds)
            else:
                self._add(part)

    def _add(self, text: PreparedText) -> None:
        if text.written.strip() in self._headings:
            self._begin_chapter(text.written)
        voice = self._block.voice if self._block else None
        segment = PlannedSegment(
            index=len(self._plan.segments),
            text=text,
            voice=text.voice or voice,
            block=self._block,
            chapter=self._chapter,
            opens_chapter=self._opens_chapter,
        )
        self._plan.segments.append(segment)
        self._opens_chapter = self._follows_break = False

    def _pause(self, seconds: float) -> None:
        if self._plan.segments and not self._follows_break:
            self._plan.segments[-1].pause = max(self._plan.segments[-1].pause, seconds)

    def _add_break(self, seconds: float) -> None:
        """Adds a <break>, which replaces a paragraph's pause. Several add up."""
        if not self._plan.segments:
            self._plan.lead += seconds
            return
        last = self._plan.segments[-1]
        last.pause = seconds + (last.pause if self._follows_break else 0)
        self._follows_break = True
