"""Runs in the API process, and turns a speech request into a prompt or a 400."""

import asyncio
from copy import deepcopy
from dataclasses import replace
from typing import Any

from prometheus_client import REGISTRY
from vllm_omni.entrypoints.openai.protocol.audio import OpenAICreateSpeechRequest as HttpRequest
from vllm_omni.entrypoints.openai.tts_adapters import base, register_tts_adapter

from voxcpm2_talker.checkpoint import find_checkpoint
from voxcpm2_talker.errors import TooLongError
from voxcpm2_talker.omni.loras import served_loras
from voxcpm2_talker.omni.metrics import REFUSALS, EngineCollector
from voxcpm2_talker.omni.outcomes import begin_outcome
from voxcpm2_talker.omni.plugin import STAGE
from voxcpm2_talker.omni.protocol import EXTRA_PARAMS, GATEWAY_PARAMS, unknown_param
from voxcpm2_talker.omni.queue import Queue, QueueFull
from voxcpm2_talker.omni.ref_audio import ClipFetcher
from voxcpm2_talker.omni.voices import ServedVoices, Speakers
from voxcpm2_talker.omni.watchdog import exit_with_the_engine
from voxcpm2_talker.omni.wire import engine_prompt
from voxcpm2_talker.prompt import PromptBuilder
from voxcpm2_talker.request import Request
from voxcpm2_talker.voices.catalogue import unknown_voice
from voxcpm2_talker.voices.voice import DEFAULT_VOICE, key_of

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
CAUSES: dict[type, str] = {QueueFull: "queue_full", TooLongError: "text_too_long"}


@register_tts_adapter
class TalkerAdapter(base.ARTTSAdapter):
    name = STAGE
    stage_keys = frozenset({STAGE})
    detect_priority = 0  # vllm-omni's own adapter claims this architecture at 10
    validates_generation = True
    supported_output_sample_rates = frozenset({8000, 16000, 22050, 24000, 32000, 44100, 48000})

    def __init__(self, ctx: base.SpeechServingContext) -> None:
        super().__init__(ctx)
        self._config = ctx.engine_client.model_config
        folder = find_checkpoint(self._config.model, self._config.revision)
        self._prompts = PromptBuilder(folder, self._config.max_model_len, served_loras())
        self._voices = ServedVoices(ctx.server, folder)
        self._clips = ClipFetcher(self._config)
        self._queue = Queue(ctx.engine_client)

    async def warmup(self) -> None:
        """The one call that vllm-omni makes at start-up, inside the server's event loop."""
        REGISTRY.register(EngineCollector())
        self._watchdog = asyncio.create_task(exit_with_the_engine(self.ctx.engine_client))

    def validate(self, request: HttpRequest) -> str | None:
        if fault := self._fault(request):
            REFUSALS.labels("bad_request").inc()
        return fault

    def _fault(self, request: HttpRequest) -> str | None:
        for name in OTHER_MODELS_FIELDS:
            if getattr(request, name):
                return f"{name} is not supported by VoxCPM2"
        if fault := _extra_params_fault(request.extra_params or {}):
            return fault
        if isinstance(request.ref_audio, list) and len(request.ref_audio) > 1:
            return "ref_audio takes one clip"
        if key_of(request.voice) not in (names := self._voices.names()):
            return unknown_voice(request.voice, names)
        return None

    async def build(
        self, request: HttpRequest, sampling_params_list: list[Any], has_inline_ref_audio: bool
    ) -> base.PreparedRequest:
        # vllm-omni counts usage with the tokenizer that an adapter leaves here. Without one it
        # loads its own, and runs whatever code the checkpoint names.
        self.ctx.server._tts_tokenizer = self._tokenise_for_usage
        outcome = begin_outcome()
        try:
            prompt = await self._prompt(request)
        except ValueError as error:
            REFUSALS.labels(CAUSES.get(type(error), "bad_request")).inc()
            outcome.is_too_long = isinstance(error, TooLongError)
            raise
        return base.PreparedRequest(prompt, {"outcome": outcome}, model_type=self.name)

    async def _prompt(self, request: HttpRequest) -> dict[str, Any]:
        """A clip in the request comes before a voice's."""
        self._prompts.check_lengths(request.input, request.ref_text, request.instructions)
        url = request.ref_audio[0] if isinstance(request.ref_audio, list) else request.ref_audio
        name = key_of(request.voice) if url is None else DEFAULT_VOICE
        await self._voices.wait_for_design(name)  # a burst that held places would leave it none
        with self._queue.place():
            if url is None:
                speech = _speech(request, voice=name)
                speech = (await self._voices.find(name)).lend_to(speech)
            else:
                speech = _speech(request, ref_audio=await self._clips.fetch(url))
            return await asyncio.to_thread(lambda: engine_prompt(self._prompts.build(speech)))

    def validate_generation(
        self, tts_params: dict[str, Any], *, stage0_finish_reason: str | None, output_tokens: int
    ) -> None:
        """A take that the engine aborted, as it does when it shuts down, must not look whole."""
        if stage0_finish_reason not in ("stop", "length"):
            raise base.TTSGenerationError(f"the take was cut off: {stage0_finish_reason}")
        tts_params["outcome"].finish_reason = stage0_finish_reason

    def validate_tts_embedding_dim(self, emb_dim: int) -> str:
        return "speaker_embedding is not supported by VoxCPM2; upload audio_sample"

    def apply_sampling_overrides(
        self, sampling_params_list: list[Any], request: HttpRequest, prompt: Any, request_id: str
    ) -> list[Any]:
        (params,) = deepcopy(sampling_params_list)
        params.max_tokens = prompt["additional_information"]["max_patches"]
        return [params]

    def _tokenise_for_usage(self, text: str, **_: Any) -> dict[str, list[int]]:
        return {"input_ids": self._prompts.tokenizer.encode(text)}

    def load_capabilities(self) -> base.TTSCapabilities:
        speakers = Speakers(self._voices)
        self.capabilities = replace(super().load_capabilities(), supported_speakers=speakers)
        return self.capabilities

    def _load_supported_speakers(self) -> list[str]:
        return [DEFAULT_VOICE]

    def _load_codec_frame_rate(self) -> None:
        """The default looks for another model's file, on the hub too, and warns."""


def _extra_params_fault(extra: dict[str, Any]) -> str | None:
    for key, value in extra.items():
        if key not in EXTRA_PARAMS:
            return unknown_param(key)
        if key in GATEWAY_PARAMS and value not in (None, GATEWAY_PARAMS[key]):
            return (
                f"extra_params.{key} needs `voxcpm2-talker serve` and its speech route, "
                "POST /v1/audio/speech"
            )
    return None


def _speech(request: HttpRequest, **voice: Any) -> Request:
    extra = {k: v for k, v in (request.extra_params or {}).items() if v is not None}
    return Request(
        request.input,
        ref_text=request.ref_text,
        instructions=request.instructions,
        seed=request.seed,
        max_new_tokens=request.max_new_tokens,
        **voice,
        **extra,
    )
