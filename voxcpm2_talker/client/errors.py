"""The ways in which a call to a server fails."""

from voxcpm2_talker.errors import GenerationError, RequestError, TalkerError


class StatusError(TalkerError):
    """An answer other than 200."""

    def __init__(self, url: str, status: int, message: str) -> None:
        super().__init__(f"{url} answered {status}: {message!r:.300}")
        self.status = status


class RejectedError(StatusError, RequestError):
    """A status below 500, which includes a redirect."""


class BusyError(RejectedError):
    """A 429. `retry_after` is the number of seconds to wait before the next attempt."""

    def __init__(self, url: str, message: str, retry_after: float) -> None:
        super().__init__(url, 429, message)
        self.retry_after = retry_after


class ServerError(StatusError, GenerationError):
    """A status of 500 or above."""


class UnreachableError(GenerationError):
    """A connection that could not be made, timed out, or was lost before the answer's end."""


class BadAnswerError(TalkerError):
    """A 200 whose body is not what a speech server sends."""
