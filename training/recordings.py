"""Each word spoken once by each Piper voice, and the latents that stand for it.

The latents are fixed as normalised log-mel frames of 40 ms, so the parts train independently.
"""

import random
from functools import cache

import librosa
import numpy as np
import soxr
import torch
from huggingface_hub import hf_hub_download
from torch import Tensor
from torch.nn import functional as F

from training.vocabulary import WORDS

PIPER_VOICES = {
    "high": "en/en_GB/cori/high/en_GB-cori-high.onnx",
    "low": "en/en_US/john/medium/en_US-john-medium.onnx",
}
RATE, HOP, PATCH = 16_000, 640, 2560  # at the encoder's rate; the decoder's is three times it

Recordings = dict[str, list[Tensor]]  # voice -> each word's samples, a whole number of patches


def record() -> Recordings:
    from piper import PiperVoice, SynthesisConfig

    steady = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    recordings = {}
    for voice, path in PIPER_VOICES.items():
        files = (hf_hub_download("rhasspy/piper-voices", path + end) for end in ("", ".json"))
        piper = PiperVoice.load(*files)
        takes = (next(iter(piper.synthesize(f"{word},", steady))) for word in WORDS)
        recordings[voice] = [_fit(take.audio_float_array, take.sample_rate) for take in takes]
    return recordings


def _fit(samples: np.ndarray, rate: int) -> Tensor:
    samples = soxr.resample(samples, rate, RATE)
    trimmed, _ = librosa.effects.trim(samples, top_db=35, frame_length=512, hop_length=128)
    word = F.pad(torch.from_numpy(trimmed) * 0.5, (0, HOP))
    return F.pad(word, (0, -len(word) % PATCH))


def babble(words: list[Tensor], count: int) -> Tensor:
    return torch.cat(random.choices([*words, torch.zeros(PATCH)], k=count))


@cache
def _filters(rate: int, window: int, bins: int) -> Tensor:
    return torch.from_numpy(librosa.filters.mel(sr=rate, n_fft=window, n_mels=bins))


def mel(samples: Tensor, rate: int, window: int, hop: int, bins: int) -> Tensor:
    """[..., bins, frames]. A frame ends where its hop does, because the VAE is causal."""
    frames = F.pad(samples, (window - hop, 0)).unfold(-1, window, hop)
    magnitudes = torch.fft.rfft(frames * torch.hann_window(window)).abs()
    return torch.matmul(_filters(rate, window, bins), magnitudes.transpose(-1, -2))


def latents(samples: Tensor) -> Tensor:
    """[..., 64, frames], with a mean near 0 and a spread near 1."""
    return ((mel(samples, RATE, 1024, HOP, 64) + 1e-3).log() + 4.5) / 2


def as_patches(frames: Tensor) -> Tensor:
    return frames.T.reshape(-1, 4, 64)
