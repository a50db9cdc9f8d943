"""The errors that callers may catch."""


class TalkerError(Exception):
    """The base of this package's errors. The message is written for the user."""


class RequestError(TalkerError, ValueError):
    """A request that cannot be spoken as it stands. Over HTTP it is a 400."""


class TooLongError(RequestError):
    """A text that does not fit the context."""


class CheckpointError(TalkerError):
    """A model that cannot be found, downloaded or read."""


class GenerationError(TalkerError):
    """A request that was accepted and then failed."""
