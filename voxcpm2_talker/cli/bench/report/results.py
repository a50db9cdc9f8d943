"""A run's results, as its JSON file holds them."""

from dataclasses import dataclass, field

from voxcpm2_talker.cli.bench.figures import Figures
from voxcpm2_talker.cli.bench.limit import Limit


@dataclass(frozen=True)
class Line:
    """One scenario's result on one target."""

    target: str
    scenario: str
    streams: int
    figures: Figures | None  # None if any request failed, since the rest would flatter it
    errors: list[str]
    share_of_limit: float | None


@dataclass(frozen=True)
class AgentLine:
    """The `agent` scenario's median times on one server."""

    target: str
    turns: int
    http_first_audio: float
    first_audio: float
    cancel_to_silence: float
    first_audio_after_cancel: float


@dataclass(frozen=True)
class ProtocolLine:
    """The `protocols` scenario's median time through one protocol of one server."""

    target: str
    protocol: str
    turns: int
    first_audio: float


@dataclass(frozen=True)
class CallersLine:
    """The `callers` scenario's median times to first audio."""

    target: str
    callers: int
    turns: int
    without_keys: float
    with_keys: float


@dataclass(frozen=True)
class ListenerLine:
    """How live streams fared beside one background load."""

    beside: str
    calls: int
    refused: int
    silences: int
    silent: float
    first_audio_p50: float
    first_audio_max: float

    @property
    def is_flawless(self) -> bool:
        return not (self.refused or self.silences)


@dataclass(frozen=True)
class ListenerTable:
    """The `listeners` scenario's results on one server."""

    target: str
    lines: list[ListenerLine]  # the first is of a stream alone
    streams_without_a_gap: int
    audio_per_second: float  # of buffered requests, with no live stream


@dataclass
class Results:
    machine: dict[str, str]
    limit: Limit | None = None
    notes: list[str] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    agents: list[AgentLine] = field(default_factory=list)
    protocols: list[ProtocolLine] = field(default_factory=list)
    listeners: list[ListenerTable] = field(default_factory=list)
    callers: CallersLine | None = None

    @property
    def failed(self) -> bool:
        return any(line.errors for line in self.lines)
