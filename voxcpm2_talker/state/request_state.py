"""One request's sequence, noise and decoder state."""

from collections.abc import Hashable
from typing import Literal

import torch
from torch import Tensor

from voxcpm2_talker.rows import DecodeInputs, Generated, Inputs
from voxcpm2_talker.state.clip import PendingClip
from voxcpm2_talker.step import FinishReason, Prompt

MIN_PATCHES = 4  # the stop head is not heeded before this patch


class RequestState:
    """Keeps every position's input, so that the KV cache can be rebuilt after a preemption."""

    def __init__(
        self,
        req_id: str,
        prompt: Prompt,
        clips: list[PendingClip],
        patch_shape: tuple[int, int],
        decoder_state: Tensor,
        shared: int,
        lora: int,
    ) -> None:
        self.req_id = req_id
        self.prompt = prompt
        self.length = len(prompt)
        self.shared = shared  # leading positions, in whole blocks, decided by reference and adapter
        self.finish_reason: FinishReason | None = None
        self.clips = clips  # those not yet encoded to their end, in order
        self._lora = lora
        self._voice = (clips[0].name, lora) if shared else None
        self._identity = object()  # the id would not do, since a later request may reuse it

        to_come = prompt.max_patches
        self._token_ids = torch.cat([prompt.token_ids, prompt.token_ids.new_zeros(to_come)])
        self._is_audio = torch.cat([prompt.is_audio, prompt.is_audio.new_ones(to_come)])
        self.patches = torch.zeros(self.length + to_come, *patch_shape)
        self.decoder_state = decoder_state
        self._generator = torch.Generator().manual_seed(prompt.seed)
        self._noise = self._draw_noise()

    @property
    def generated(self) -> int:
        return self.length - len(self.prompt)

    def author_of(self, position: int) -> Hashable:
        """Equal for two requests only where their keys and values are."""
        return self._voice if position < self.shared else self._identity

    def work_in(self, positions: range) -> Literal["prefill", "recompute", "decode"]:
        if not self.generated:
            return "prefill"
        return "decode" if positions.start == self.length - 1 else "recompute"

    def hear(self, patches: Tensor) -> None:
        """Takes the next patches of the first pending clip."""
        clip = self.clips[0]
        self.patches[clip.positions[clip.heard :][: len(patches)]] = patches
        clip.heard += len(patches)
        if clip.heard == len(clip.positions):
            self.clips.pop(0)

    def inputs(self, positions: range) -> Inputs | None:
        """As many of these positions as the request has. None once it has ended."""
        if self.finish_reason:
            return None
        known = self.clips[0].next_position if self.clips else self.length
        rows = slice(positions.start, min(positions.stop, known))
        held = self._token_ids[rows], self._is_audio[rows], self.patches[rows]
        return Inputs(self.req_id, positions.start, *held, self._lora)

    def decode_inputs(self) -> DecodeInputs | None:
        """The newest position by the request's own count, whatever the scheduler believes."""
        newest = self.inputs(range(self.length - 1, self.length))
        if newest is None:
            return None
        return DecodeInputs(
            **vars(newest),
            noise=self._noise,
            cfg_value=self.prompt.cfg_value,
            inference_timesteps=self.prompt.inference_timesteps,
            decoder_state=self.decoder_state,
        )

    def append(self, new: Generated) -> None:
        self.patches[self.length] = new.patch
        self.length += 1
        self.decoder_state = new.decoder_state
        # Drawn here and nowhere else, so a refused or repeated pass cannot shift the noise.
        self._noise = self._draw_noise()
        if new.wants_to_stop and self.generated >= MIN_PATCHES:
            self.finish_reason = "stop"
        elif self.generated == self.prompt.max_patches:
            self.finish_reason = "length"

    def _draw_noise(self) -> Tensor:
        """In the authors' layout, so that a seed gives their take."""
        _, frames, channels = self.patches.shape
        return torch.randn(channels, frames, generator=self._generator).T
