"""Someone who plays a text as it is made, as the server sees them."""

import itertools
import math
import secrets
from typing import NamedTuple

from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, PATCH_SECONDS, SolverWork
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.playback import Playback
from voxcpm2_talker.solver import SolverSettings

SEGMENTS_A_SESSION = 1 << 24  # more than any text has
PAUSE_SECONDS = 2.0  # for which one that has stopped reading or writing keeps its share


class Demand(NamedTuple):
    work: SolverWork  # for each patch
    patch_seconds: float  # for which a patch plays


class LiveStream:
    """One request or one turn. The sessions of a turn's sentences share it."""

    def __init__(self, speed: float = 1) -> None:
        self.name = secrets.token_hex(8)
        self.demand = Demand(DEFAULT_WORK, PATCH_SECONDS / speed)
        self.playback, self._speed = Playback(), speed
        self.places = 0  # in the queue, that it holds or waits for
        self.is_gone = False
        self._active_at = -math.inf
        self._sessions = itertools.count(step=SEGMENTS_A_SESSION)

    def ask_for(self, solver: SolverSettings) -> None:
        self.demand = self.demand._replace(work=SolverWork.of(solver))

    def next_session(self) -> int:
        """The `order` of its first segment."""
        return next(self._sessions)

    def hear(self, seconds: float, now: float) -> None:
        self.playback.add(seconds / self._speed, now)
        self._active_at = now

    def deadline(self, order: int, unsent: float, now: float) -> Deadline:
        """`unsent` is the seconds of earlier audio that are made, and not yet handed out."""
        lead = max(0.0, self.playback.runs_out_at - now) + unsent / self._speed
        return Deadline(self.name, order, lead, self.demand.patch_seconds)

    def is_active(self, now: float) -> bool:
        return not self.is_gone and (self.places > 0 or now < self._active_at + PAUSE_SECONDS)

    def leave(self) -> None:
        self.is_gone = True
