"""The first speech of a text that has no clip, which is the reference for all that follows."""

import numpy as np

from voxcpm2_talker.audio.clips import Samples

MIN_SECONDS, MAX_SECONDS = 3, 8  # a heading alone would be too little
MIN_PEAK = 0.003  # -50 dB


class VoiceAnchor:
    """The sessions of one call may share it, one after another."""

    def __init__(self, rate: int) -> None:
        self.is_settled = False
        self._heard: tuple[Samples, int] = np.empty(0, np.float32), rate

    @property
    def clip(self) -> tuple[Samples, int] | None:
        """A call may have been interrupted before its first sound."""
        return self._heard if np.abs(self._heard[0]).max(initial=0) > MIN_PEAK else None

    def hear(self, samples: Samples, ends_segment: bool) -> None:
        if self.is_settled:
            return
        kept, rate = self.clip or (samples[:0], self._heard[1])
        kept = np.concatenate([kept, samples[: MAX_SECONDS * rate - len(kept)]])
        self._heard = kept, rate
        self.is_settled = ends_segment and len(kept) >= MIN_SECONDS * rate
