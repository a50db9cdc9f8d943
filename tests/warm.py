"""Fills Numba's caches before the workers start: `python -m tests.warm`.

Two processes that compile librosa at once can leave a cache that crashes all who call it.
"""

import librosa
import numpy as np

from voxcpm2_talker import Engine

if __name__ == "__main__":
    tone = librosa.tone(220, duration=1).astype(np.float32)
    librosa.yin(tone, fmin=60, fmax=400)
    librosa.feature.rms(y=tone)
    Engine("demo", device="cpu")
