"""The words as each voice speaks them, and the latents that stand for them.

The latents are fixed as normalised log-mel frames of 40 ms, so the parts train independently.
"""

import random
from functools import cache

import librosa
import torch
from torch import Tensor
from torch.nn import functional as F

RATE, HOP, PATCH = 16_000, 640, 2560  # at the encoder's rate; the decoder's is three times it

Recordings = dict[str, list[Tensor]]  # voice -> each word's samples, a whole number of patches


def babble(words: list[Tensor], count: int) -> Tensor:
    return torch.cat(random.choices([*words, torch.zeros(PATCH)], k=count))


@cache
def _filters(rate: int, window: int, bins: int) -> Tensor:
    return torch.from_numpy(librosa.filters.mel(sr=rate, n_fft=window, n_mels=bins))


def mel(samples: Tensor, rate: int, window: int, hop: int, bins: int) -> Tensor:
    """Returns [..., bins, frames]. A frame ends where its hop does, because the VAE is causal."""
    frames = F.pad(samples, (window - hop, 0)).unfold(-1, window, hop)
    magnitudes = torch.fft.rfft(frames * torch.hann_window(window)).abs()
    return torch.matmul(_filters(rate, window, bins), magnitudes.transpose(-1, -2))


def latents(samples: Tensor) -> Tensor:
    """Returns [..., 64, frames], with a mean near 0 and a standard deviation near 1."""
    return ((mel(samples, RATE, 1024, HOP, 64) + 1e-3).log() + 4.5) / 2


def as_patches(frames: Tensor) -> Tensor:
    return frames.T.reshape(-1, 4, 64)
