"""`ServedSession`: applies a call's key and limits to a session, and meters what it speaks."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from voxcpm2_talker.errors import (
    CharacterLimitError,
    GenerationError,
    RequestError,
    StreamLimitError,
    TooLongError,
)
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.server.callers.keys import Keys
from voxcpm2_talker.server.callers.limits import Limits, Reservation
from voxcpm2_talker.server.calls import Call
from voxcpm2_talker.server.usage.meter import Meter
from voxcpm2_talker.synthesis.events import Audio, Event, SentenceEnd, SentenceStart
from voxcpm2_talker.synthesis.session import Pace, SynthesisSession
from voxcpm2_talker.synthesis.source import SpeechSource


class ServedSession(SynthesisSession):
    """The session of every protocol. Its `meter` counts usage, and its reservation the limits.

    A limit or a removed key fails the session, which each protocol reports as the turn's error.
    A live chunk counts as sent once the next event is asked for. Whoever sends a buffered reply
    tells the `meter`.
    """

    def __init__(
        self,
        source: SpeechSource,
        request: Request,
        pace: Pace,
        call: Call,
        *,
        keys: Keys,
        limits: Limits,
        meter: Meter | None = None,
        **options: Any,
    ) -> None:
        """`meter` is for a request that began before its session, and has counted its text."""
        self.call = call
        self.meter = meter or call.open_meter()
        options |= {"caller": call.caller, "request_id": call.id, "span": self.meter.span}
        try:
            super().__init__(source, request, pace, **options)
        except Exception as error:
            self.meter.fail(error)
            raise
        self._keys = keys
        self._reservation = Reservation(limits, call)
        self._playback = self._live_stream.measured
        self._sentence_length = 0  # of the one that is being spoken
        self._was_iterated = False
        self._has_outcome = False
        if meter is None:
            self.meter.add_text(self.text.unspoken)
        self._reserve_text(self.text.unspoken)

    def push(self, text: str) -> None:
        """Adds text that fits the caller's limit. A session that has ended drops it."""
        self._reserve_text(len(text))
        if self._has_ended:
            return
        try:
            super().push(text)
        except RequestError:
            self._reservation.refund(len(text))
            raise
        self.meter.add_text(len(text))

    async def cut(self) -> None:
        with self._recording_errors():
            await super().cut()

    async def prepare(self, has_begun: bool = False) -> None:
        """Takes one of the caller's streams, and then asks for admission."""
        if self._is_prepared:
            return
        self._check_key()
        if not self._has_ended:
            try:
                self._reservation.take_stream(is_shared=has_begun or self._pace != "live")
            except StreamLimitError as error:
                self.fail(error)
        if self._failure:
            raise self._failure
        with self._recording_errors():
            await super().prepare(has_begun)

    def fail(self, error: Exception) -> None:
        """Fails the session. The first error stands, since later ones follow from it."""
        if self._failure:
            return
        self._close_reservation(error)
        if not self._is_cancelled:
            self.meter.record_error(error)
        if not self._was_iterated:  # and perhaps it never will be
            self.meter.stop()
        super().fail(error)

    def cancel(self) -> None:
        self._close_reservation(None)
        self._record_outcome("cancelled")
        super().cancel()
        self.meter.stop()

    @property
    def _has_ended(self) -> bool:
        return self._is_cancelled or self._failure is not None

    async def _next_event(self) -> Event | None:
        self._check_key()
        self._was_iterated = True
        if self._pace == "live":
            self.meter.record_sent()
        asked_at = time.monotonic() if self._playback.has_begun else 0
        try:
            event = await super()._next_event()
        except Exception as error:
            self._record_failure(error)
            self._close_reservation(error)
            raise
        if event is None and not self._is_cancelled:
            self._record_outcome("done")
            self.meter.record_all_made()
        elif isinstance(event, SentenceStart):
            self._sentence_length = len(event.text)
            self.meter.drop_unsent()  # of a sentence that failed
        elif isinstance(event, SentenceEnd) and event.error:
            self._record_failure(event.error)
            self._reservation.refund(self._sentence_length)
        elif isinstance(event, Audio) and len(event.samples):
            self._record_audio(len(event.samples) / self.sample_rate, asked_at)
        return event

    def _check_key(self) -> None:
        if error := self._keys.recheck(self.call):
            self.fail(error)

    def _reserve_text(self, characters: int) -> None:
        """Counts text against the caller's limit, or fails the session."""
        self._check_key()
        if self._has_ended:
            return
        earlier = self._reservation.characters
        try:
            self._reservation.take_characters(characters)
        except TooLongError as error:
            self.fail(error)
        except CharacterLimitError as error:
            self._close_reservation(error)  # first, since the refund shortens the client's wait
            self.fail(self._reservation.refusal(earlier + characters, has_pieces=earlier > 0))

    def _close_reservation(self, error: Exception | None) -> None:
        """Frees the stream, and refunds the text that was not cut, or all of a free session's.

        A failure is free, unless the client caused it after getting audio: a turn could otherwise
        be spoken for nothing by running it into the limit.
        """
        is_all_or_nothing = self._pace == "whole" and not self.text.gives_sentences
        got_audio = self.meter.has_audio and not is_all_or_nothing
        is_free_failure = isinstance(error, GenerationError if got_audio else Exception)
        is_free = is_free_failure or not self._is_prepared
        self._reservation.close(self._reservation.characters if is_free else self.text.unspoken)

    def _record_audio(self, seconds: float, asked_at: float) -> None:
        self.meter.record_made(seconds)
        if self._pace == "live":
            owed_since = max(asked_at, self.busy_since)
            self.call.record_audio(self._playback, seconds, owed_since, time.monotonic())

    def _record_failure(self, error: Exception) -> None:
        self._record_outcome("failed")
        self.meter.record_error(error)

    def _record_outcome(self, outcome: str) -> None:
        """Tells the call the session's first outcome. One that was never iterated has none."""
        if self._was_iterated and not self._has_outcome:
            self._has_outcome = True
            self.call.record_outcome(outcome)

    @contextmanager
    def _recording_errors(self) -> Iterator[None]:
        """Tells the meter of an error at once, since the `cancel` that follows ends the meter."""
        try:
            yield
        except Exception as error:
            self.meter.record_error(error)
            raise
