"""Runs prefill rows through the LMs without a graph: alone, or in one pass with decode rows."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.buffers import Positions
from voxcpm2_talker.cuda_graphs.staging import lora_numbers
from voxcpm2_talker.model.kv_cache import JoinedAttention, KVCache, RunAttention
from voxcpm2_talker.model.transformer import Attend
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.step.rows import Batch, Inputs


@dataclass(frozen=True)
class Rows:
    """The LMs' inputs, on the host. No fixed buffer is used, so a pass can have any length."""

    token_ids: Tensor
    is_audio: Tensor
    patches: Tensor
    positions: Tensor
    lora: Tensor

    @classmethod
    def of(cls, batch: Batch[Inputs]) -> "Rows":
        runs = batch.residual_inputs
        return cls(
            torch.tensor([token for run in runs for token in run.token_ids]),
            torch.tensor([flag for run in runs for flag in run.is_audio]),
            torch.from_numpy(np.concatenate([run.patches for run in runs])),
            torch.tensor([p for entry in batch.slot_mapping for p in entry.positions]),
            torch.tensor(lora_numbers(runs)),
        )

    def then(self, b: Positions) -> "Rows":
        """Returns these rows followed by the decode rows in `b`."""
        lora = torch.zeros_like(b.positions) if b.lora is None else b.lora
        more = b.token_ids, b.is_audio, b.previous, b.positions, lora
        return Rows(*(torch.cat(pair) for pair in zip(vars(self).values(), more, strict=True)))


def prefill_eagerly(model: VoxCPM2, cache: KVCache, batch: Batch[Inputs]) -> None:
    _run_lms(model, Rows.of(batch), _attention(model, cache, batch), batch.is_adapted)


def prefill_with_decodes(
    model: VoxCPM2, cache: KVCache, batch: Batch[Inputs], decodes: Positions, attend: Attend
) -> tuple[Tensor, Tensor]:
    """Runs prefill and decode rows in one pass, and returns the decode rows' outputs.

    Each weight is then read once, which saves time on a CPU.
    """
    prefills = Rows.of(batch)
    rows = prefills.then(decodes)
    count = len(prefills.positions)
    joined = JoinedAttention(_attention(model, cache, batch), count, attend)
    base, residual = _run_lms(model, rows, joined, bool(rows.lora.any()))
    return base[count:], residual[count:]


def _attention(model: VoxCPM2, cache: KVCache, batch: Batch[Inputs]) -> RunAttention:
    entries = batch.slot_mapping
    slots = torch.tensor([slot for entry in entries for slot in entry.slots], device=model.device)
    return RunAttention(model.ops, cache, slots, [(e.positions, e.blocks) for e in entries])


def _run_lms(model: VoxCPM2, rows: Rows, attend: Attend, adapted: bool) -> tuple[Tensor, Tensor]:
    inputs = rows.token_ids, rows.is_audio, rows.positions
    token_ids, is_audio, positions = (tensor.to(model.device) for tensor in inputs)
    numbers = rows.lora.to(model.device) if adapted else None
    audio = _embed_audio(model, rows.patches, rows.is_audio, numbers)
    lora = model.adapters.choose(numbers)
    return model.run_lms(token_ids, is_audio, audio, positions, attend, lora)


def _embed_audio(
    model: VoxCPM2, patches: Tensor, is_audio: Tensor, numbers: Tensor | None
) -> Tensor:
    """Embeds the audio positions' patches, and leaves zeros at text positions.

    The local encoder costs over half as much as both LMs, so text positions skip it.
    """
    config, device = model.config, model.device
    audio = torch.zeros(len(patches), config.base_lm.hidden, dtype=config.dtype, device=device)
    index = is_audio.nonzero().squeeze(1)
    if len(index):
        there = index.to(device)
        lora = model.adapters.choose(None if numbers is None else numbers.index_select(0, there))
        embedded = model.embed_patches(patches[index].to(device, config.dtype), lora)
        audio.index_copy_(0, there, embedded)
    return audio
