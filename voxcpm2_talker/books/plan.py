"""A document as the segments to speak, each with its chapter, its voice and the pause after it."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from voxcpm2_talker.books import outputs
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import Options, Request, has_speech
from voxcpm2_talker.text import tags
from voxcpm2_talker.text.documents.document import Block, Document
from voxcpm2_talker.text.language import sample_of
from voxcpm2_talker.text.script import Script
from voxcpm2_talker.text.segment_size import SegmentSize
from voxcpm2_talker.text.wording import Wording

ADDED_STOPS = ".\u3002"  # which `Block.as_sentence` puts after a heading


@dataclass(frozen=True)
class Pauses:
    """In seconds."""

    paragraph: float = 0.5
    heading: float = 1.2  # and on both sides of it, and at a separator


@dataclass(eq=False)
class Line:
    index: int  # from 1
    text: str
    voice: str | None  # a second speaker's
    chapter: str | None
    opens_chapter: bool
    pause: float = 0
    legacy_text: str | None = None  # before `_share_segments`, for `migration.py`


@dataclass
class Plan:
    lines: list[Line] = field(default_factory=list)
    wording: Wording = field(default_factory=Wording)
    lead: float = 0  # silence before the first
    is_plain_text: bool = False
    has_pauses: bool = True


def request_of(document: Document, options: Options) -> Request:
    """Its text is the whole book's."""
    if options.get("markdown"):
        raise RequestError("give markdown to Book or Book.read, which find the chapters")
    return Request(document.text, **options)


def pauses_of(
    document: Document, output: Path | None, paragraph: float | None, heading: float | None
) -> Pauses | None:
    """Plain text in one plain file has none unless they are asked for."""
    asked = {"paragraph": paragraph, "heading": heading}
    given = {name: seconds for name, seconds in asked.items() if seconds is not None}
    if not all(0 <= seconds <= tags.MAX_PAUSE_SECONDS for seconds in given.values()):
        raise RequestError(f"a pause must be from 0 to {tags.MAX_PAUSE_SECONDS} seconds")
    is_plain = document.typed is not None and not (output and outputs.has_chapters(output))
    return None if is_plain and not given else Pauses(**given)


def make_plan(
    document: Document, request: Request, size: SegmentSize, pauses: Pauses | None
) -> Plan:
    """Without `pauses`, a plain text is cut exactly as `Engine.speak` cuts it."""
    request = replace(request, markdown=False)  # the document has been through that
    plan = _cut(document, request, size, pauses)
    plan.is_plain_text = document.typed is not None
    plan.has_pauses = pauses is not None
    if plan.is_plain_text and plan.has_pauses:
        _share_segments(plan, _cut(document, request, size, None))
    return plan


def _share_segments(plan: Plan, without_pauses: Plan) -> None:
    """Gives segments the very text that they have without pauses, so both plans share parts.

    The two can differ in the spaces around a segment, and in a heading's full stop.
    """
    texts = {line.text.strip(): line.text for line in without_pauses.lines}
    for line in plan.lines:
        bare = line.text.strip()
        line.legacy_text = line.text
        line.text = texts.get(bare) or texts.get(bare.rstrip(ADDED_STOPS), line.text)


def _cut(document: Document, request: Request, size: SegmentSize, pauses: Pauses | None) -> Plan:
    planner = _Planner(Script(request, size, sample=sample_of(request.text)), document)
    if pauses is None and document.typed is not None:
        planner.read_whole(document)
    else:
        for block in document.blocks:
            planner.read_block(block, pauses or Pauses())
    return planner.finish()


class _Planner:
    def __init__(self, script: Script, document: Document) -> None:
        self._script, self._plan, self._voices = script, Plan(), list[str]()
        self._chapter, self._opens = document.title, True
        self._headings: set[str | None] = set()
        self._is_directed = False  # a <break> has set the last pause
        if not document.may_have_a_style:
            script.read("()")

    def read_whole(self, document: Document) -> None:
        self._headings = {block.chapter for block in document.blocks}
        self._read(document.typed or "")

    def read_block(self, block: Block, pauses: Pauses) -> None:
        if block.kind in ("heading", "rule") or block.chapter:
            self._pause(pauses.heading)
        if block.chapter:
            self._chapter, self._opens = tags.without(tags.DIRECTION, block.chapter).strip(), True
        self._read(block.as_sentence() if block.kind != "paragraph" else block.text)
        self._pause(pauses.heading if block.kind == "heading" else pauses.paragraph)

    def finish(self) -> Plan:
        if self._voices:
            raise RequestError(f'<voice name="{self._voices[-1]}"> has no </voice> after it')
        self._script.check_end()
        if not self._plan.lines:
            raise RequestError("the text has nothing to speak")
        return replace(self._plan, wording=self._script.wording)

    def _read(self, text: str) -> None:
        for passage in self._by_voice(text):
            for part in self._script.read(passage):
                if isinstance(part, str):
                    self._add(part)
                else:
                    self._direct(part.seconds)

    def _by_voice(self, text: str) -> Iterator[str]:
        start = 0
        for tag in tags.VOICE.finditer(text):
            yield self._checked(text[start : tag.start()].rstrip(), is_first=not start)
            if tag["name"]:
                self._voices.append(tag["name"].strip())
            elif self._voices:
                self._voices.pop()
            else:
                raise RequestError(
                    f"</voice> has no <voice name=...> before it: {_near(text, tag.start())}"
                )
            start = tag.end()
        yield self._checked(text[start:], is_first=not start)

    def _checked(self, passage: str, is_first: bool) -> str:
        if broken := tags.BROKEN_VOICE.search(passage):
            where = _near(passage, broken.start())
            raise RequestError(f'a voice is named as in <voice name="alloy">, not {where}')
        return passage if is_first or not has_speech(passage) else passage.lstrip()

    def _add(self, text: str) -> None:
        if text.strip() in self._headings:
            self._chapter, self._opens = text.strip(), True
        lines, voice = self._plan.lines, self._voices[-1] if self._voices else None
        lines.append(Line(len(lines) + 1, text, voice, self._chapter, self._opens))
        self._opens = self._is_directed = False

    def _pause(self, seconds: float) -> None:
        if self._plan.lines and not self._is_directed:
            self._plan.lines[-1].pause = max(self._plan.lines[-1].pause, seconds)

    def _direct(self, seconds: float) -> None:
        """A <break> takes the place of a paragraph's pause, and several add up."""
        if not self._plan.lines:
            self._plan.lead += seconds
            return
        last = self._plan.lines[-1]
        last.pause, self._is_directed = last.pause * self._is_directed + seconds, True


def _near(text: str, at: int) -> str:
    return repr(text[at : at + 40])
