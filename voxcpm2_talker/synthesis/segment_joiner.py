"""Fades each segment out and the next one in, so that they meet at zero."""

import numpy as np

from voxcpm2_talker.audio.clips import Samples

FADE_SECONDS = 0.005


class SegmentJoiner:
    """Holds back a fade's worth of samples, since any chunk may turn out to be a segment's last."""

    def __init__(self, sample_rate: int) -> None:
        angles = np.linspace(0, np.pi / 2, round(FADE_SECONDS * sample_rate), dtype=np.float32)
        self._rise = np.sin(angles) ** 2
        self._held = self._rise_left = self._rise[:0]

    def smooth(self, samples: Samples, ends_segment: bool) -> Samples:
        """Returns the audio that can leave now, faded where a segment begins or ends."""
        audio: Samples = np.concatenate([self._held, samples])
        rise, self._rise_left = np.split(self._rise_left, [len(samples)])
        audio[len(self._held) :][: len(rise)] *= rise
        edge = max(0, len(audio) - len(self._rise))
        body, tail = audio[:edge], audio[edge:]
        if not ends_segment:
            self._held = tail
            return body
        tail *= self._rise[: len(tail)][::-1]
        self._held = self._rise[:0]
        self._rise_left = self._rise
        return audio
