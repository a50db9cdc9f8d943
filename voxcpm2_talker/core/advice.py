"""Tells an operator whose engine is slower than real time which preset would keep up."""

import logging

import torch

from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.presets import PRESETS, Preset, Quantization
from voxcpm2_talker.scheduling.costs import PATCH_SECONDS, SolverWork, StepCosts

logger = logging.getLogger(__name__)

# One stream's time in the LMs, the DiT and the VAE, relative to bfloat16. The quantized rows are
# rounded from `benchmarks.step` at full size on a CPU with AVX2. The float32 row is an estimate.
RELATIVE_TIMES: dict[Quantization | torch.dtype, tuple[float, float, float]] = {
    torch.float32: (2, 1.6, 1),
    torch.bfloat16: (1, 1, 1),
    "int8": (0.6, 0.6, 1),
    "int4": (0.4, 0.6, 0.9),
}


def warn_if_slow(talker: Talker, preset: Preset) -> None:
    """Logs a warning if even a single stream would underrun. Call it after `Talker.start`."""
    rtf = talker.costs.of_patches(1, talker.work) / PATCH_SECONDS
    if rtf > 1:
        logger.warning(
            "This engine is slower than real time, so streams will stutter: "
            "a second of speech takes %.1f s with the preset %s. %s",
            *(rtf, preset.name, _advice(talker, preset)),
        )


def _advice(talker: Talker, preset: Preset) -> str:
    names = list(PRESETS)
    faster = [PRESETS[name] for name in names[names.index(preset.name) + 1 :]]
    if not faster:
        return "No preset is faster: it takes more cores or a faster GPU."
    for other in faster:
        rtf = _estimated_rtf(talker, other)
        if rtf <= 1:
            return f"--preset {other.name} should keep up, at about {rtf:.1f} s."
    return (
        f"No preset would keep up: --preset {other.name} comes nearest, at about {rtf:.1f} s. "
        "It takes more cores or a faster GPU."
    )


def _estimated_rtf(talker: Talker, preset: Preset) -> float:
    """Scales the measured costs to the preset's precision, and sums them for its solver."""
    model = talker.model
    now = RELATIVE_TIMES[model.packer.quantization or model.config.dtype]
    then = RELATIVE_TIMES[preset.quantization(model.device.type) or model.config.dtype]
    lms, dit, vae = (new / old for new, old in zip(then, now, strict=True))
    factors = StepCosts(1, lms, lms, dit, dit, vae, vae, 1, 1)
    costs = StepCosts(*(cost * factor for cost, factor in zip(talker.costs, factors, strict=True)))
    return costs.of_patches(1, SolverWork.of(preset.solver)) / PATCH_SECONDS
