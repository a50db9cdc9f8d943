"""Keeps the first speech of a text that has no clip, as the reference for all that follows."""

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.synthesis.segment import Segment

MIN_SECONDS = 3  # a heading alone would be too little
MAX_SECONDS = 8
MIN_PEAK = 0.003  # -50 dB

Reference = tuple[Samples, int]


class VoiceAnchor:
    """A reference clip that grows until it is long enough. Sessions may share one, in turn."""

    def __init__(self, rate: int) -> None:
        self.is_settled = False
        self._rate = rate
        self._clip: Reference | None = None
        self._clips_of_the_opening: dict[Segment, Reference | None] = {}

    def clip_for(self, segment: Segment, attempt: int) -> Reference | None:
        """Returns the reference for a generation, or None before the first sound.

        The first attempt at a segment of the opening always gets the clip that it first got, so
        a later pass over a book finds it in the cache.
        """
        if attempt:
            return self._clip
        if not self.is_settled:
            self._clips_of_the_opening[segment] = self._clip
        return self._clips_of_the_opening.get(segment, self._clip)

    def add(self, samples: Samples, ends_segment: bool) -> None:
        if self.is_settled:
            return
        kept = self._clip[0] if self._clip else samples[:0]
        kept = np.concatenate([kept, samples[: MAX_SECONDS * self._rate - len(kept)]])
        if np.abs(kept).max(initial=0) > MIN_PEAK:
            self._clip = kept, self._rate
            self.is_settled = ends_segment and len(kept) >= MIN_SECONDS * self._rate
