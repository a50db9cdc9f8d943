"""What a GPU's TF32 products cost the VAE decoder's audio, with their rounding done on the CPU."""

import pytest
import soundfile
import torch

from tests.oracle import decibels
from voxcpm2_talker.cli.bench import source
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.assembly import VAE, empty_model
from voxcpm2_talker.model.config import read_config

MIN_DECIBELS = 50


def tf32(x):
    return ((x.contiguous().view(torch.int32) + (1 << 12)) & -(1 << 13)).view(torch.float32)


def mix(x, weight, *rest):
    return ops.mix(tf32(x), tf32(weight), *rest)


def upsample(x, past, weight, *rest):
    return ops.upsample(tf32(x), tf32(past), tf32(weight), *rest)


def trained():
    """Returns the demo, and its patches for a clip of speech."""
    model = load_checkpoint(DEMO_FOLDER, torch.device("cpu"), None)
    samples = torch.from_numpy(soundfile.read(DEMO_FOLDER / "low_voice.wav", dtype="float32")[0])
    return model, model.encode_clip(samples[: 6 * model.config.samples_in], None)[0]


def full_size():
    model = empty_model(read_config(source.FULL_SIZE))
    for name, weight in model.audio_vae.to_empty(device="cpu").named_parameters():
        source._fill(VAE + name, weight)
    return model, torch.randn(2, 4, 64, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("case", [trained, full_size])
@torch.no_grad()
def test_the_audio_keeps_far_more_than_bfloat16_does(case):
    model, patches = case()
    decoder = model.audio_vae.decoder
    args = patches.flatten(0, 1)[None], torch.zeros(1, decoder.state_size)
    want, _ = decoder.decode(*args)
    model.ops.mix, model.ops.upsample = mix, upsample
    print(f"{(agreement := decibels(decoder.decode(*args)[0], want)):.0f} dB")
    assert MIN_DECIBELS <= agreement < 100, "above that, nothing was rounded"
