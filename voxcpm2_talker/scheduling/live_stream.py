"""The server's view of a client that plays audio as it is made."""

import math
import secrets
from typing import NamedTuple

from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, PATCH_SECONDS, SolverWork
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.playback import Playback
from voxcpm2_talker.solver import SolverSettings

PAUSE_SECONDS = 2.0  # for which a stream that has stopped reading or writing keeps its share


class Demand(NamedTuple):
    work: SolverWork  # for each patch
    patch_seconds: float  # for which a patch plays


class LiveStream:
    """The playback of one streamed request or one turn."""

    def __init__(self, speed: float = 1) -> None:
        self.name = secrets.token_hex(8)
        self.demand = Demand(DEFAULT_WORK, PATCH_SECONDS / speed)
        self.playback = Playback()
        self.measured = Playback()  # for the metrics, which allow for the client's buffer
        self._speed = speed
        self.permits = 0  # that it holds or waits for
        self.is_gone = False
        self._active_at = -math.inf

    def ask_for(self, solver: SolverSettings, rate: float = 1) -> None:
        """Sets what admission reserves. `rate` multiplies the speed, for the fastest segment."""
        self.demand = Demand(SolverWork.of(solver), PATCH_SECONDS / (self._speed * rate))

    def record_sent(self, seconds: float, now: float) -> None:
        """Records that these seconds of the model's audio have been sent to the client."""
        self.playback.add(seconds / self._speed, now)
        self._active_at = now

    def deadline(self, order: int, unsent: float, now: float, rate: float = 1) -> Deadline:
        """Returns a segment's deadline. `unsent` is the seconds before it that wait to be sent."""
        lead = max(0.0, self.playback.lead(now)) + unsent / self._speed
        return Deadline(self.name, order, lead, PATCH_SECONDS / (self._speed * rate))

    def is_active(self, now: float) -> bool:
        return not self.is_gone and (self.permits > 0 or now < self._active_at + PAUSE_SECONDS)

    def leave(self) -> None:
        self.is_gone = True
