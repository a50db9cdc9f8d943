"""Builds the server's parts from vllm-omni's engine and flags."""

from functools import cache
from pathlib import Path
from typing import Any

import vllm
from vllm import envs

from voxcpm2_talker.backends.vllm_omni.config.model_view import behind_view
from voxcpm2_talker.backends.vllm_omni.frontend.client import OmniClient
from voxcpm2_talker.backends.vllm_omni.frontend.profiles import load_profiles
from voxcpm2_talker.backends.vllm_omni.frontend.replicas import Replicas
from voxcpm2_talker.backends.vllm_omni.frontend.watchdog import Watchdog
from voxcpm2_talker.inputs.checkpoint import find_checkpoint
from voxcpm2_talker.inputs.loras import served_loras
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.presets import served_preset
from voxcpm2_talker.server.config import Cors, MediaPolicy, Settings, api_keys_of
from voxcpm2_talker.server.service import Service
from voxcpm2_talker.server.startup import served_synthesizer
from voxcpm2_talker.synthesis.fingerprint import ModelFingerprint
from voxcpm2_talker.synthesis.synthesizer import Synthesizer
from voxcpm2_talker.voices import Voices


@cache
def synthesizer_of(engine: Any) -> Synthesizer:
    """One for an engine, which the adapter and the gateway share."""
    config, scheduling = engine.model_config, engine.vllm_config.scheduler_config
    folder = behind_view(find_checkpoint(config.model, config.revision))
    preset = served_preset()
    prompts = PromptBuilder(folder, config.max_model_len, served_loras(), preset)
    voices = Voices(folder, precomputed=load_profiles(engine, folder))
    client = OmniClient(engine, prompts.config.vae.out_sample_rate)
    seats, limit = scheduling.max_num_seqs, scheduling.max_num_queued_reqs
    quantization = preset.quantization(
        engine.vllm_config.device_config.device_type, config.quantization
    )
    fingerprint = ModelFingerprint(folder, config.dtype, quantization, served_loras())
    return served_synthesizer(
        client, prompts, voices, fingerprint, seats, limit, Replicas(engine).capacity
    )


@cache
def watchdog_of(engine: Any) -> Watchdog:
    return Watchdog(engine, synthesizer_of(engine).client)


def media_policy(engine: Any) -> MediaPolicy:
    folder = engine.model_config.allowed_local_media_path
    return MediaPolicy(
        domains=engine.model_config.allowed_media_domains or (),
        folder=Path(folder) if folder else None,
        follows_redirects=envs.VLLM_MEDIA_URL_ALLOW_REDIRECTS,
        timeout=envs.VLLM_AUDIO_FETCH_TIMEOUT,
    )


def service_of(state: Any) -> Service:
    """`state` is that of vllm-omni's app."""
    engine = state.engine_client
    return Service(synthesizer_of(engine), settings_of(state.args, engine))


def settings_of(args: Any, engine: Any) -> Settings:
    # vLLM allows every origin by default. We do so only if the operator has asked for it.
    origins = tuple(args.allowed_origins) if "allowed_origins" in args.explicit_keys else ()
    return Settings(
        model_names=args.served_model_name or [args.model],
        host=args.host or "",
        api_keys=api_keys_of(args.api_key),
        media=media_policy(engine),
        cors=Cors(origins, args.allowed_methods, args.allowed_headers, args.allow_credentials),
        max_batch_items=getattr(engine, "tts_batch_max_items", Settings.max_batch_items),
        versions={"version": vllm.__version__},
    )
