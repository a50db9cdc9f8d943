"""How many bits each weight keeps under each `--quantization`."""

from typing import Literal

from torch import nn

from voxcpm2_talker.model.linear import LayerLinear
from voxcpm2_talker.presets import Quantization

# "full" is the weight's own dtype. "bfloat16" narrows a float32 weight, and may round its inputs.
Precision = Literal["full", "bfloat16", "int8", "int4"]

LMS = "base_lm.", "residual_lm."
VAE_DECODER = "audio_vae.decoder."


def precision_of(path: str, linear: nn.Linear, quantization: Quantization | None) -> Precision:
    """Returns the precision of the model's linear at `path`.

    Four bits are only for the LMs, which wait for memory. The DiT would gain little from them,
    and its errors go straight into the audio.
    """
    if quantization and isinstance(linear, LayerLinear):
        return quantization if path.startswith(LMS) else "int8"
    if quantization == "int4" and path.startswith(VAE_DECODER):
        return "bfloat16"
    return "full"
