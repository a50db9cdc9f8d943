"""The playback clock, which the schedulers, the sessions and the metrics all use."""

import math


class Playback:
    """Models a client that plays all audio as soon as it has it."""

    def __init__(self) -> None:
        self.runs_out_at = -math.inf

    @property
    def has_begun(self) -> bool:
        return self.runs_out_at > -math.inf

    def add(self, seconds: float, now: float) -> None:
        """Queues audio that arrives at `now`."""
        if seconds:
            self.runs_out_at = max(self.runs_out_at, now) + seconds

    def lead(self, now: float) -> float:
        """Returns the seconds that are still to be played, or minus those of the current gap."""
        return self.runs_out_at - now
