"""The eager pass that fills the KV cache, for prompts and for recomputing after a preemption."""

import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.check import check_rows
from voxcpm2_talker.model.kv_cache import KVCache, PrefillAttention
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.rows import Batch, Inputs


@torch.inference_mode()
def prefill(model: VoxCPM2, cache: KVCache, batch: Batch[Inputs]) -> None:
    """Raises `RowMismatch`, with nothing touched, if the batch's two accounts differ."""
    check_rows(batch, cache.shape.block_size)
    rows, device = batch.residual_inputs, model.device
    token_ids = torch.cat([row.token_ids for row in rows])
    is_audio = torch.cat([row.is_audio for row in rows])
    audio = _embed_audio(model, torch.cat([row.patches for row in rows]), is_audio)

    runs = [(range(s.start, s.start + len(s.slots)), s.blocks) for s in batch.slot_mapping]
    positions = torch.tensor([position for run, _ in runs for position in run], device=device)
    slots = torch.tensor([slot for s in batch.slot_mapping for slot in s.slots], device=device)
    attend = PrefillAttention(cache, slots, runs)
    model.run_lms(token_ids.to(device), is_audio.to(device), audio, positions, attend)


def _embed_audio(model: VoxCPM2, patches: Tensor, is_audio: Tensor) -> Tensor:
    """The local encoder costs as much as both LMs, so text positions skip it."""
    config, device = model.config, model.device
    audio = torch.zeros(len(patches), config.base_lm.hidden, dtype=config.dtype, device=device)
    index = is_audio.nonzero().squeeze(1)
    if len(index):
        embedded = model.embed_patches(patches[index].to(device, config.dtype))
        audio.index_copy_(0, index.to(device), embedded)
    return audio
