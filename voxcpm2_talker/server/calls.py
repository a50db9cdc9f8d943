"""`Call`: one connection's caller, its requests' meters, its wait for audio and its gaps."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.inputs.request import ANONYMOUS, Caller
from voxcpm2_talker.scheduling.playback import Playback
from voxcpm2_talker.server import metrics
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.usage.accounts import Accounts, Record
from voxcpm2_talker.server.usage.meter import Meter
from voxcpm2_talker.synthesis.spans import NO_SPAN, Span

CLIENT_BUFFER_SECONDS = 0.2
UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@dataclass(eq=False)
class Call:
    """One HTTP exchange, or one socket from its opening to its close."""

    id: str
    caller: Caller = ANONYMOUS
    key_hash: str | None = field(default=None, repr=False)  # of the key that it came with
    first_audio: float | None = None  # None if nothing was streamed
    underrun: float = 0
    _outcomes: Counter[str] = field(default_factory=Counter)
    _route: str = ""
    _accounts: Accounts | None = None  # None on a route that does not speak
    _span: Span = NO_SPAN
    _meters: list[Meter] = field(default_factory=list)  # that have not ended
    _meter_count: int = 0

    @property
    def opaque_id(self) -> str:
        """The id if it is a UUID, or else its hash, since a client may have put text in it."""
        if UUID.fullmatch(self.id):
            return self.id
        return f"sha256:{hashlib.sha256(self.id.encode()).hexdigest()[:32]}"

    def begin(self, route: str, accounts: Accounts, span: Span) -> None:
        """Has the call's requests charged to `accounts`, and traced below `span`."""
        self._route = route
        self._accounts = accounts
        self._span = span
        span.set(caller=self.caller.name, request_id=self.opaque_id)

    def open_meter(self, characters: int = 0) -> Meter:
        """Starts a request. It ends with the call at the latest."""
        index = self._meter_count
        meter = Meter(index, self._span.child("speech", index=index), self._add_to_accounts)
        meter.add_text(characters)
        self._meters.append(meter)
        self._meter_count += 1
        return meter

    @contextmanager
    def opening_a_turn(self) -> Iterator[None]:
        """Records a turn that is refused before it has a meter."""
        count = self._meter_count
        try:
            yield
        except (ApiError, TalkerError) as error:
            if self._meter_count == count:
                self.open_meter().fail(error)
            raise

    def _add_to_accounts(self, meter: Meter) -> None:
        """Records a request that has ended. A turn that never had text or an error is none."""
        assert meter.outcome
        self._meters.remove(meter)
        if self._accounts and (meter.characters or meter.outcome in ("refused", "failed")):
            names = self.opaque_id, meter.index, self.caller.name, self._route
            self._accounts.add(Record(*names, meter.outcome, meter.characters, meter.audio_seconds))

    def record_outcome(self, outcome: str) -> None:
        """Counts a session that has ended, for the metrics and the call's line in the log."""
        self._outcomes[outcome] += 1
        metrics.SPEECHES.labels(outcome).inc()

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

    def end(self, status: int | None = None) -> str:
        """Ends the call's requests and its span, and returns the end of its line in the log."""
        error = ApiError(status, "") if status and status >= 400 else None
        if error and not self._meter_count:
            self.open_meter()
        for meter in self._meters.copy():
            if error:
                meter.record_error(error)
            meter.end()
        if status:
            self._span.set(status=status)
        self._span.end("failed" if error and error.status >= 500 else None)
        said = [f"{count} {outcome}" for outcome, count in sorted(self._outcomes.items())]
        if self.first_audio is not None:
            metrics.CALLS.labels("some" if self.underrun else "none").inc()
            said += [f"first audio {self.first_audio:.3f} s", f"underrun {self.underrun:.3f} s"]
        return "".join(f", {each}" for each in said)
