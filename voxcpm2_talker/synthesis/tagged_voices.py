"""Looks up the voices that a text's `<voice>` tags name."""

from collections.abc import Iterable
from dataclasses import replace

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.request import TEXT_TO_COME, Request
from voxcpm2_talker.synthesis.source import SpeechSource
from voxcpm2_talker.voices.voice import key_of

MAX_VOICES = 16  # a session holds the clip of each


class TaggedVoices:
    """The tagged voices of one session. Each is looked up once, and kept even if it changes."""

    def __init__(self, source: SpeechSource, request: Request) -> None:
        self._source = source
        self._request = request
        self._found: dict[str, Request] = {}

    async def find(self, names: Iterable[str]) -> dict[str | None, Request]:
        """Returns the request for each name. Raises `RequestError` for an unknown one."""
        keys = {name: key_of(name) for name in names}
        if len({*self._found, *keys.values()}) > MAX_VOICES:
            raise RequestError(f"a text may have at most {MAX_VOICES} voices in <voice> tags")
        for name, key in keys.items():
            if key not in self._found:
                self._found[key] = await self._source.apply_voice(self._request_for(name))
        return {name: self._found[key] for name, key in keys.items()}

    def _request_for(self, name: str) -> Request:
        return replace(
            self._request, text=TEXT_TO_COME, voice=name, ref_audio=None, ref_text=None, mode=None
        )
