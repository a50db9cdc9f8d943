"""Gives the voices of a cast to the speakers of a script or a subtitle file."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise

import regex

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import check_length, check_text, has_speech, is_blank
from voxcpm2_talker.text.documents.document import Block, Document, Skipped
from voxcpm2_talker.text.documents.labels import Label, are_mostly_labelled, label_of, name_key
from voxcpm2_talker.text.documents.subtitles.reader import CueLine

Cast = Mapping[str, str]  # a voice for each speaker's name

LINE_MARKS = regex.compile(r"^[\s>+-]++|\*++|\b_++|_++\b")  # of Markdown, around a label
SENTENCE_START = regex.compile(r"[\p{STerm}\u2026][\p{Pe}\p{Pf}\"']*+ |[\u3002\uff01\uff1f]")
REACH = 130  # characters, of the longest label
MAX_NAMES_SHOWN = 20


def turns_apart(source: str, cast: Cast) -> str:
    """Returns plain text or Markdown in which each line with a label opens a paragraph."""
    check_length(len(source))
    known = _voices_by_key(cast)
    return "".join(
        f"\n\n{line}" if label_of(LINE_MARKS.sub("", line[:REACH]), known) else line
        for line in source.splitlines(keepends=True)
    )


def with_cast(document: Document, cast: Cast) -> Document:
    """Returns the document with a voice for each line of the cast, and without the labels."""
    casting = _Casting(_voices_by_key(cast), document)
    for block in document.blocks:
        if isinstance(block, CueLine):
            casting.add_cue_line(block)
        else:
            casting.add_paragraph(block)
    for name in cast:
        if name_key(name) not in casting.speakers:
            found = ", ".join(map(repr, list(casting.speakers.values())[:MAX_NAMES_SHOWN]))
            others = f"the speakers are {found}" if found else 'no line begins as in "NAME: text"'
            raise RequestError(f"the cast has {name!r}, who never speaks; {others}")
    return replace(document, blocks=casting.blocks, skipped=casting.skipped, typed=None)


def _voices_by_key(cast: Cast) -> dict[str, str]:
    voices: dict[str, str] = {}
    for name, voice in cast.items():
        check_text("a name in the cast", name)
        check_text("a voice in the cast", voice)
        if is_blank(name) or is_blank(voice):
            raise RequestError(f"the cast needs a name and a voice, not {name!r} and {voice!r}")
        if voices.setdefault(name_key(name), voice.strip()) != voice.strip():
            raise RequestError(f"the cast gives {name!r} two voices")
    return voices


class _Casting:
    def __init__(self, voices: dict[str, str], document: Document) -> None:
        self.blocks: list[Block] = []
        self.skipped = list(document.skipped)
        self.speakers: dict[str, str] = {}  # each name as it is first written, under its key
        self._voices = voices
        self._has_labels = are_mostly_labelled(
            [block.text for block in document.blocks if block.kind in ("paragraph", "item")]
        )
        self._speaker: str | None = None  # who may go on in the next block

    def add_cue_line(self, line: CueLine) -> None:
        self._speaker = line.speaker or (self._speaker if line.goes_on else None)
        for text in _turns(line.text, self._voices):
            rest = self._take_label(text, any_name=False)
            self._add(replace(line, text=rest))

    def add_paragraph(self, block: Block) -> None:
        """Adds a block as one for each turn. A label on its own names the next one's speaker."""
        if block.kind in ("heading", "rule"):
            self._speaker = None
            self.blocks.append(block)
            return
        for index, text in enumerate(_turns(block.text, self._voices)):
            rest = self._take_label(text, any_name=self._has_labels)
            self._add(replace(block, text=rest, chapter=None if index else block.chapter))
            if rest:
                self._speaker = None

    def _take_label(self, text: str, any_name: bool) -> str:
        """Returns a turn without its speaker's label, if it has one, and notes the speaker."""
        label = label_of(text, self._voices)
        if label is None or not (any_name or _is_sure(label, self._voices)):
            return text
        self.skipped.append(Skipped("speaker", label.written))
        self._speaker = label.name
        return label.rest

    def _add(self, block: Block) -> None:
        speaker = self._speaker
        if speaker and has_speech(block.text):
            self.speakers.setdefault(name_key(speaker), speaker)
            block = replace(block, voice=self._voices.get(name_key(speaker), block.voice))
        self.blocks.append(block)


def _is_sure(label: Label, known: Collection[str]) -> bool:
    return name_key(label.name) in known or label.stands_out


def _turns(text: str, known: Collection[str]) -> Iterator[str]:
    """Splits a paragraph before each sentence with a label, since its line breaks may be lost."""
    starts = [0]
    first = label_of(text[:REACH], known)
    past_label = len(text[:REACH]) - len(first.rest) if first else 0  # "Dr. Lee:" is one label
    for gap in SENTENCE_START.finditer(text):
        ahead = text[gap.end() : gap.end() + REACH]
        label = label_of(ahead, known) if gap.end() > past_label else None
        if label and _is_sure(label, known):
            starts.append(gap.end())
            past_label = gap.end() + len(ahead) - len(label.rest)
    for start, end in pairwise([*starts, len(text)]):
        yield text[start:end].strip()
