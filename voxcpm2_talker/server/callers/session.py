"""Applies a caller's key and limits to a session, whatever its protocol."""

from contextlib import ExitStack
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
from voxcpm2_talker.server.callers.limits import Limits
from voxcpm2_talker.server.calls import Call, MeteredSession
from voxcpm2_talker.synthesis.events import Audio, Event, SentenceEnd, SentenceStart
from voxcpm2_talker.synthesis.session import Pace
from voxcpm2_talker.synthesis.source import SpeechSource


class LimitedSession(MeteredSession):
    """A session that is charged for its text as it arrives, and holds a stream once prepared.

    A limit or a removed key fails the session, which each protocol reports as the turn's error.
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
        **options: Any,
    ) -> None:
        super().__init__(source, request, pace, call, **options)
        self.call = call
        self._keys = keys
        self._limits = limits
        self._charged = 0
        self._stream_hold: ExitStack | None = None
        self._has_yielded_audio = False
        self._is_all_or_nothing = pace == "whole" and not self.text.gives_sentences
        self._sentence_length = 0
        self._charge(self.text.unspoken)

    def push(self, text: str) -> None:
        """Charges text and adds it. A session that has failed drops it."""
        charged_before = self._charged
        self._charge(len(text))
        if not (self._failure or self._is_cancelled):
            try:
                super().push(text)
            except RequestError:
                self._refund(self._charged - charged_before)
                raise

    async def prepare(self, has_begun: bool = False) -> None:
        self._check_key()
        if not (self._failure or self._is_cancelled or self._stream_hold):
            self._take_stream(is_shared=has_begun or self._pace != "live")
        if self._failure:
            raise self._failure
        await super().prepare(has_begun)

    def fail(self, error: Exception) -> None:
        """Fails the session. The first error stands, since later ones follow from it."""
        if not self._failure:
            self._settle(error)
            super().fail(error)

    def cancel(self) -> None:
        self._settle(None)
        super().cancel()

    async def _next_event(self) -> Event | None:
        self._check_key()
        try:
            event = await super()._next_event()
        except Exception as error:
            self._settle(error)
            raise
        if isinstance(event, SentenceEnd) and event.error:
            self._refund(self._sentence_length)
        elif isinstance(event, SentenceStart):
            self._sentence_length = len(event.text)
        self._has_yielded_audio |= isinstance(event, Audio)
        return event

    def _check_key(self) -> None:
        if error := self._keys.recheck(self.call):
            self.fail(error)

    def _take_stream(self, is_shared: bool) -> None:
        hold = ExitStack()
        try:
            hold.enter_context(self._limits.stream(self.call, is_shared))
        except StreamLimitError as error:
            self.fail(error)
        else:
            self._stream_hold = hold

    def _charge(self, characters: int) -> None:
        self._check_key()
        if self._failure or self._is_cancelled:
            return
        try:
            self._charged += self._limits.charge(self.call.caller, characters)
        except TooLongError as error:
            self.fail(error)
        except CharacterLimitError as error:
            # The client will send the whole turn again, so its wait is for that, after the refund.
            whole = self._charged + characters
            self._settle(error)
            self.fail(self._limits.refusal(self.call.caller, whole))

    def _settle(self, error: Exception | None) -> None:
        """Frees the stream, and refunds what the session need not pay for. The rest is final.

        A failure is free, unless the client caused it after getting audio: a turn could otherwise
        be spoken for nothing by running it into the limit.
        """
        has_had_nothing = not self._has_yielded_audio or self._is_all_or_nothing
        is_free = error is not None and (has_had_nothing or isinstance(error, GenerationError))
        self._refund(self._charged if is_free or not self._is_prepared else self.text.unspoken)
        self._charged = 0
        if self._stream_hold:
            self._stream_hold.close()

    def _refund(self, characters: int) -> None:
        characters = min(characters, self._charged)
        self._charged -= characters
        self._limits.refund(self.call.caller, characters)
