"""Adds each request that has ended to its caller's totals, the metrics and the usage log."""

from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from voxcpm2_talker.inputs.request import Caller
from voxcpm2_talker.server import metrics
from voxcpm2_talker.server.usage.log import UsageLog

Outcome = Literal["done", "cancelled", "failed", "refused"]

MAX_NAMED_CALLERS = 256  # in the metrics, since a scrape of every series holds up the event loop
OTHERS = "(others)"
DIGITS = 6  # of seconds, which tells one sample from the next


@dataclass(frozen=True)
class Record:
    """One request, as the usage log has it. No field may hold a string that a client chose."""

    request_id: str
    index: int  # among the requests of its socket or batch
    caller: str
    route: str
    outcome: Outcome
    characters: int
    audio_seconds: float


@dataclass
class Totals:
    characters: int = 0
    audio_seconds: float = 0.0
    requests: int = 0

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"audio_seconds": round(self.audio_seconds, DIGITS)}


class Accounts:
    """Every caller's usage since this process started. Use it only on the event loop."""

    def __init__(self, log_path: Path | None = None) -> None:
        self._since = _now()
        self._log = UsageLog(log_path) if log_path else None
        self._totals: dict[str, Totals] = {}
        self._named: set[str] = set()

    def add(self, record: Record) -> None:
        totals = self._totals.setdefault(record.caller, Totals())
        totals.requests += record.outcome != "refused"
        totals.characters += record.characters
        totals.audio_seconds += record.audio_seconds
        label = self._label_of(record.caller)
        metrics.CALLER_REQUESTS.labels(label, record.outcome).inc()
        metrics.CALLER_CHARACTERS.labels(label).inc(record.characters)
        metrics.CALLER_AUDIO.labels(label).inc(record.audio_seconds)
        if self._log:
            self._log.add({"time": _now(), **vars(record)})

    def report_for(self, caller: Caller) -> dict[str, Any]:
        """Returns the caller's own totals, and for an administrator everyone's as well."""
        own = self._totals.get(caller.name, Totals())
        report = {"caller": caller.name, **own.as_json(), "since": self._since}
        if caller.is_admin:
            report["callers"] = {name: each.as_json() for name, each in self._totals.items()}
        return report

    def close(self) -> None:
        if self._log:
            self._log.close()

    def _label_of(self, name: str) -> str:
        if len(self._named) < MAX_NAMED_CALLERS:
            self._named.add(name)
        return name if name in self._named else OTHERS


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
