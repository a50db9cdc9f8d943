"""What a caller lives through: the wait for audio, the gaps in it, and how each speech ended."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from voxcpm2_talker.server import metrics
from voxcpm2_talker.synthesis.segment_queue import Audio
from voxcpm2_talker.synthesis.session import SynthesisSession

PLAYER_BUFFER_SECONDS = 0.2


@dataclass(eq=False)
class Call:
    """One request, or one socket from its opening to its close."""

    id: str
    first_audio: float | None = None  # None if nothing was streamed
    underrun: float = 0
    outcomes: Counter[str] = field(default_factory=Counter)

    def end(self) -> str:
        """Counts it, and gives what its line in the log says of it."""
        said = [f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items())]
        if self.first_audio is not None:
            metrics.CALLS.labels("some" if self.underrun else "none").inc()
            said += [f"first audio {self.first_audio:.3f} s", f"underrun {self.underrun:.3f} s"]
        return "".join(f", {each}" for each in said)


class Player:
    """Plays one turn of a call, as a client with a small buffer would."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._runs_out_at: float | None = None

    def play(self, seconds: float, owed_since: float, now: float) -> None:
        """Before `owed_since` the client had sent no text or was not reading, which is no gap."""
        if self._runs_out_at is None:
            metrics.FIRST_AUDIO.observe(now - owed_since)
            if self._call.first_audio is None:
                self._call.first_audio = now - owed_since
            self._runs_out_at = now + PLAYER_BUFFER_SECONDS
        elif owed_since > self._runs_out_at:
            self._runs_out_at = owed_since + PLAYER_BUFFER_SECONDS
        if (gap := now - self._runs_out_at) > 0:
            metrics.UNDERRUN.inc(gap)
            self._call.underrun += gap
        self._runs_out_at = max(self._runs_out_at, now) + seconds


class MeteredSession(SynthesisSession):
    """Tells its call what its listener got. One that nobody listened to tells nothing."""

    def __init__(
        self, *session: Any, call: Call, player: Player | None, speed: float, **parts: Any
    ) -> None:
        """A reply that is buffered has no `player`."""
        super().__init__(*session, speed=speed, **parts)
        self._call, self._player, self._speed = call, player, speed
        self._has_listener = self._is_counted = False

    async def _next_audio(self) -> Audio | None:
        self._has_listener, asked_at = True, time.monotonic() if self.seconds else 0
        try:
            audio = await super()._next_audio()
        except Exception:
            self._count("failed")
            raise
        if audio is None:
            self._count("done")
        elif self._player and len(audio.samples):
            seconds = len(audio.samples) / self.sample_rate / self._speed
            self._player.play(seconds, max(asked_at, self.busy_since), time.monotonic())
        return audio

    def cancel(self) -> None:
        self._count("cancelled")
        super().cancel()

    def _count(self, outcome: str) -> None:
        if self._has_listener and not self._is_counted:
            self._is_counted = True
            self._call.outcomes[outcome] += 1
            metrics.SPEECHES.labels(outcome).inc()
