"""Decides which segments of a text are spoken when, and puts their audio in order. It does no I/O.

A session starts a generation for each segment that is `due`, passes on what it gets to `hear` and
`end`, and sends on what is `ready`, until the queue `is_over`.
"""

import secrets
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.scheduling.costs import PATCH_SECONDS
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.seeds import segment_seed
from voxcpm2_talker.synthesis.segment import Segment
from voxcpm2_talker.synthesis.segment_joiner import SegmentJoiner
from voxcpm2_talker.synthesis.text_buffer import Flush
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.synthesis.words import Word
from voxcpm2_talker.text.tags import Pause
from voxcpm2_talker.text.wording import Wording

AHEAD = 4
MAX_TRIES = 3  # as in the authors' package
SILENCE: Samples = np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Audio:
    samples: Samples
    text: str = ""  # of its segment, as it was written. A pause has none
    ends_segment: bool = False
    words: Sequence[Word] = ()  # those of the segment that it ends, if they are being timed
    is_flush: bool = False  # it has no samples, and all text before the flush has been spoken


class SegmentQueue:
    def __init__(
        self,
        request: Request,
        sample_rate: int,
        *,
        buffered: bool,
        ahead: int = AHEAD,
        opening: VoiceAnchor | None = None,
    ) -> None:
        """At most `ahead` segments are under way or waiting to be handed out.

        An `opening` is that of a call, which this text takes its voice from or adds to.
        """
        self.texts: list[str] = []
        self.seed = secrets.randbits(32) if request.seed is None else int(request.seed)
        self.finish_reason: FinishReason = "stop"
        self._rate, self._buffered = sample_rate, buffered
        self._wording = Wording()
        # What is left of `max_new_tokens` is known only once the segment before has ended.
        self._ahead = ahead if request.max_new_tokens is None else 1
        self._opening, self._is_in_a_call = opening or VoiceAnchor(sample_rate), bool(opening)
        self._joins = SegmentJoiner(sample_rate)
        self._segments: deque[Segment] = deque()
        self._retries: list[Segment] = []
        self._occurrences = Counter[str]()
        self._between: deque[tuple[int, int | Flush]] = deque()  # after so many segments; samples
        self._started = self._ended = self._samples_out = 0
        self._has_heard = self._is_closed = self._began_open = False
        self.speak_as(request)

    def speak_as(self, request: Request) -> None:
        """Before the first segment, the request may change its voice's name for the clip."""
        self._request = request
        self._has_no_voice = request.ref_audio is None and request.voice is None

    def add(self, parts: Iterable[str | Pause | Flush], wording: Wording | None = None) -> None:
        self._wording, before = wording or self._wording, len(self.texts)
        for part in parts:
            if isinstance(part, str):
                self.texts.append(part)
            elif gap := round(part.seconds * self._rate) if isinstance(part, Pause) else part:
                self._between.append((len(self.texts), gap))
        if len(self.texts) > before and self._patches_left() == 0 and self.finish_reason == "stop":
            self.finish_reason = "length"

    def close(self) -> None:
        self._is_closed = True

    @property
    def is_cut(self) -> bool:
        """True as well if it may yet be, since what has been heard cannot be joined afterwards."""
        return len(self.texts) > 1 or self._began_open

    @property
    def is_over(self) -> bool:
        may_grow = not self._is_closed and self.finish_reason != "error"
        return self.is_idle and not (self._is_between() or may_grow)

    @property
    def is_idle(self) -> bool:
        return not (self._segments or self._has_more())

    @property
    def has_room(self) -> bool:
        """For a further segment to start at once."""
        return not self._has_more() and len(self._segments) < self._room()

    @property
    def has_unstarted(self) -> bool:
        return self._has_more()

    def unsent_before(self, segment: Segment) -> float:
        """Seconds that are sure to be played first. Only the first segment has no second try."""
        earlier = (each for each in self._segments if each.index < segment.index)
        sure = (each for each in earlier if each.finish_reason or each is self._segments[0])
        return sum(len(samples) for each in sure for samples in each.audio) / self._rate

    def due(self) -> list[Segment]:
        due, self._retries = self._retries, []
        while self._has_more() and len(self._segments) < self._room():
            due.append(self._next_segment())
            self._segments.append(due[-1])
            self._started += 1
            self._began_open |= not self._is_closed
        return due

    def hear(self, segment: Segment, samples: Samples) -> None:
        self._has_heard = True
        segment.audio.append(samples)

    def end(self, segment: Segment, finish_reason: FinishReason) -> None:
        if finish_reason == "length" and segment in self._segments and self._may_retry(segment):
            self._retry(segment)
        else:
            segment.finish_reason = finish_reason

    def ready(self) -> Iterator[Audio]:
        """A session may stop after any of it, and should ask what is `due` while it sends it."""
        while self._is_between() or (self._segments and self._can_hand_out(self._segments[0])):
            yield self._next_between() if self._is_between() else self._hand_out(self._segments[0])

    def _is_between(self) -> bool:
        is_due = bool(self._between) and self._between[0][0] == self._ended
        return is_due and self.finish_reason != "error"

    def _next_between(self) -> Audio:
        place, gap = self._between.popleft()
        if isinstance(gap, Flush):
            return Audio(SILENCE, is_flush=True)
        if gap > (patch := round(PATCH_SECONDS * self._rate)):
            self._between.appendleft((place, gap - patch))
        return Audio(np.zeros(min(gap, patch), np.float32))

    def _has_more(self) -> bool:
        has_failed = self.finish_reason == "error"
        return self._started < len(self.texts) and self._patches_left() != 0 and not has_failed

    def _room(self) -> int:
        """The first audio waits for no other segment."""
        needs_voice = self._has_no_voice and not self._opening.is_settled
        return self._ahead if self._has_heard and not needs_voice else 1

    def _patches_left(self) -> int | None:
        if (cap := self._request.max_new_tokens) is None:
            return None
        return max(0, cap - round(self._samples_out / self._rate / PATCH_SECONDS))

    def _next_segment(self) -> Segment:
        request = replace(
            self._request,
            text=self.texts[self._started],
            seed=self._next_seed(),
            max_new_tokens=self._patches_left(),
            segment_chars=0,
        )
        if self._has_no_voice and (clip := self._opening.clip):
            request = replace(request, ref_audio=clip, ref_text=None)
        return Segment(self._started, request, self._wording.at(self._started, request))

    def _next_seed(self) -> int:
        """A text of one segment keeps the request's seed, and so gives the authors' audio."""
        text = self.texts[self._started]
        occurrence = self._occurrences[text]
        self._occurrences[text] += 1
        return self.seed if len(self.texts) == 1 else segment_seed(self.seed, text, occurrence)

    def _may_retry(self, segment: Segment) -> bool:
        is_free = self._request.seed is None and self._request.max_new_tokens is None
        return (
            is_free and not segment.has_begun and segment.tries < MAX_TRIES and self._waits(segment)
        )

    def _waits(self, segment: Segment) -> bool:
        return self._buffered or segment is not self._segments[0]

    def _retry(self, segment: Segment) -> None:
        seed = secrets.randbits(32)
        written = replace(segment.written, seed=seed)
        again = Segment(segment.index, written, segment.wording, segment.tries + 1)
        self._segments[self._segments.index(segment)] = again
        self._retries.append(again)
        if not self.is_cut:
            self.seed = seed

    def _can_hand_out(self, segment: Segment) -> bool:
        return bool(segment.finish_reason or (segment.audio and not self._buffered))

    def _hand_out(self, segment: Segment) -> Audio:
        samples = segment.audio.popleft() if segment.audio else SILENCE
        segment.has_begun = True
        self._samples_out += len(samples)
        ends_segment = bool(segment.finish_reason and not segment.audio)
        if self._has_no_voice and (self.is_cut or self._is_in_a_call):
            self._opening.hear(samples, ends_segment)
        if ends_segment:
            self._close(segment)
        audio = self._joins.smooth(samples, ends_segment) if self.is_cut else samples
        return Audio(audio, segment.written.text, ends_segment)

    def _close(self, segment: Segment) -> None:
        self._segments.popleft()
        self._ended += 1
        is_spent = self._patches_left() == 0 and self._started < len(self.texts)
        if segment.finish_reason == "error":
            self.finish_reason = "error"
            self._segments.clear()
            self._retries.clear()
        elif segment.finish_reason == "length" or is_spent:
            self.finish_reason = "length"
