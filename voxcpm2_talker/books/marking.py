"""Adds the watermark to a book's audio as it is written.

That is after dubbing has stretched it, and spares the passes that only measure loudness. The
stored parts stay as they were spoken, so they serve with the mark and without it.
"""

from dataclasses import replace

from voxcpm2_talker.api import bridge
from voxcpm2_talker.audio.loudness import amplified
from voxcpm2_talker.audio.watermark.detector import Detector
from voxcpm2_talker.audio.watermark.marker import SegmentMarker, Watermarker
from voxcpm2_talker.books.options import RecordOptions
from voxcpm2_talker.books.remote import RemoteSource
from voxcpm2_talker.synthesis.events import Audio
from voxcpm2_talker.synthesis.source import SpeechSource


class BookMarker:
    def __init__(self, source: SpeechSource, options: RecordOptions, rate: int) -> None:
        self._watermarker = source.watermarker or (Watermarker() if options.watermark else None)
        # A server may have marked any of the parts, in this run or in an earlier one.
        is_remote = isinstance(source, RemoteSource)
        self._detector = Detector() if self._watermarker and is_remote else None
        self._is_levelled = options.lufs is not None
        self._rate = rate

    def __call__(self, chunk: Audio) -> Audio:
        """Returns a whole segment or a pause, marked if that was asked for."""
        if not (self._watermarker and chunk.segment):
            return chunk
        if self._detector and self._detector.is_marked_throughout(chunk.samples, self._rate):
            return chunk
        samples = bridge.run(SegmentMarker(self._watermarker, self._rate)(chunk.samples, True))
        if self._is_levelled:  # the mark may have lifted a peak past the limiter's ceiling
            samples = amplified(samples, 0, self._rate)
        return replace(chunk, samples=samples)
