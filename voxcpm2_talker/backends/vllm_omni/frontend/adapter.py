"""Serves vllm-omni's own speech route, which answers where there is no gateway."""

import asyncio
import logging
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from typing import Any

from prometheus_client import REGISTRY
from vllm_omni.entrypoints.openai.protocol.audio import OpenAICreateSpeechRequest as HttpRequest
from vllm_omni.entrypoints.openai.tts_adapters import base, register_tts_adapter

from voxcpm2_talker.backends.flags import process_flags
from voxcpm2_talker.backends.vllm_omni import compat
from voxcpm2_talker.backends.vllm_omni.engine.reports import Reports
from voxcpm2_talker.backends.vllm_omni.engine.wire import engine_prompt
from voxcpm2_talker.backends.vllm_omni.frontend.queue import Queue
from voxcpm2_talker.backends.vllm_omni.frontend.service import (
    media_policy,
    synthesizer_of,
    watchdog_of,
)
from voxcpm2_talker.backends.vllm_omni.names import GATEWAY, STAGE
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.server import metrics
from voxcpm2_talker.server.errors import count_refusal
from voxcpm2_talker.server.parsing import clip_url_of, request_of
from voxcpm2_talker.server.ref_audio import ClipFetcher
from voxcpm2_talker.server.schemas import SERVER_PARAMS, check_supported
from voxcpm2_talker.text import language
from voxcpm2_talker.text.ssml.flat import flattened
from voxcpm2_talker.text.style import join_style, split_style
from voxcpm2_talker.voices import Voices
from voxcpm2_talker.voices.permissions import restrict_to_owner
from voxcpm2_talker.voices.voice import DEFAULT_VOICE

logger = logging.getLogger(__name__)


@register_tts_adapter
class TalkerAdapter(base.ARTTSAdapter):
    name = STAGE
    stage_keys = frozenset({STAGE})
    detect_priority = 0  # vllm-omni's own adapter claims this architecture at 10
    validates_generation = True
    supported_output_sample_rates = frozenset({8000, 16000, 22050, 24000, 32000, 44100, 48000})

    def __init__(self, ctx: base.SpeechServingContext) -> None:
        super().__init__(ctx)
        self._synthesizer = synthesizer_of(ctx.engine_client)
        self._clips = ClipFetcher(media_policy(ctx.engine_client))
        self._queue = Queue(ctx.engine_client)
        compat.reread_uploads(ctx.server)  # it has missed any voice that was only a backup

    async def warmup(self) -> None:
        """Starts the metrics and the watchdog. vllm-omni calls it in the server's event loop."""
        language.preload()
        metrics.register(REGISTRY, Reports().read)
        watchdog_of(self.ctx.engine_client).start()
        if GATEWAY not in process_flags().vllm_flags:
            restrict_to_owner(self._synthesizer.voices.folder)
            logger.warning(
                "Origin and Host are checked only with --middleware %s. Without it or an API key, "
                "any page in a browser that reaches this server can replace and delete its voices",
                GATEWAY,
            )

    def validate(self, request: HttpRequest) -> str | None:
        try:
            check_supported(request)
            _check_needs_no_gateway(request)
        except RequestError as error:
            count_refusal(error)
            return str(error)
        return None

    async def build(
        self, request: HttpRequest, sampling_params_list: list[Any], has_inline_ref_audio: bool
    ) -> base.PreparedRequest:
        """Builds the prompt before any byte is sent, so that a bad stream request is a 400."""
        compat.count_usage_with(self.ctx.server, self._synthesizer.prompts.tokenizer.encode)
        try:
            with self._queue.permit():
                prompt = await self._prompt(request)
        except RequestError as error:
            count_refusal(error)
            raise
        return base.PreparedRequest(prompt, {}, model_type=self.name)

    async def _prompt(self, body: HttpRequest) -> dict[str, Any]:
        synthesizer = self._synthesizer
        url = clip_url_of(body)
        synthesizer.prompts.check_lengths(body.input, body.ref_text, body.instructions)
        # One generation cannot hold a pause, and must not read its tag aloud.
        style, text = split_style(await asyncio.to_thread(flattened, body.input), allow_space=True)
        body = body.model_copy(update={"input": join_style(style, text)})
        request = await synthesizer.apply_voice(request_of(body))
        source = request.ref_audio if url is None else await self._clips.fetch(url)
        clip = None if source is None else await synthesizer.read_clip(source)
        prompt = await asyncio.to_thread(synthesizer.prompts.build, request, clip)
        return engine_prompt(
            prompt, LiveStream().deadline(0, 0, 0) if body.is_streaming() else None
        )

    def validate_generation(
        self, tts_params: dict[str, Any], *, stage0_finish_reason: str | None, output_tokens: int
    ) -> None:
        """Raises if the engine aborted the generation, as at shutdown, so it cannot look whole."""
        if stage0_finish_reason not in ("stop", "length"):
            raise base.TTSGenerationError(f"the generation was cut off: {stage0_finish_reason}")

    def validate_tts_embedding_dim(self, emb_dim: int) -> str:
        return "speaker_embedding is not supported by VoxCPM2; upload audio_sample"

    def apply_sampling_overrides(
        self, sampling_params_list: list[Any], request: HttpRequest, prompt: Any, request_id: str
    ) -> list[Any]:
        (params,) = deepcopy(sampling_params_list)
        params.max_tokens = prompt["additional_information"]["max_patches"]
        return [params]

    def load_capabilities(self) -> base.TTSCapabilities:
        speakers = Speakers(self._synthesizer.voices)
        self.capabilities = replace(super().load_capabilities(), supported_speakers=speakers)
        return self.capabilities

    def _load_supported_speakers(self) -> list[str]:
        return [DEFAULT_VOICE]

    def _load_codec_frame_rate(self) -> None:
        """Loads nothing. The default looks for another model's file, on the hub too, and warns."""


class Speakers:
    """The voice names for vllm-omni, which lists those yielded and reserves those `in` it.

    With a plain set, listing `alloy` would hide a voice that a user has saved as `alloy`.
    """

    def __init__(self, voices: Voices) -> None:
        self._voices = voices

    def __iter__(self) -> Iterator[str]:
        return iter(self._voices.names())

    def __contains__(self, name: object) -> bool:
        return self._voices.is_reserved(str(name))


def _check_needs_no_gateway(request: HttpRequest) -> None:
    extra = request.extra_params or {}
    asked = [key for key, nothing in SERVER_PARAMS.items() if extra.get(key) not in (None, nothing)]
    names = [f"extra_params.{key}" for key in asked] + ["word_timestamps"] * request.word_timestamps
    if names:
        raise RequestError(
            f"{names[0]} needs `voxcpm2-talker serve` and its speech route, POST /v1/audio/speech"
        )
