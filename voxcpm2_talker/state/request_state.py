"""One request's sequence and noise."""

from collections.abc import Hashable
from typing import Literal

import torch
from torch import Tensor

from voxcpm2_talker.state.clip import PendingClip
from voxcpm2_talker.state.noise import Noise
from voxcpm2_talker.step.plan import FinishReason, Prompt
from voxcpm2_talker.step.rows import DecodeInputs, Floats, Generated, Inputs, PausedSolve

MIN_PATCHES = 4  # the stop head is ignored before this patch


class RequestState:
    """Keeps every position's input, so that the KV cache can be rebuilt after a preemption."""

    def __init__(
        self,
        req_id: str,
        prompt: Prompt,
        clips: list[PendingClip],
        patch_shape: tuple[int, int],
        shared: int,
        lora: int,
    ) -> None:
        self.req_id = req_id
        self.identity = object()  # the id would not do, since a later request may reuse it
        self.prompt = prompt
        self.length = len(prompt)
        self.generated = 0
        self.shared = shared  # leading positions, in whole blocks, that the prefix cache may share
        self.finish_reason: FinishReason | None = None
        self.paused: PausedSolve | None = None
        self.clips = clips  # those not yet encoded to their end, in order
        self.lora = lora  # its adapter's number in the model
        self._solver = prompt.solver_settings()
        self._voice = (clips[0].name, prompt.lora) if shared else None

        to_come = prompt.max_patches
        self._token_ids: list[int] = prompt.token_ids.tolist() + [0] * to_come
        self._is_audio: list[bool] = prompt.is_audio.tolist() + [True] * to_come
        self.patches = torch.zeros(self.length + to_come, *patch_shape)
        self._patches = self.patches.numpy()  # the same memory
        self.noise = Noise(prompt.seed, *patch_shape)

    def kv_owner(self, position: int) -> Hashable:
        """Returns a key that two requests share only where their keys and values are equal."""
        return self._voice if position < self.shared else self.identity

    def kv_owners(self, blocks: int, block_size: int) -> list[Hashable]:
        """Returns `kv_owner` for each of the leading blocks."""
        shared = min(blocks, self.shared // block_size)
        return [self._voice] * shared + [self.identity] * (blocks - shared)

    def work_in(self, positions: range) -> Literal["prefill", "recompute", "decode"]:
        if not self.generated:
            return "prefill"
        return "decode" if positions.start == self.length - 1 else "recompute"

    def add_clip_patches(self, patches: Tensor) -> None:
        """Stores the next encoded patches of the first pending clip."""
        clip = self.clips[0]
        self.patches[clip.positions[clip.num_encoded :][: len(patches)]] = patches
        clip.num_encoded += len(patches)
        if clip.num_encoded == len(clip.positions):
            self.clips.pop(0)

    def inputs(self, positions: range) -> Inputs | None:
        """Returns the inputs that the request has at these positions, or None once it has ended."""
        if self.finish_reason:
            return None
        return Inputs(
            self.req_id, positions.start, *self._held(positions.start, positions.stop), self.lora
        )

    def _held(self, start: int, stop: int) -> tuple[list[int], list[bool], Floats]:
        known = self.clips[0].next_position if self.clips else self.length
        rows = slice(start, min(stop, known))
        return self._token_ids[rows], self._is_audio[rows], self._patches[rows]

    def decode_inputs(self) -> DecodeInputs | None:
        """Returns the newest position's inputs, by the request's count and not the scheduler's."""
        if self.finish_reason:
            return None
        return DecodeInputs(
            self.req_id,
            self.length - 1,
            *self._held(self.length - 1, self.length),
            self.lora,
            self.noise.ready[0],
            self._solver,
            self.identity,
            self.paused,
        )

    def append(self, new: Generated) -> None:
        self.noise.advance()
        self.paused = None
        self._patches[self.length] = new.patch
        self.length += 1
        self.generated += 1
        if new.wants_to_stop and self.generated >= MIN_PATCHES:
            self.finish_reason = "stop"
        elif self.generated == self.prompt.max_patches:
            self.finish_reason = "length"
