"""Where a listener has got to, if it plays all audio as soon as it has it."""

import math


class Playback:
    def __init__(self) -> None:
        self.runs_out_at = -math.inf

    def add(self, seconds: float, now: float) -> None:
        if seconds:
            self.runs_out_at = max(self.runs_out_at, now) + seconds
