"""Designs a built-in voice: requests a few generations, and picks one as its reference clip."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.solver import DEFAULT_SOLVER
from voxcpm2_talker.voices.built_in import BUILT_IN_VOICES

SCRIPT = "Hello, and thank you for listening. This is how I sound when I read aloud. "
ATTEMPTS = 3
MAX_PATCHES = 75  # 12 s, where the script needs about 5
MIN_SECONDS = 2
FALLBACK_SECONDS = 5  # a generation that never stops goes wrong towards its end
MIN_LOUDNESS = 0.003  # RMS: -50 dB


class Design:
    def __init__(self, name: str) -> None:
        self.name = name
        self.is_good = False
        self._best: tuple[Samples, int] | None = None

    def requests(self) -> Iterator[Request]:
        """Yields requests until one is good. Pass each one's audio to `add` before the next."""
        spec = BUILT_IN_VOICES[self.name]
        for attempt in range(ATTEMPTS):
            if not self.is_good:
                yield Request(
                    SCRIPT.strip(),
                    instructions=spec.description,
                    seed=spec.seed + attempt,
                    max_new_tokens=MAX_PATCHES,
                    segment_chars=0,
                    **asdict(DEFAULT_SOLVER),  # the clip is kept, and serves every preset
                )

    def add(self, samples: Samples, rate: int, is_capped: bool) -> None:
        """Keeps a generation if it is the best so far."""
        start = samples[: FALLBACK_SECONDS * rate]
        if not np.isfinite(samples).all() or not _is_audible(start):
            return
        if not is_capped and len(samples) >= MIN_SECONDS * rate:
            self._best = samples, rate
            self.is_good = True
        elif self._best is None or len(start) > len(self._best[0]):
            self._best = start, rate

    def clip(self) -> tuple[Samples, int]:
        """Returns the good generation or, as a fallback, the start of the longest audible one."""
        if self._best is None:
            raise GenerationError(
                f"voice {self.name!r} cannot be designed: {ATTEMPTS} generations were silent. "
                "Save a clip under that name"
            )
        return self._best


def _is_audible(samples: Samples) -> bool:
    return len(samples) > 0 and float(samples.std()) >= MIN_LOUDNESS
