"""`Meter`: counts one request's text and the audio that was sent, and decides its outcome."""

from collections.abc import Callable

from voxcpm2_talker.errors import CallerLimitError, QueueFullError, RequestError
from voxcpm2_talker.server.errors import ApiError
from voxcpm2_talker.server.usage.accounts import DIGITS, Outcome
from voxcpm2_talker.synthesis.spans import Span


class Meter:
    """Meters a text over HTTP, an item of a batch, or a turn on a socket.

    Audio is first made, and is charged only once a protocol has written it to the connection.
    """

    def __init__(self, index: int, span: Span, on_end: Callable[["Meter"], None]) -> None:
        self.index = index
        self.span = span
        self.characters = 0
        self.audio_seconds = 0.0  # that were sent
        self.has_audio = False  # whether any was made
        self.outcome: Outcome | None = None  # until it has ended
        self._on_end = on_end
        self._unsent = 0.0
        self._first_audio: Span | None = None  # while it is awaited
        self._is_all_made = False
        self._error: Exception | None = None

    def add_text(self, characters: int) -> None:
        if characters and not self.characters and not self.outcome:
            self._first_audio = self.span.child("first_audio")
        self.characters += characters

    def record_made(self, seconds: float) -> None:
        self.has_audio = True
        self._unsent += seconds
        if self._first_audio:
            self._first_audio.end()
            self._first_audio = None

    def record_all_made(self) -> None:
        self._is_all_made = True

    def record_sent(self, share: float = 1) -> None:
        """Charges this share of the audio that was made and not yet sent."""
        seconds = share * self._unsent
        self.audio_seconds += seconds
        self._unsent -= seconds
        if self._is_all_made and not self._unsent:
            self.end()

    def drop_unsent(self) -> None:
        self._unsent = 0.0

    def record_error(self, error: Exception) -> None:
        self._error = self._error or error

    def fail(self, error: Exception) -> None:
        self.record_error(error)
        self.end()

    def stop(self) -> None:
        """Ends the request, unless its reply is whole and has yet to be sent."""
        if self._error or not (self._is_all_made and self._unsent):
            self.end()

    def end(self) -> None:
        """Ends the request, and charges it. Only the first call counts."""
        if self.outcome:
            return
        self.outcome = self._outcome()
        self.audio_seconds = round(self.audio_seconds, DIGITS)
        if self.outcome in ("refused", "failed") and not self.audio_seconds:
            self.characters = 0
        error = None if self.outcome == "done" else self._error
        if self._first_audio:
            self._first_audio.end(self.outcome, error)
        self.span.set(characters=self.characters, audio_seconds=self.audio_seconds)
        self.span.end(self.outcome, error)
        self._error = self._first_audio = None  # a traceback holds the session
        self._on_end(self)

    def _outcome(self) -> Outcome:
        if self._error:
            return "refused" if _is_refusal(self._error) and not self.has_audio else "failed"
        return "done" if self._is_all_made and not self._unsent else "cancelled"


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, ApiError):
        return error.status < 500 or error.status == 503
    return isinstance(error, RequestError | QueueFullError | CallerLimitError)
