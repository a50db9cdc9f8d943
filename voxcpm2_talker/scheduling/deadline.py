"""When a generation's audio is needed. This is all that an engine learns of a live stream."""

from typing import NamedTuple


class Deadline(NamedTuple):
    """A deadline in relative times, since the engine may be on a host with another clock."""

    live_stream: str
    order: int  # among the live stream's generations, which play from the lowest up
    lead: float  # seconds of audio, at least, that the stream has buffered before this generation
    patch_seconds: float  # how long a patch plays, after `speed`
