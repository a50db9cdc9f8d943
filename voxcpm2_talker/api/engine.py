"""`Engine`: speech from plain Python functions."""

from collections.abc import Generator, Iterable
from contextlib import closing
from typing import Self, Unpack

from voxcpm2_talker.api import bridge
from voxcpm2_talker.api.base import BaseEngine, listed
from voxcpm2_talker.api.speech import Speech
from voxcpm2_talker.inputs.request import Options, Request
from voxcpm2_talker.synthesis.session import SynthesisSession


class Engine(BaseEngine):
    """VoxCPM2 in this process. Threads may share one, and their requests are batched together."""

    def speak(self, text: str | Request, **options: Unpack[Options]) -> Speech:
        """Returns the whole speech. `options` are `Request`'s fields."""
        return bridge.run(self._speak(self._session(text, options, "segments")))

    def stream(
        self, text: str | Request, **options: Unpack[Options]
    ) -> Generator[Speech, None, None]:
        """Yields the speech a patch at a time, as it is made. Closing it ends the request."""
        session = self._session(text, options, "live")
        bridge.run(session.prepare())  # so that a bad request is refused before the first chunk
        return self._stream(session)

    def speak_many(
        self, texts: Iterable[str | Request], **options: Unpack[Options]
    ) -> list[Speech]:
        """Returns one speech for each text, made in batches. All are checked before any is spoken.

        One that fails later does not raise, which would lose the others: see its `error`.
        """
        return bridge.run(self._speak_many(listed(texts), options))

    def close(self) -> None:
        """Fails the requests that are running, and frees the model's memory."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _stream(self, session: SynthesisSession) -> Generator[Speech, None, None]:
        with closing(bridge.audio_of(session)) as spoken:
            for audio in spoken:
                yield self._speech(session, audio.samples, audio.words)
