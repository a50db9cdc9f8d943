"""Trains the VAE's two halves, each against the fixed latents."""

import random
from collections.abc import Callable

import soxr
import torch
from torch import Tensor
from torch.nn import functional as F
from voxcpm.modules.audiovae import AudioVAEV2

from training.fit import fit
from training.perception import Perception
from training.recordings import HOP, PATCH, RATE, Recordings, babble, latents, mel

DECODER_STEPS, POLISH_STEPS, ENCODER_STEPS = 10_000, 6000, 1000
CROP = 12  # frames
RESOLUTIONS = ((512, 48), (1024, 96), (4096, 320))  # window and mel bins, at 48 kHz
WIDE = 16  # channels, from which Muon trains a convolution


def train_decoder(vae: AudioVAEV2, recordings: Recordings) -> None:
    decoded = _decoding(vae, recordings, noise=0.15)
    fit("decoder", vae.decoder, lambda _: _mel_losses(*decoded()), DECODER_STEPS, 3e-3)


def polish_decoder(vae: AudioVAEV2, recordings: Recordings) -> None:
    """Continues training with the perceptual loss too, which makes a step half as long again."""
    decoded = _decoding(vae, recordings, noise=0.08)
    perception = Perception(3 * RATE)
    kernels = (p for name, p in vae.decoder.named_parameters() if name.endswith("weight_v"))
    wide = [kernel for kernel in kernels if min(kernel.shape[:2]) >= WIDE]

    def losses(progress: float) -> dict[str, Tensor]:
        got, want = decoded()
        return _mel_losses(got, want) | perception.losses(got, want)

    fit("polish", vae.decoder, losses, POLISH_STEPS, 1.5e-3, wide)


def _decoding(
    vae: AudioVAEV2, recordings: Recordings, noise: float
) -> Callable[[], tuple[Tensor, Tensor]]:
    """Returns a function that decodes new crops, and returns their true samples too."""
    speech = torch.cat([babble(words, 1000) for words in recordings.values()])
    frames = latents(speech)
    target = torch.from_numpy(soxr.resample(speech.numpy(), RATE, 3 * RATE))

    def decoded() -> tuple[Tensor, Tensor]:
        starts = [random.randrange(frames.shape[1] - CROP) for _ in range(3)]
        crops = torch.stack([frames[:, start : start + CROP] for start in starts])
        want = torch.stack([target[3 * HOP * start :][: 3 * HOP * CROP] for start in starts])
        # The DiT's patches will not be exact.
        return vae.decode(crops + noise * torch.rand(3, 1, 1) * torch.randn_like(crops))[:, 0], want

    return decoded


def _mel_losses(got: Tensor, want: Tensor) -> dict[str, Tensor]:
    return {f"mel{window}": _mel_loss(got, want, window, bins) for window, bins in RESOLUTIONS}


def _mel_loss(got: Tensor, want: Tensor, window: int, bins: int) -> Tensor:
    """Returns a log term for quiet consonants, plus a linear one for the harmonics of pitch."""
    got, want = (mel(x, 3 * RATE, window, window // 4, bins) for x in (got, want))
    floor = window * 4e-6
    log = F.l1_loss((got + floor).log(), (want + floor).log())
    linear: Tensor = (got - want).norm() / (want.norm() + 1)
    return log + linear / 2


def train_encoder(vae: AudioVAEV2, recordings: Recordings) -> None:
    def crop() -> Tensor:
        speech = babble(random.choice(list(recordings.values())), 8)
        start = random.randrange(len(speech) - 4 * PATCH)
        return speech[start : start + 4 * PATCH] * random.uniform(0.3, 1.8)

    def losses(progress: float) -> dict[str, Tensor]:
        speech = torch.stack([crop() for _ in range(8)])
        speech += 1e-3 * torch.rand(8, 1) * torch.randn_like(speech)
        return {"latents": F.mse_loss(vae.encode(speech, RATE), latents(speech))}

    fit("encoder", vae.encoder, losses, ENCODER_STEPS, 4e-3)
