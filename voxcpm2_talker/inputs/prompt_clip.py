"""Prepares a clip for prompts: at the model's sample rate, in whole patches, and hashed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.audio.clips import Clip, EncodedClip, read_clip
from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.step.plan import fingerprint


@dataclass(frozen=True, eq=False)
class PromptClip:
    """A clip, padded for either use. Prompts may share it, since nothing writes to its tensors."""

    reference: Tensor
    continuation: Tensor  # padded on the left, so that new speech joins on to real sound
    is_shared: bool = False  # it is the clip of a voice that every caller has

    @classmethod
    def read(cls, clip: Clip, config: ModelConfig) -> "PromptClip":
        if isinstance(clip, EncodedClip):
            return cls(torch.tensor(clip.reference), torch.tensor(clip.continuation))
        samples = read_clip(clip, config.vae.sample_rate)
        padding = -len(samples) % config.samples_in
        # numpy pads, since torch would start a team of threads beside the engine's.
        padded = torch.from_numpy(np.pad(samples, padding))
        return cls(padded[padding:], padded[: len(padded) - padding])

    @cached_property
    def reference_hash(self) -> str:
        return fingerprint(self.reference)

    @cached_property
    def continuation_hash(self) -> str:
        return fingerprint(self.continuation)


NO_CLIP = PromptClip(torch.empty(0), torch.empty(0))
