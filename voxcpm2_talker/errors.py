"""The errors that callers may catch, and a helper for their messages."""

from collections.abc import Iterable

MAX_NAMES_IN_ERROR = 40


class TalkerError(Exception):
    """The base of this package's errors. The message is written for the user."""


class RequestError(TalkerError, ValueError):
    """A request that cannot be spoken as it stands. Over HTTP it is a 400."""


class TooLongError(RequestError):
    """A text that does not fit the context, or is past the limit on length."""


class CheckpointError(TalkerError):
    """A model that cannot be found, downloaded or read."""


class GenerationError(TalkerError):
    """A request that was accepted and then failed."""


class ReplicaLostError(GenerationError):
    """A generation whose engine died under it. Another replica may still make it."""


class QueueFullError(TalkerError):
    """A server that has as many requests in flight as it takes. Over HTTP it is a 429."""

    limited = "requests in flight (--max-num-queued-reqs)"

    def __init__(self, limit: int | None) -> None:
        super().__init__(f"the server is at its limit of {limit} {self.limited}; try again shortly")


class OverloadedError(QueueFullError):
    """A server on which one more stream would make the others stutter."""

    limited = "live streams (--max-live-streams)"


class CallerLimitError(TalkerError):
    """A caller that is at a limit of its own. Over HTTP it is a 429, with this `Retry-After`."""

    def __init__(self, message: str, retry_after: int = 1) -> None:
        super().__init__(message)
        self.retry_after = retry_after


class StreamLimitError(CallerLimitError):
    """A caller that has as many streams as its `--max-streams`."""


class CharacterLimitError(CallerLimitError):
    """A caller whose `--chars-per-minute` has no room for a text yet."""


def first_names(known: Iterable[str]) -> str:
    """Lists names in order for an error's message, and leaves out those past the limit."""
    names = sorted(known)
    more = ", ..." if len(names) > MAX_NAMES_IN_ERROR else ""
    return ", ".join(names[:MAX_NAMES_IN_ERROR]) + more
