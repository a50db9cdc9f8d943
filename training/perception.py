"""A perceptual loss from Whisper's encoder.

A mel loss weighs all bands and moments alike, and lets "leaves" end like "lease".
"""

import torch
from torch import Tensor
from torch.nn import functional as F
from torchaudio.transforms import Resample
from transformers import WhisperFeatureExtractor, WhisperModel

from training.recordings import RATE

WHISPER = "openai/whisper-tiny"  # not the size that judges the demo
SPECTRUM_WEIGHT, FEATURE_WEIGHT = 8, 15


class Perception:
    def __init__(self, rate: int) -> None:
        self._encoder = WhisperModel.from_pretrained(WHISPER).encoder.requires_grad_(False)
        self._frames = WhisperFeatureExtractor.from_pretrained(WHISPER)
        self._filters = torch.from_numpy(self._frames.mel_filters).float().T
        self._resample = Resample(rate, RATE)

    def losses(self, got: Tensor, want: Tensor) -> dict[str, Tensor]:
        got, want = self._spectrum(got), self._spectrum(want)
        return {
            "spectrum": SPECTRUM_WEIGHT * F.l1_loss(got, want),
            "features": FEATURE_WEIGHT * F.l1_loss(self._features(got), self._features(want)),
        }

    def _spectrum(self, samples: Tensor) -> Tensor:
        """Returns Whisper's input spectrum, computed in a way that passes gradients."""
        size = self._frames.n_fft
        hop = self._frames.hop_length
        samples = self._resample(samples)
        bins = torch.stft(samples, size, hop, window=torch.hann_window(size), return_complex=True)
        power = torch.view_as_real(bins[..., :-1]).square().sum(-1)
        return (self._filters @ power + 1e-7).log10() / 4 + 1

    def _features(self, spectrum: Tensor) -> Tensor:
        """Returns every layer's features. The encoder's own `forward` would require 30 seconds."""
        encoder = self._encoder
        features = []
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(spectrum)))).mT
        x = x + encoder.embed_positions.weight[: x.shape[1]]
        for layer in encoder.layers:
            x = layer(x, None)
            features.append(F.layer_norm(x, x.shape[-1:]))
        return torch.stack(features)
