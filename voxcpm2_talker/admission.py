"""Checks a new prompt, encodes its clips, and makes its state."""

import torch
from torch import Tensor

from voxcpm2_talker.model.flow import MAX_TIMESTEPS, MIN_TIMESTEPS
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step import Prompt
from voxcpm2_talker.voice_cache import VoiceCache

PRIMING_PATCHES = 3  # of a continued clip, heard by the VAE decoder and never emitted
REFERENCE_MARKERS = 2  # one token on each side of the clip


class Admission:
    def __init__(self, model: VoxCPM2, shape: CacheShape) -> None:
        self._model, self._shape = model, shape
        self.voices = VoiceCache(self._encode)

    def new_state(self, req_id: str, prompt: Prompt) -> RequestState:
        self._check(prompt)
        reference, continuation = map(self._patches, (prompt.reference, prompt.continuation))
        decoder_state = self._model.decoder_state_after(continuation[-PRIMING_PATCHES:])
        prefix = len(reference) + REFERENCE_MARKERS if len(reference) else 0
        shared = prefix - prefix % self._shape.block_size
        patches = torch.cat([reference, continuation])
        return RequestState(req_id, prompt, patches, decoder_state, shared)

    def _check(self, prompt: Prompt) -> None:
        """These values become indices on the device, where a bad one ends every request."""
        ids = prompt.token_ids
        if not 0 <= ids.min() <= ids.max() < self._model.config.vocab_size:
            raise ValueError("a token id is outside the vocabulary")
        if not MIN_TIMESTEPS <= prompt.inference_timesteps <= MAX_TIMESTEPS:
            raise ValueError("inference_timesteps is out of range")
        if not 1 <= prompt.max_patches <= self._shape.max_length - len(prompt):
            raise ValueError("the prompt and max_patches do not fit the context")

    def _patches(self, samples: Tensor) -> Tensor:
        if len(samples):
            return self.voices.patches_of(samples)
        return torch.empty(0, self._model.config.patch_size, self._model.config.feat_dim)

    def _encode(self, samples: Tensor) -> Tensor:
        return self._model.encode_clip(samples).to(self._model.config.dtype).float().cpu()
