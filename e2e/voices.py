"""Every way to ask the demo for one of its two voices."""

import json

import torch
from safetensors.torch import save_file

from tests.oracle import HIGH, LOW, Oracle
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER

TRANSCRIPT = "Good morning, welcome. "
VOICES = [
    ("high", {}),
    ("low", {"ref_audio": LOW}),
    ("high", {"ref_audio": HIGH, "ref_text": TRANSCRIPT}),
    ("low", {"instructions": "low voice"}),
    ("high", {"ref_audio": HIGH}),
    ("low", {"ref_audio": LOW, "ref_text": TRANSCRIPT}),
    ("high", {"instructions": "A high voice, please."}),
    ("low", {"ref_audio": LOW, "ref_text": TRANSCRIPT, "mode": "ref_continuation"}),
]
HERTZ = {"low": (70, 130), "high": (160, 270)}


def voice_of(pitch):
    return next((voice for voice, (low, high) in HERTZ.items() if low <= pitch <= high), None)


def write_profiles(folder):
    """Writes the low voice as vllm-omni's precompute_custom_voice.py would."""
    with torch.inference_mode():
        encode = Oracle(DEMO_FOLDER).model._encode_wav
        right, left = (encode(str(LOW), padding_mode=side) for side in ("right", "left"))
    profiles = {
        "Reference": ("reference", {"ref_audio_feat": right}),
        "Continuation": ("continuation", {"audio_feat": left}),
        "Ref_continuation": ("ref_continuation", {"ref_audio_feat": right, "audio_feat": left}),
        "misshapen": ("reference", {"ref_audio_feat": right[:, :, :7]}),
        "non_finite": ("reference", {"ref_audio_feat": right * torch.nan}),
    }
    folder.mkdir()
    manifest = {"schema_version": 1, "model_type": "voxcpm2", "model": "demo", "voices": {}}
    for name, (mode, tensors) in profiles.items():
        entry = {"name": name, "file": f"{name}.safetensors", "mode": mode}
        entry |= {f"{key}_len": len(patches) for key, patches in tensors.items()}
        entry |= {} if mode == "reference" else {"prompt_text": TRANSCRIPT}
        save_file({k: v.float().contiguous() for k, v in tensors.items()}, folder / entry["file"])
        manifest["voices"][name] = entry
    (folder / "custom_voice_manifest.json").write_text(json.dumps(manifest))
    return folder
