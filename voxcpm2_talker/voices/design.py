"""The takes that design a built-in voice, and the choice among them. The host speaks them."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np

from voxcpm2_talker.audio.clips import Samples
from voxcpm2_talker.errors import GenerationError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.solver import DEFAULT_SOLVER
from voxcpm2_talker.voices.built_in import SKETCHES

SCRIPT = "Hello, and thank you for listening. This is how I sound when I read aloud. "
ATTEMPTS = 3
MAX_PATCHES = 75  # 12 s, where the script takes about 5
MIN_SECONDS = 2
MAKESHIFT_SECONDS = 5  # a take that never stops goes wrong towards its end
MIN_LOUDNESS = 0.003  # RMS: -50 dB


class Design:
    def __init__(self, name: str) -> None:
        self.name = name
        self.is_good = False
        self._best: tuple[Samples, int] | None = None

    def requests(self) -> Iterator[Request]:
        """The host speaks each, and hands it to `hear` before it asks for the next."""
        sketch = SKETCHES[self.name]
        for attempt in range(ATTEMPTS):
            if not self.is_good:
                yield Request(
                    SCRIPT.strip(),
                    instructions=sketch.description,
                    seed=sketch.seed + attempt,
                    max_new_tokens=MAX_PATCHES,
                    segment_chars=0,
                    **asdict(DEFAULT_SOLVER),  # the clip is kept, and serves every preset
                )

    def hear(self, samples: Samples, rate: int, is_capped: bool) -> None:
        start = samples[: MAKESHIFT_SECONDS * rate]
        if not np.isfinite(samples).all() or not _is_audible(start):
            return
        if not is_capped and len(samples) >= MIN_SECONDS * rate:
            self._best, self.is_good = (samples, rate), True
        elif self._best is None or len(start) > len(self._best[0]):
            self._best = start, rate

    def clip(self) -> tuple[Samples, int]:
        """The good take, or failing that a makeshift."""
        if self._best is None:
            raise GenerationError(
                f"voice {self.name!r} cannot be designed: {ATTEMPTS} takes were silent. "
                "Save a clip under that name"
            )
        return self._best


def _is_audible(samples: Samples) -> bool:
    return len(samples) > 0 and float(samples.std()) >= MIN_LOUDNESS
