"""Measures each call: the wait for audio, the gaps in it, and how each session ended."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from voxcpm2_talker.inputs.request import ANONYMOUS, Caller, Request
from voxcpm2_talker.scheduling.playback import Playback
from voxcpm2_talker.server import metrics
from voxcpm2_talker.synthesis.events import Audio, Event, SentenceEnd
from voxcpm2_talker.synthesis.session import Pace, SynthesisSession
from voxcpm2_talker.synthesis.source import SpeechSource

CLIENT_BUFFER_SECONDS = 0.2


@dataclass(eq=False)
class Call:
    """One request, or one socket from its opening to its close."""

    id: str
    caller: Caller = ANONYMOUS
    first_audio: float | None = None  # None if nothing was streamed
    underrun: float = 0
    outcomes: Counter[str] = field(default_factory=Counter)

    def record_audio(
        self, playback: Playback, seconds: float, owed_since: float, now: float
    ) -> None:
        """Adds a chunk to one turn's playback, and counts the gap that a client would have had.

        Before `owed_since` the client had sent no text or was not reading, which is no gap.
        """
        if not playback.has_begun:
            metrics.FIRST_AUDIO.observe(now - owed_since)
            if self.first_audio is None:
                self.first_audio = now - owed_since
            playback.runs_out_at = now + CLIENT_BUFFER_SECONDS
        elif playback.lead(owed_since) < 0:
            playback.runs_out_at = owed_since + CLIENT_BUFFER_SECONDS
        gap = -playback.lead(now)
        if gap > 0:
            metrics.UNDERRUN.inc(gap)
            self.underrun += gap
        playback.add(seconds, now)

    def end(self) -> str:
        """Counts the call in the metrics, and returns the end of its line in the log."""
        said = [f"{count} {outcome}" for outcome, count in sorted(self.outcomes.items())]
        if self.first_audio is not None:
            metrics.CALLS.labels("some" if self.underrun else "none").inc()
            said += [f"first audio {self.first_audio:.3f} s", f"underrun {self.underrun:.3f} s"]
        return "".join(f", {each}" for each in said)


class MeteredSession(SynthesisSession):
    """A session that reports to its call. One that was never iterated reports nothing."""

    def __init__(
        self, source: SpeechSource, request: Request, pace: Pace, call: Call, **options: Any
    ) -> None:
        super().__init__(source, request, pace, caller=call.caller, request_id=call.id, **options)
        self._call = call
        self._playback = self._live_stream.measured
        self._was_iterated = False
        self._is_counted = False

    async def _next_event(self) -> Event | None:
        self._was_iterated = True
        asked_at = time.monotonic() if self._playback.has_begun else 0
        try:
            event = await super()._next_event()
        except Exception:
            self._count("failed")
            raise
        if event is None:
            self._count("done")
        elif isinstance(event, SentenceEnd) and event.error:
            self._count("failed")
        elif isinstance(event, Audio) and len(event.samples) and self._pace == "live":
            owed_since = max(asked_at, self.busy_since)
            seconds = event.end - event.start
            self._call.record_audio(self._playback, seconds, owed_since, time.monotonic())
        return event

    def cancel(self) -> None:
        self._count("cancelled")
        super().cancel()

    def _count(self, outcome: str) -> None:
        if self._was_iterated and not self._is_counted:
            self._is_counted = True
            self._call.outcomes[outcome] += 1
            metrics.SPEECHES.labels(outcome).inc()
