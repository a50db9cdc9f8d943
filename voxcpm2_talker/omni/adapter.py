"""Runs in the API process, and turns a speech request into a prompt or a 400."""

import asyncio
from copy import deepcopy
from typing import Any

from vllm_omni.entrypoints.openai.protocol.audio import OpenAICreateSpeechRequest as HttpRequest
from vllm_omni.entrypoints.openai.tts_adapters import base, register_tts_adapter

from voxcpm2_talker.audio.clips import Clip
from voxcpm2_talker.checkpoint import find_checkpoint
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.omni.plugin import STAGE
from voxcpm2_talker.omni.ref_audio import fetch_clip
from voxcpm2_talker.omni.wire import engine_prompt
from voxcpm2_talker.prompt import PromptBuilder
from voxcpm2_talker.request import Request

EXTRA_PARAMS = ("mode", "cfg_value", "inference_timesteps")
OTHER_MODELS_FIELDS = (
    "task_type",
    "ref_audio_2",
    "ambient_sound",
    "duration_seconds",
    "x_vector_only_mode",
    "speaker_embedding",
    "initial_codec_chunk_frames",
    "non_streaming_mode",
)
DEFAULT_VOICE = "default"


@register_tts_adapter
class TalkerAdapter(base.ARTTSAdapter):
    name = STAGE
    stage_keys = frozenset({STAGE})
    detect_priority = 0  # vllm-omni's own adapter claims this architecture at 10
    supported_output_sample_rates = frozenset({8000, 16000, 22050, 24000, 32000, 44100, 48000})

    def __init__(self, ctx: base.SpeechServingContext) -> None:
        super().__init__(ctx)
        self._config = ctx.engine_client.model_config
        folder = find_checkpoint(self._config.model, self._config.revision)
        self._prompts = PromptBuilder(folder, self._config.max_model_len)

    def validate(self, request: HttpRequest) -> str | None:
        for name in OTHER_MODELS_FIELDS:
            if getattr(request, name):
                return f"{name} is not supported by VoxCPM2"
        for key in request.extra_params or {}:
            if key not in EXTRA_PARAMS:
                return f"unknown extra_params key {key!r:.60}; known: {', '.join(EXTRA_PARAMS)}"
        if isinstance(request.ref_audio, list) and len(request.ref_audio) > 1:
            return "ref_audio takes one clip"
        voices = {DEFAULT_VOICE, *self.ctx.server.uploaded_speakers}
        if _voice(request) not in voices:
            return f"unknown voice {request.voice!r:.60}; known: {', '.join(sorted(voices))}"
        return None

    async def build(
        self, request: HttpRequest, sampling_params_list: list[Any], has_inline_ref_audio: bool
    ) -> base.PreparedRequest:
        # vllm-omni counts usage with the tokenizer that an adapter leaves here. Without one it
        # loads its own, and runs whatever code the checkpoint names.
        self.ctx.server._tts_tokenizer = self._tokenise_for_usage
        clip, transcript = await self._clip(request)
        extra = {k: v for k, v in (request.extra_params or {}).items() if v is not None}
        speech = Request(
            request.input,
            ref_audio=clip,
            ref_text=transcript,
            instructions=request.instructions,
            seed=request.seed,
            max_new_tokens=request.max_new_tokens,
            **extra,
        )
        prompt = await asyncio.to_thread(self._prompts.build, speech)
        return base.PreparedRequest(prompt=engine_prompt(prompt), model_type=self.name)

    def apply_sampling_overrides(
        self, sampling_params_list: list[Any], request: HttpRequest, prompt: Any, request_id: str
    ) -> list[Any]:
        (params,) = deepcopy(sampling_params_list)
        params.max_tokens = prompt["additional_information"]["max_patches"]
        return [params]

    async def _clip(self, request: HttpRequest) -> tuple[Clip | None, str | None]:
        """A clip in the request comes before a saved voice's."""
        if request.ref_audio is not None:
            url = request.ref_audio[0] if isinstance(request.ref_audio, list) else request.ref_audio
            return await fetch_clip(url, self._config), request.ref_text
        if (voice := _voice(request)) == DEFAULT_VOICE:
            return None, request.ref_text
        server = self.ctx.server
        saved_text = server.uploaded_speakers[voice].get("ref_text")
        if (clip := await asyncio.to_thread(server._load_uploaded_audio, voice)) is None:
            raise RequestError(f"voice {voice!r} has no clip; upload it again as audio")
        return clip, saved_text if request.ref_text is None else request.ref_text

    def _tokenise_for_usage(self, text: str, **_: Any) -> dict[str, list[int]]:
        return {"input_ids": self._prompts.tokenizer.encode(text)}

    def _load_supported_speakers(self) -> list[str]:
        return [DEFAULT_VOICE]

    def _load_codec_frame_rate(self) -> None:
        """The default looks for another model's file, on the hub too, and warns."""


def _voice(request: HttpRequest) -> str:
    return (request.voice or DEFAULT_VOICE).lower()
