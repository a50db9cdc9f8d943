"""Measures a recording frame by frame, and reads stretches of it."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from voxcpm2_talker.audio.blocks import in_blocks
from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.audio.decoder import decoding_errors, read_blocks, read_header
from voxcpm2_talker.audio.downmix import Meter
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.voices.recordings.activity import FRAME, RATE, WINDOW, SpeechDetector

MAX_SECONDS = 3600
PADDING_SECONDS = 0.2  # that a lossy codec may add to a recording of exactly a limit's length
FULL_SCALE = 0.985
SILENT_POWER = 1e-10  # -100 dB


class RecordingTooLongError(RequestError):
    def __init__(self, seconds: int) -> None:
        super().__init__(f"ref_audio is longer than the limit of {seconds / 60:g} minutes")


class Span(NamedTuple):
    """A stretch of a recording, in seconds."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Frames:
    """What is known of each 32 ms of a recording. An hour takes 2 MB."""

    speech: Samples  # the probability
    power: Samples  # the mean square
    is_clipped: NDArray[np.bool_]


class MeasuredRecording:
    """A seekable audio file, which is decoded and measured at once. Raises `RequestError`."""

    def __init__(self, file: BinaryIO, max_seconds: int = MAX_SECONDS) -> None:
        self._file = file
        self._max_seconds = max_seconds
        self._channel: int | None = None  # None is the mean of all
        self._length = 0
        with decoding_errors():
            self.rate, declared_seconds = read_header(file)
            self._check_length(declared_seconds)
            meter = Meter()
            self.frames = self._measure(meter)
            if meter.is_cancelled:
                self._channel = meter.loudest
                self.frames = self._measure(Meter())
        self.seconds = self._length / self.rate

    def read(self, spans: Iterable[Span]) -> Iterator[Samples]:
        """Yields each span's mono samples. The spans must be in order, and must not overlap."""
        with decoding_errors(), closing(read_blocks(self._file)) as blocks:
            block = np.empty((0, 1), np.float32)
            position = 0  # of the block's first sample
            for span in spans:
                start, end = (min(round(time * self.rate), self._length) for time in span)
                parts = []
                while True:
                    parts.append(self._mono(block[max(0, start - position) : end - position]))
                    if position + len(block) >= end:
                        break
                    position += len(block)
                    block = next(blocks)
                yield np.concatenate(parts)

    def _mono(self, block: Samples) -> Samples:
        return block.mean(axis=1) if self._channel is None else block[:, self._channel].copy()

    def _measure(self, meter: Meter) -> Frames:
        detector = SpeechDetector()
        clipped: list[int] = []
        speech = []
        power = []
        silence = [np.zeros(FRAME, np.float32)]  # completes the last frame
        for window in in_blocks(chain(self._resampled(meter, clipped), silence), WINDOW * FRAME):
            if len(window) < FRAME:
                break
            frames = window[: len(window) // FRAME * FRAME].reshape(-1, FRAME)
            speech.append(detector.probabilities(frames))
            power.append(np.maximum(frames.var(axis=1), SILENT_POWER))
        is_clipped = np.zeros(sum(map(len, speech)), bool)
        is_clipped[np.minimum(clipped, len(is_clipped) - 1).astype(int)] = True
        return Frames(np.concatenate(speech), np.concatenate(power), is_clipped)

    def _resampled(self, meter: Meter, clipped: list[int]) -> Iterator[Samples]:
        """Yields mono blocks at the detector's rate, and notes the frames that are `clipped`."""
        import soxr

        resampler = soxr.ResampleStream(self.rate, RATE, 1, quality="LQ")
        self._length = 0
        with closing(read_blocks(self._file)) as blocks:
            for block in blocks:
                mean = meter.mean(block)
                at_full_scale = np.flatnonzero(np.abs(block) >= FULL_SCALE) // block.shape[1]
                # One such sample is only the peak of a normalised recording.
                flat = at_full_scale[1:][np.diff(at_full_scale) == 1]
                clipped += np.unique((self._length + flat) * RATE // (self.rate * FRAME)).tolist()
                self._length += len(block)
                self._check_length(self._length / self.rate)
                yield resampler.resample_chunk(mean if self._channel is None else self._mono(block))
        yield resampler.resample_chunk(np.empty(0, np.float32), last=True)

    def _check_length(self, seconds: float) -> None:
        if seconds > self._max_seconds + PADDING_SECONDS:
            raise RecordingTooLongError(self._max_seconds)
