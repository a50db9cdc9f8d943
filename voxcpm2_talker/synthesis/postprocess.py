"""The one stage behind a session: it applies speed, rate, loudness and watermark, and times words.

Its filters start afresh with each segment. A segment has faded out by then, so that leaves no
seam, and a text sounds the same however it arrives and whether or not its segments were cached.
"""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.loudness import amplified
from voxcpm2_talker.audio.stages import Resampler, Stretcher
from voxcpm2_talker.audio.watermark.marker import SegmentMarker, Watermarker
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.words import Aligner, Word, moved

Filter = Callable[[Samples, bool], Samples]  # of a chunk, and whether it is the last


@dataclass(frozen=True)
class Levels:
    volume: float = 1  # a plain factor, which may clip
    # Decibels for each `Segment.voice`, with a limiter. Each segment must come as one chunk.
    gains: Mapping[str | None, float] = field(default_factory=dict)


class Postprocessor:
    def __init__(
        self,
        request: Request,
        model_rate: int,
        levels: Levels,
        aligner: Aligner | None,
        watermarker: Watermarker | None = None,
    ) -> None:
        """Words are timed only with an `aligner`."""
        self.sample_rate = int(request.sample_rate or model_rate)
        self._speed = float(request.speed)
        self._filter_speed = self._speed  # for which `_filters` were or will be built
        self._model_rate = model_rate
        self._levels = levels
        self._aligner = aligner
        self._watermarker = watermarker
        self.restart()

    def restart(self) -> None:
        """Drops any unfinished segment, and counts time from zero again."""
        self._filters: list[Filter] | None = None
        self._marker: SegmentMarker | None = None
        self._unprocessed: list[Samples] = []  # of the current segment, for the aligner
        self._samples_out = 0
        self._segment_start = 0.0

    async def warm_up(self) -> None:
        """Builds the next segment's filters, so that its first audio need not wait for that."""
        is_resampled = self.sample_rate != self._model_rate
        if self._filters is None and (self._filter_speed != 1 or is_resampled):
            self._filters = await asyncio.to_thread(self._new_filters)

    async def process(self, audio: Audio) -> Audio:
        """Returns a chunk of the model's audio as it was asked for, with its times."""
        if audio.segment and self._speed * audio.segment.text.rate != self._filter_speed:
            self._filter_speed = self._speed * audio.segment.text.rate
            self._filters = None
        if audio.segment and self._is_slow(audio):
            return await self._marked(await asyncio.to_thread(self._process, audio))
        return await self._marked(self._process(audio))

    async def _marked(self, audio: Audio) -> Audio:
        """Adds any watermark. The chunk's times then leave out what the marker holds back."""
        if not (self._watermarker and audio.segment):
            return audio
        marker = self._marker or SegmentMarker(self._watermarker, self.sample_rate)
        self._marker = None if audio.ends_segment else marker
        start = audio.start - marker.held / self.sample_rate
        samples = await marker(audio.samples, audio.ends_segment)
        end = audio.end - marker.held / self.sample_rate
        return replace(audio, samples=samples, start=start, end=end)

    def _is_slow(self, audio: Audio) -> bool:
        """Whether the work needs a thread. Resampling a patch is quicker than reaching one."""
        is_long = len(audio.samples) > self._model_rate
        needs_words = audio.ends_segment and self._aligner is not None
        return self._filter_speed != 1 or bool(self._levels.gains) or is_long or needs_words

    def _process(self, audio: Audio) -> Audio:
        start = self._samples_out / self.sample_rate
        samples = self._speech(audio, audio.segment.voice) if audio.segment else self._pause(audio)
        self._samples_out += len(samples)
        end = self._samples_out / self.sample_rate
        words = self._words(audio)
        if audio.ends_segment or not audio.segment:
            self._segment_start = end
        return replace(audio, samples=samples, words=words, start=start, end=end)

    def _pause(self, audio: Audio) -> Samples:
        seconds = len(audio.samples) / self._model_rate / self._speed
        return np.zeros(round(seconds * self.sample_rate), np.float32)

    def _speech(self, audio: Audio, voice: str | None) -> Samples:
        samples = np.ascontiguousarray(audio.samples, np.float32)
        filters = self._new_filters() if self._filters is None else self._filters
        self._filters = None if audio.ends_segment else filters
        for apply in filters:
            samples = apply(samples, audio.ends_segment)
        if voice in self._levels.gains:
            samples = amplified(samples, self._levels.gains[voice], self.sample_rate)
        return samples if self._levels.volume == 1 else samples * np.float32(self._levels.volume)

    def _new_filters(self) -> list[Filter]:
        filters: list[Filter] = []
        if self._filter_speed != 1:
            filters.append(Stretcher(self._model_rate, self._filter_speed))
        if self.sample_rate != self._model_rate:
            filters.append(Resampler(self._model_rate, self.sample_rate))
        return filters

    def _words(self, audio: Audio) -> list[Word]:
        if not (self._aligner and audio.segment):
            return []
        self._unprocessed.append(audio.samples)
        if not audio.ends_segment:
            return []
        samples = np.concatenate(self._unprocessed)
        self._unprocessed = []
        words = self._aligner(audio.text, samples, self._model_rate)
        return moved(words, self._segment_start, self._filter_speed)
