"""Builds the server's parts from vllm-omni's engine and flags."""

from functools import cache
from pathlib import Path
from typing import Any

import vllm
from starlette.requests import Request
from starlette.responses import JSONResponse
from vllm import envs

from voxcpm2_talker.backends.vllm_omni.config.model_view import behind_view
from voxcpm2_talker.backends.vllm_omni.frontend.client import OmniClient
from voxcpm2_talker.backends.vllm_omni.frontend.profiles import load_profiles
from voxcpm2_talker.backends.vllm_omni.frontend.replicas import Replicas
from voxcpm2_talker.backends.vllm_omni.frontend.watchdog import Watchdog
from voxcpm2_talker.inputs.checkpoint import find_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.server.config import Cors, MediaPolicy, Settings, load_settings
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import served_admission, served_synthesizer
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.voices import Voices


@cache
def synthesizer_of(engine: Any) -> Synthesizer:
    """Returns the engine's one synthesizer, which the adapter and the gateway share."""
    settings = load_settings()
    config = engine.model_config
    scheduling = engine.vllm_config.scheduler_config
    folder = behind_view(find_checkpoint(config.model, config.revision))
    preset = find_preset(settings.preset)
    device_type = engine.vllm_config.device_config.device_type
    quantization = preset.quantization(device_type, config.quantization)
    prompts = PromptBuilder(folder, config.max_model_len, settings.loras, preset)
    replicas = Replicas(engine, preset.solver)
    return served_synthesizer(
        OmniClient(engine, prompts.config.vae.out_sample_rate),
        prompts,
        Voices(folder, settings.voices, load_profiles(engine, folder)),
        ModelFingerprint(folder, config.dtype, quantization, settings.loras),
        scheduling.max_num_seqs,
        served_admission(settings, scheduling.max_num_queued_reqs, replicas.capacity),
        settings,
    )


@cache
def watchdog_of(engine: Any) -> Watchdog:
    return Watchdog(engine, synthesizer_of(engine).client, load_settings().hang_seconds)


def media_policy(engine: Any) -> MediaPolicy:
    folder = engine.model_config.allowed_local_media_path
    return MediaPolicy(
        domains=engine.model_config.allowed_media_domains or (),
        folder=Path(folder) if folder else None,
        follows_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
        timeout=envs.VLLM_AUDIO_FETCH_TIMEOUT,
    )


def service_of(state: Any) -> Service:
    """Returns the service for the `state` of vllm-omni's app."""
    engine = state.engine_client
    return Service(synthesizer_of(engine), settings_of(state.args, engine))


async def list_models(request: Request) -> JSONResponse:
    """Answers `/v1/models` with vLLM's own list, and then our adapters."""
    listing = (await request.app.state.openai_serving_models.show_available_models()).model_dump()
    listing["data"] += await request.state.service.adapter_cards(listing["data"][0])
    return JSONResponse(listing)


def settings_of(args: Any, engine: Any) -> Settings:
    """Returns our settings, completed by the flags as vLLM has parsed them."""
    # vLLM allows every origin by default. We do so only if the operator has asked for it.
    origins = tuple(args.allowed_origins) if "allowed_origins" in args.explicit_keys else ()
    settings = load_settings()
    return settings.for_server(
        model_names=args.served_model_name or [args.model],
        host=args.host or "",
        vllm_keys=args.api_key,
        media=media_policy(engine),
        cors=Cors(origins, args.allowed_methods, args.allowed_headers, args.allow_credentials),
        max_batch_items=getattr(engine, "tts_batch_max_items", settings.max_batch_items),
        versions={"version": vllm.__version__},
    )
