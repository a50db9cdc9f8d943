"""When a generation's audio is needed. This is all that an engine learns of a listener."""

from typing import NamedTuple


class Deadline(NamedTuple):
    """It has no clock's time in it, since the engine may be on another host."""

    live_stream: str
    order: int  # among the listener's generations, which it plays from the lowest up
    lead: float  # seconds of audio that it has before this one, at least
    patch_seconds: float  # for which a patch plays, after `speed`
