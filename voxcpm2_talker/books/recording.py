"""Puts a book's takes in order, levels them, and writes them out with their subtitles."""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, wait
from contextlib import closing

import numpy as np

from voxcpm2_talker.api import bridge
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.loudness import SILENT, amplified, loudness
from voxcpm2_talker.books.narrators import Narrator, Take
from voxcpm2_talker.books.outputs import Output
from voxcpm2_talker.books.plan import Line, Plan
from voxcpm2_talker.books.subtitles import Subtitles
from voxcpm2_talker.books.takes import Takes
from voxcpm2_talker.errors import GenerationError, TalkerError
from voxcpm2_talker.synthesis.segment_joiner import SegmentJoiner
from voxcpm2_talker.synthesis.words import moved

Progress = Callable[[int, int], object]  # of the segments that are done, and of all

LEVELLING_ROUNDS, CLOSE_ENOUGH, MAX_GAIN = 5, 0.2, 40  # in decibels
MIN_EFFECT = 0.3  # of a decibel of gain, on the loudness


class Recorder:
    def __init__(self, plan: Plan, takes: Takes, narrator: Narrator, progress: Progress) -> None:
        self._plan, self._takes, self._narrator, self._progress = plan, takes, narrator, progress
        self._rate, self._done, self._written = narrator.sample_rate, 0, 0
        self._gains: dict[str | None, float] = {}

    def prepare(self) -> None:
        bridge.run(self._takes.prepare(), self._tick)

    def has_begun(self) -> bool:
        return self._written > 0

    def level(self, lufs: float) -> None:
        """One gain for each voice, so a whisper stays a whisper. All must be made before it."""
        deque(self._in_order(self._plan.lines), maxlen=0)
        for voice in {line.voice for line in self._plan.lines}:
            self._gains[voice] = self._gain([n for n in self._plan.lines if n.voice == voice], lufs)

    def _gain(self, lines: list[Line], lufs: float) -> float:
        """Limiting takes some of a gain away again, so it is found in rounds."""
        gain, step, before = 0.0, 0.0, 0.0
        for _ in range(LEVELLING_ROUNDS):
            parts = (self._as_played(line, take, gain) for line, take in self._in_order(lines))
            if (level := loudness(parts, self._rate)) <= SILENT or abs(lufs - level) < CLOSE_ENOUGH:
                break
            effect = min(1, max(MIN_EFFECT, (level - before) / step)) if step else 1
            step, before = min(MAX_GAIN - gain, (lufs - level) / effect), level
            gain += step
        return gain

    def _as_played(self, line: Line, take: Take, gain: float) -> Samples:
        """With its pause, since a meter counts the edges of a silence."""
        return np.pad(amplified(take.samples, gain, self._rate), (0, self._samples(line.pause)))

    def write(self, output: Output, subtitles: Subtitles | None) -> float:
        """Gives the seconds."""
        lines, joins, end = self._plan.lines, SegmentJoiner(self._rate), 0
        with closing(self._in_order(lines)) as takes:
            for line, take in takes:
                if line.opens_chapter:
                    output.begin_chapter(line.chapter or "")
                if line.index == 1:
                    end += self._pause(output, self._plan.lead)
                samples = self._levelled(line, take)
                output.write(
                    joins.smooth(samples, ends_segment=True) if len(lines) > 1 else samples
                )
                if subtitles:
                    self._add_cues(subtitles, line, samples, end / self._rate)
                end += len(samples) + self._pause(output, line.pause)
                self._written += 1
        return end / self._rate

    def _add_cues(self, subtitles: Subtitles, line: Line, samples: Samples, start: float) -> None:
        words = (
            self._narrator.aligner(line.text, samples, self._rate) if subtitles.max_words else []
        )
        subtitles.add(line.text, start, start + len(samples) / self._rate, moved(words, start))

    def _levelled(self, line: Line, take: Take) -> Samples:
        if line.voice not in self._gains:
            return take.samples
        return amplified(take.samples, self._gains[line.voice], self._rate)

    def _pause(self, output: Output, seconds: float) -> int:
        output.write(np.zeros(count := self._samples(seconds), np.float32))
        return count

    def _samples(self, seconds: float) -> int:
        return round(seconds * self._rate)

    def _in_order(self, lines: Iterable[Line]) -> Generator[tuple[Line, Take], None, None]:
        """Only a few are under way at once, so a book takes no more memory than a page."""
        loop, pending = bridge.event_loop(), deque[tuple[Line, Future[Take]]]()
        started = ((n, asyncio.run_coroutine_threadsafe(self._takes.of(n), loop)) for n in lines)
        try:
            pending.extend(itertools.islice(started, self._narrator.at_once))
            while pending:
                take = self._await(*pending[0])
                line, _ = pending.popleft()
                pending.extend(itertools.islice(started, 1))
                self._done = max(self._done, line.index)
                self._tick()
                yield line, take
        finally:
            for _, future in pending:
                future.cancel()

    def _await(self, line: Line, future: Future[Take]) -> Take:
        while not wait([future], bridge.TICK_SECONDS).done:
            self._tick()
        try:
            return future.result()
        except TalkerError as error:
            where = f"piece {line.index} of {len(self._plan.lines)}"
            raise GenerationError(f"{where}: {error}") from error

    def _tick(self) -> None:
        self._progress(self._done, len(self._plan.lines))
