"""int8 on a checkpoint that has a few huge channels, as trained transformers do."""

import shutil
from statistics import median

import torch
from safetensors.torch import load_file, save_file

from tests.checkpoint import TINY, write_checkpoint
from voxcpm2_talker.backends.embedded.startup import start_talker
from voxcpm2_talker.cli.doctor.checks import staggered
from voxcpm2_talker.cli.doctor.mix import decibels, make_prompts, run_mix
from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder

WIDE = TINY | {"lm": (512, 1024, 2, 8), "local": (512, 1024, 2, 8), "residual": 1}
FACTOR, CHANNEL = 256, 77  # a power of two, so that unquantised arithmetic keeps every bit
MIN_DECIBELS = 20  # of a patch. One scale a row leaves 6, and the rotation alone 16 or less
# What makes a channel -> what reads it
PATHS = {
    "input_layernorm": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "post_attention_layernorm": ("mlp.gate_proj", "mlp.up_proj"),
    "mlp.up_proj": ("mlp.down_proj",),
}


def plant_outliers(source, folder):
    weights = load_file(source / "model.safetensors")
    ending = "input_layernorm.weight"
    for layer in (name.removesuffix(ending) for name in weights if name.endswith(ending)):
        for maker, readers in PATHS.items():
            weights[f"{layer}{maker}.weight"][CHANNEL] *= FACTOR
            for reader in readers:
                weights[f"{layer}{reader}.weight"][:, CHANNEL] /= FACTOR
    save_file(weights, shutil.copytree(source, folder) / "model.safetensors")
    return folder


def talker_for(folder, quantization=None):
    return start_talker(load_checkpoint(folder, torch.device("cpu"), None, quantization), 6)


@torch.inference_mode()
def test_int8_survives_outliers_and_keeps_requests_apart(tmp_path):
    clean = write_checkpoint(tmp_path / "clean", WIDE, stop_rate=0)
    planted = plant_outliers(clean, tmp_path / "planted")
    prompts = make_prompts(PromptBuilder(clean, 512))
    want, small = run_mix(talker_for(clean), prompts), talker_for(planted, "int8")

    patches = [
        (a.patches, b.patches) for a, b in zip(run_mix(small, prompts, want), want, strict=True)
    ]
    steps = [step for pair in patches for step in map(decibels, *pair)]
    assert median(steps) >= MIN_DECIBELS
    assert {finding.status for finding in staggered(small, prompts, want, "int8")} == {"ok"}
