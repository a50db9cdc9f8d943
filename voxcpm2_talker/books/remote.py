"""A running server as the `SpeechSource` of a book."""

import asyncio
import base64
import io
from collections.abc import AsyncGenerator
from typing import NamedTuple

from voxcpm2_talker.audio.clips import Clip, Samples, read_at_own_rate
from voxcpm2_talker.audio.watermark.marker import Watermarker
from voxcpm2_talker.books.caching.speakers import Speaker
from voxcpm2_talker.client.api import AsyncClient, Client
from voxcpm2_talker.client.errors import RejectedError
from voxcpm2_talker.errors import GenerationError, RequestError
from voxcpm2_talker.inputs.request import Request
from voxcpm2_talker.scheduling.admission import Admission
from voxcpm2_talker.scheduling.costs import PATCH_SECONDS
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings
from voxcpm2_talker.synthesis.client import Chunk
from voxcpm2_talker.synthesis.fingerprint import digest
from voxcpm2_talker.synthesis.source import BuiltPrompt, SharedClip
from voxcpm2_talker.text.segment_size import DEFAULT_SIZE
from voxcpm2_talker.text.ssml.escaping import literal
from voxcpm2_talker.voices.catalogue import unknown_voice
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

SPEECH_ATTEMPTS = 5  # with the growing waits between them, enough to outlast a quick restart
TOP_LEVEL = "voice", "ref_text", "instructions", "seed"
EXTRA_PARAMS = "mode", "cfg_value", "inference_timesteps", "solver", "cfg_interval", "lora"


class RemotePrompt(NamedTuple):
    request: Request
    clip_url: str | None


class RemoteSource:
    """Speaks each segment in a request of its own. `identify` its voice first."""

    sample_rate = 48_000
    patch_samples = round(PATCH_SECONDS * sample_rate)
    ahead = 8
    watermarker: Watermarker | None = None  # the server may have its own
    segment_size = DEFAULT_SIZE  # the server cuts further, if its model needs that

    def __init__(self, url: str, api_key: str | None) -> None:
        self.admission = Admission(None)
        self._client = AsyncClient(url, api_key)
        self._default_solver = DEFAULT_SOLVER
        self._speakers: dict[tuple[str | None, str | None], Speaker] = {}  # by voice and clip

    async def identify(self, request: Request, clip: SharedClip | None) -> Speaker:
        """Asks the server what decides the voice. One without the gateway has no fingerprint."""
        url = None
        if request.ref_audio is not None:
            url = await (clip or SharedClip.of(self, request.ref_audio)).read()
        description = await self._description(request, url)
        voice = None if url else request.voice
        told = await self._client.run(lambda client: client.fingerprint(voice, request.lora))
        self._default_solver = told.solver if told else DEFAULT_SOLVER
        fingerprint = told.value if told else None
        # The hash of a URL also tells these parts, which have 16 bits, from an engine's floats.
        speaker = Speaker(request, self.solver_of(request), fingerprint, digest(url), description)
        self._speakers[request.voice, url] = speaker
        return speaker

    def solver_of(self, request: Request) -> SolverSettings:
        return request.solver_settings(self._default_solver)

    async def apply_voice(self, request: Request) -> Request:
        """Returns the request as it is, since the server knows its voices by name."""
        return request

    async def read_clip(self, clip: Clip) -> str:
        return await asyncio.to_thread(_data_url, clip)

    def build_prompt(self, request: Request, clip: str | None) -> BuiltPrompt:
        return BuiltPrompt(RemotePrompt(request, clip))

    async def generate(
        self, prompt: RemotePrompt, request_id: str, deadline: Deadline | None
    ) -> AsyncGenerator[Chunk, None]:
        speaker = self._speakers[prompt.request.voice, prompt.clip_url]
        try:
            response = await self._client.run(
                lambda client: client.speech(self._body(prompt), speaker.fingerprint),
                SPEECH_ATTEMPTS,
            )
        except RejectedError as error:
            if error.status == 412:
                raise self._changed() from error
            raise
        if (
            not speaker.fingerprint
            and await self._description(*prompt) != speaker.legacy_fingerprint
        ):
            raise self._changed()
        is_cut_short = response.finish_reason == "length"
        yield Chunk(self._samples(response.audio), "length" if is_cut_short else "stop")

    async def is_healthy(self) -> bool:
        return True

    def _body(self, prompt: RemotePrompt) -> dict[str, object]:
        request = prompt.request
        values = {name: getattr(request, name) for name in EXTRA_PARAMS}
        extra = {name: value for name, value in values.items() if value is not None}
        # Unless a size was asked for, the server may cut further.
        extra["segment_chars"] = None if request.segment_chars is None else 0
        return {name: getattr(request, name) for name in TOP_LEVEL} | {
            "input": literal(request.text),  # its tags have been read here
            "ref_audio": prompt.clip_url,
            "response_format": "wav",
            "sample_rate": self.sample_rate,
            "extra_params": extra,
        }

    def _samples(self, wav: bytes) -> Samples:
        import soundfile

        try:
            samples: Samples = soundfile.read(io.BytesIO(wav), dtype="float32")[0]
        except soundfile.SoundFileError as error:
            raise GenerationError(f"{self._client.url} answered with no wav") from error
        return samples

    async def _description(self, request: Request, clip_url: str | None) -> str:
        """Hashes the model's name and what the server lists of the voice."""
        model = (await self._client.run(Client.models))[0]["id"]
        return digest(model, request.lora, await self._listing_of(request.voice), clip_url)

    async def _listing_of(self, voice: str | None) -> object:
        """Returns what the server lists of a voice, which changes when it is saved again."""
        key = key_of(voice)
        if key == DEFAULT_VOICE:
            return None
        listed = await self._client.run(Client.voices)
        if key not in map(key_of, listed.names):
            raise RequestError(unknown_voice(voice, listed.names))
        return [key, *(each for each in listed.uploaded if key_of(each["name"]) == key)]

    def _changed(self) -> GenerationError:
        return GenerationError(
            f"the voice or the model at {self._client.url} has changed during this run. Restore it "
            "and run again to go on, or run again as it is to make all of its segments anew"
        )


def _data_url(clip: Clip) -> str:
    import soundfile

    samples, rate = read_at_own_rate(clip)
    flac = io.BytesIO()
    soundfile.write(flac, samples, rate, "PCM_24", format="flac")
    return f"data:audio/flac;base64,{base64.b64encode(flac.getvalue()).decode()}"
