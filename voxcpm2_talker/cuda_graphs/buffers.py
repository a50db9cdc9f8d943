"""The tensors that every graph reads and writes. They are allocated once and never move."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from voxcpm2_talker.model.flow import CONDITION_TOKENS
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.rows import DecodeInputs, Generated, Slots

Row = tuple[DecodeInputs, Slots]


@dataclass(frozen=True)
class Buffers:
    # Written by the host before a step.
    token_ids: Tensor
    is_audio: Tensor
    previous: Tensor  # the patch at the row's position
    positions: Tensor
    slot_mapping: Tensor
    block_table: Tensor
    cfg_value: Tensor
    timesteps: Tensor
    # Written by the host, then updated by the step.
    patch: Tensor  # noise in, the new patch out
    decoder_state: Tensor
    evaluation: Tensor
    # Written by the step.
    condition: Tensor
    wants_to_stop: Tensor
    audio: Tensor

    @classmethod
    def allocate(cls, model: VoxCPM2, rows: int, blocks: int) -> "Buffers":
        config = model.config

        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(rows, *shape, dtype=dtype, device=model.device)

        return cls(
            token_ids=zeros(torch.int64),
            is_audio=zeros(torch.bool),
            previous=zeros(config.dtype, config.patch_size, config.feat_dim),
            positions=zeros(torch.int64),
            slot_mapping=zeros(torch.int64),
            block_table=zeros(torch.int64, blocks),
            cfg_value=zeros(torch.float32),
            timesteps=zeros(torch.int64),
            patch=zeros(config.dtype, config.patch_size, config.feat_dim),
            decoder_state=zeros(torch.float32, model.audio_vae.decoder.state_size),
            evaluation=zeros(torch.int64),
            condition=zeros(config.dtype, CONDITION_TOKENS, config.dit.hidden),
            wants_to_stop=zeros(torch.bool),
            audio=zeros(torch.float32, config.samples_out),
        )

    def first(self, rows: int) -> "Buffers":
        """Views of the leading rows: every bucket shares the same memory."""
        return Buffers(**{name: t.narrow(0, 0, rows) for name, t in vars(self).items()})

    def load(self, rows: Sequence[Row], cache: CacheShape) -> None:
        """Rewrites every input. Rows beyond the batch become padding on the scratch block."""
        inputs, slots = [row for row, _ in rows], [entry for _, entry in rows]
        scratch, width = cache.scratch_block, self.block_table.shape[1]
        tables = torch.full((len(rows), width), scratch)
        for table, entry in zip(tables, slots, strict=True):
            blocks = entry.blocks[:width]
            table[: len(blocks)] = torch.tensor(blocks)

        _write(self.token_ids, torch.cat([row.token_ids for row in inputs]))
        _write(self.is_audio, torch.cat([row.is_audio for row in inputs]))
        _write(self.previous, torch.cat([row.patches for row in inputs]))
        _write(self.positions, torch.tensor([entry.start for entry in slots]))
        written = torch.tensor([entry.slots[0] for entry in slots])
        _write(self.slot_mapping, written, padding=scratch * cache.block_size)
        _write(self.block_table, tables, padding=scratch)
        _write(self.cfg_value, torch.tensor([row.cfg_value for row in inputs]))
        _write(self.timesteps, torch.tensor([row.inference_timesteps for row in inputs]))
        _write(self.patch, torch.stack([row.noise for row in inputs]))
        _write(self.decoder_state, torch.stack([row.decoder_state for row in inputs]))
        self.evaluation.zero_()

    def read(self) -> list[Generated]:
        """Copies, never views: the next step overwrites the buffers."""
        patches = self.patch.to("cpu", torch.float32, copy=True)
        audio = self.audio.to("cpu")
        outputs = zip(patches, audio, self.wants_to_stop.tolist(), self.decoder_state, strict=True)
        return [
            Generated(patch, samples.clone(), stop, state.clone())
            for patch, samples, stop, state in outputs
        ]


def _write(buffer: Tensor, values: Tensor, padding: int = 0) -> None:
    real, rest = buffer.split([len(values), len(buffer) - len(values)])
    real.copy_(values)
    rest.fill_(padding)
