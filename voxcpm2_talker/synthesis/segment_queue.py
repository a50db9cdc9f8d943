"""Gives each segment of one text its seed and its voice, and puts their audio in order.

The queue does no I/O. `Generations` starts what is `due` and reports each `end`, and the session
yields every `next_event` until the queue `is_over`.
"""

import secrets
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from voxcpm2_talker.audio.stages import NO_SAMPLES
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.scheduling.costs import PATCH_SECONDS
from voxcpm2_talker.step.plan import FinishReason
from voxcpm2_talker.synthesis.events import Audio, Flushed
from voxcpm2_talker.synthesis.seeds import segment_seed
from voxcpm2_talker.synthesis.segment import Generation, Segment
from voxcpm2_talker.synthesis.segment_joiner import SegmentJoiner
from voxcpm2_talker.synthesis.voice_anchor import VoiceAnchor
from voxcpm2_talker.text.tags import Pause

AHEAD = 4  # segments of one session that a server has under way


class SegmentQueue:
    def __init__(
        self,
        voices: Mapping[str | None, Request],
        sample_rate: int,
        *,
        buffered: bool,
        anchor: VoiceAnchor | None = None,
    ) -> None:
        """`voices` holds the request for each `Segment.voice`, and the main one under None.

        An `anchor` is shared with other texts. A `buffered` queue yields only whole segments.
        """
        seed = voices[None].seed
        self.seed = secrets.randbits(32) if seed is None else int(seed)  # it repeats the text
        self.finish_reason: FinishReason = "stop"
        self.segment_count = 0
        self.is_continued = False  # more of the text has been written, but is not yet cut
        self.error: Exception | None = None  # which ended the text
        self.failed_segment: int | None = None
        self._voices = voices
        self._rate = sample_rate
        self._buffered = buffered
        self._base_seed = self.seed
        self._anchor = anchor or VoiceAnchor(sample_rate)
        self._shares_anchor = anchor is not None
        self._joiner = SegmentJoiner(sample_rate)
        self._timeline: deque[Segment | Flushed | int] = deque()  # an int is a pause, in samples
        self._unstarted: deque[Segment] = deque()
        self._started: dict[Segment, Generation] = {}
        self._errors: dict[Segment, Exception] = {}
        self._occurrences = Counter[tuple[str, str | None]]()
        self._only_segment: Segment | None = None
        self._samples_out = 0
        self._is_closed = False
        self._began_open = False

    def add(self, parts: Iterable[Segment | Pause | Flushed]) -> None:
        for part in parts:
            if isinstance(part, Segment):
                key = part.text.written, part.voice
                part.occurrence = self._occurrences[key]
                self._occurrences[key] += 1
                self.segment_count += 1
                self._unstarted.append(part)
            if entry := round(part.seconds * self._rate) if isinstance(part, Pause) else part:
                self._timeline.append(entry)
        self._drop_what_is_past_the_cap()

    def close(self) -> None:
        self._is_closed = True

    @property
    def is_over(self) -> bool:
        return self._is_closed and not self._timeline

    @property
    def in_flight(self) -> int:
        """The number of segments that have been started and not yet yielded in full."""
        return len(self._started)

    @property
    def has_unstarted(self) -> bool:
        return bool(self._unstarted)

    @property
    def is_blocked(self) -> bool:
        """Whether the next segment needs the end of the one before it.

        That one may still add to the voice, or use up some of `max_new_tokens`.
        """
        is_capped = self._voices[None].max_new_tokens is not None
        return bool(self._started) and (is_capped or self._awaits_voice())

    @property
    def blocks_later_texts(self) -> bool:
        return self.has_unstarted or (self._shares_anchor and self._awaits_voice())

    def unsent_before(self, segment: Segment) -> float:
        """Returns the seconds of audio that are made, and sure to be played before this segment."""
        earlier = [each for each in self._started.values() if each.segment.index < segment.index]
        sure = (each for each in earlier if each.is_final or self._is_streaming(each))
        return sum(sum(map(len, e.audio)) / e.segment.text.rate for e in sure) / self._rate

    def due(self, room: int) -> list[Generation]:
        """Begins up to `room` further segments, and returns their first attempts."""
        due: list[Generation] = []
        while self._unstarted and len(due) < room and not self.is_blocked:
            segment = self._unstarted.popleft()
            if self.segment_count == 1 and not self.is_continued:
                self._only_segment = segment
            self._began_open |= not self._is_closed
            due.append(self.begin(segment, 0))
        return due

    def begin(self, segment: Segment, attempt: int) -> Generation:
        """Returns a new generation, which replaces any earlier one of the segment."""
        self._started[segment] = self.describe(segment, attempt)
        return self._started[segment]

    def describe(self, segment: Segment, attempt: int) -> Generation:
        """Returns an attempt at a segment, without beginning it.

        A text of one segment keeps the request's seed, and so gives the authors' audio.
        """
        text = segment.text.written
        seed = self._base_seed
        if attempt or segment is not self._only_segment:
            seed = segment_seed(seed, text, segment.occurrence, attempt)
        request = self._voices[segment.voice]
        request = replace(request, text=text, seed=seed, max_new_tokens=self._patches_left())
        if self._is_anchored(segment) and (clip := self._anchor.clip_for(segment, attempt)):
            request = replace(request, ref_audio=clip, ref_text=None)
        return Generation(segment, attempt, request)

    def may_retry(self, generation: Generation) -> bool:
        """Whether the request leaves the seed and the length open, and nothing is being sent."""
        request = self._voices[None]
        is_free = request.seed is None and request.max_new_tokens is None
        return is_free and not self._is_streaming(generation)

    def end(self, generation: Generation) -> None:
        """Makes this generation the one that is used for its segment."""
        generation.is_final = True
        self._started[generation.segment] = generation
        if not self._is_cut() and generation.written.seed is not None:
            self.seed = generation.written.seed

    def fail(self, segment: Segment, error: Exception) -> None:
        """Ends the text at this segment, once all audio before the failure has been yielded."""
        self._errors[segment] = error

    def abort_if_any_failed(self) -> None:
        if self._errors:
            first = min(self._errors, key=lambda segment: segment.index)
            self.abort(self._errors[first], first.index)

    def abort(self, error: Exception, index: int | None = None) -> None:
        """Ends the text at once."""
        self.error = error
        self.failed_segment = index
        self.finish_reason = "error"
        for collection in (self._timeline, self._unstarted, self._started, self._errors):
            collection.clear()
        self.close()

    def next_event(self) -> Audio | Flushed | None:
        """Returns what comes next, at the model's speed and rate, or None if that is not ready."""
        match self._timeline[0] if self._timeline else None:
            case Flushed() as flushed:
                self._timeline.popleft()
                return flushed
            case int(samples):
                return self._next_silence(samples)
            case Segment() as segment if segment in self._started:
                return self._next_speech(self._started[segment])
        return None

    def _next_silence(self, samples: int) -> Audio:
        count = min(samples, round(PATCH_SECONDS * self._rate))
        self._timeline.popleft()
        if samples > count:
            self._timeline.appendleft(samples - count)
        return Audio(np.zeros(count, np.float32))

    def _next_speech(self, generation: Generation) -> Audio | None:
        segment = generation.segment
        has_failed = segment in self._errors
        if has_failed and not generation.audio:
            self.abort_if_any_failed()
            return None
        if not (generation.is_final or has_failed or (generation.audio and not self._buffered)):
            return None
        samples = generation.audio.popleft() if generation.audio else NO_SAMPLES
        generation.has_begun = True
        self._samples_out += len(samples)
        ends_segment = generation.is_final and not generation.audio
        if self._is_anchored(segment) and (self._is_cut() or self._shares_anchor):
            self._anchor.add(samples, ends_segment)
        if ends_segment:
            self._remove(generation)
        joined = self._joiner.smooth(samples, ends_segment) if self._is_cut() else samples
        return Audio(joined, segment, ends_segment)

    def _remove(self, generation: Generation) -> None:
        self._timeline.popleft()
        del self._started[generation.segment]
        if generation.finish_reason == "length":
            self.finish_reason = "length"
        self._drop_what_is_past_the_cap()

    def _drop_what_is_past_the_cap(self) -> None:
        if self._unstarted and self._patches_left() == 0:
            self.finish_reason = "length"
            self._unstarted.clear()
            flushes = [entry for entry in self._timeline if isinstance(entry, Flushed)]
            self._timeline = deque([*self._started, *flushes])

    def _patches_left(self) -> int | None:
        cap = self._voices[None].max_new_tokens
        if cap is None:
            return None
        return max(0, cap - round(self._samples_out / self._rate / PATCH_SECONDS))

    def _is_cut(self) -> bool:
        """Whether the text has several segments, or may yet have: audio is faded as it leaves."""
        return self.segment_count > 1 or self._began_open

    def _is_streaming(self, generation: Generation) -> bool:
        return not self._buffered and generation.segment is next(iter(self._started), None)

    def _is_anchored(self, segment: Segment) -> bool:
        return segment.voice is None and self._has_no_voice()

    def _awaits_voice(self) -> bool:
        return not self._anchor.is_settled and any(map(self._is_anchored, self._started))

    def _has_no_voice(self) -> bool:
        return self._voices[None].ref_audio is None and self._voices[None].voice is None
