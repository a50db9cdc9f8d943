"""vllm-omni's precomputed voices: a `custom_voice_dir` of clips that are already encoded."""

import logging
from functools import partial
from pathlib import Path
from typing import Any

from safetensors.torch import load_file
from torch import Tensor
from vllm_omni.entrypoints.openai.tts_adapters.capabilities import load_precomputed_speakers
from vllm_omni.utils.speaker_cache import validate_voxcpm2_profile

from voxcpm2_talker.audio.clips import EncodedClip
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.voices.voice import Voice

logger = logging.getLogger(__name__)

REFERENCE, CONTINUATION = "ref_audio_feat", "audio_feat"


def load_profiles(engine: Any, model_folder: Path) -> dict[str, Voice]:
    """Returns the precomputed voices. vllm-omni skips a faulty one, and logs the cause."""
    config = read_config(model_folder)
    fault = partial(_fault, (config.patch_size, config.feat_dim))
    found = load_precomputed_speakers(engine, expected_model_type="voxcpm2", validate_profile=fault)
    folder = getattr(engine.model_config.hf_config, "custom_voice_dir", None)
    if folder and not found:
        logger.warning("custom_voice_dir %s holds no usable voice", folder)
    return {name: _voice(profile) for name, profile in found.items()}


def _fault(
    patch_shape: tuple[int, int], profile: dict[str, Any], tensors: dict[str, Tensor]
) -> str | None:
    if fault := validate_voxcpm2_profile(profile, tensors):
        return str(fault)
    for name in tensors.keys() & {REFERENCE, CONTINUATION}:
        if tensors[name].shape[1:] != patch_shape:
            return f"{name} has shape {tuple(tensors[name].shape)}, not patches of {patch_shape}"
        if not tensors[name].isfinite().all():
            return f"{name} holds NaN or infinite values"
    if profile["mode"] != "reference" and _transcript(profile) is None:
        return f"mode {profile['mode']} needs prompt_text"
    return None


def _transcript(profile: dict[str, Any]) -> str | None:
    text = profile.get("prompt_text") or profile.get("ref_text")
    return text if isinstance(text, str) and text.strip() else None


def _voice(profile: dict[str, Any]) -> Voice:
    """Returns a profile's voice. Its two encodings differ only in padding, so one is enough."""
    tensors = load_file(profile["file_path"])
    held = [tensors[n] for n in (REFERENCE, CONTINUATION) if n in tensors and len(tensors[n])]
    clip = EncodedClip(held[0].float().numpy().copy(), held[-1].float().numpy().copy())
    return Voice(clip, _transcript(profile), profile["mode"])
