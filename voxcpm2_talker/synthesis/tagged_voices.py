"""Looks up the voices that a text's `<voice>` tags name."""

from collections.abc import Iterable
from dataclasses import replace

from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.inputs.lora_version import LoraVersion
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
        self._loras: dict[str | None, str | None] = {}  # the version in use, by an adapter's name

    async def apply(self, request: Request) -> Request:
        """Applies a voice. All that share an adapter get one version, even if it is replaced."""
        lora = self._loras.get(request.lora, request.lora)
        request = await self._source.apply_voice(
            request if lora is request.lora else replace(request, lora=lora)
        )
        if not isinstance(request.lora, LoraVersion):
            return request
        return replace(request, lora=self._loras.setdefault(request.lora.name, request.lora))

    async def find(self, names: Iterable[str]) -> dict[str | None, Request]:
        """Returns the request for each name. Raises `RequestError` for an unknown one."""
        keys = {name: key_of(name) for name in names}
        if len({*self._found, *keys.values()}) > MAX_VOICES:
            raise RequestError(f"a text may have at most {MAX_VOICES} voices in <voice> tags")
        for name, key in keys.items():
            if key not in self._found:
                self._found[key] = await self.apply(self._request_for(name))
        return {name: self._found[key] for name, key in keys.items()}

    def _request_for(self, name: str) -> Request:
        return replace(
            self._request, text=TEXT_TO_COME, voice=name, ref_audio=None, ref_text=None, mode=None
        )
