"""The code that gets captured: a pass from buffers to buffers.

This code must never read a tensor's value on the host, or build a tensor from host data.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.buffers import Buffers, Positions
from voxcpm2_talker.model.kv_cache import KVCache, PagedAttention
from voxcpm2_talker.model.lora import LoraBatch
from voxcpm2_talker.model.transformer import Attend
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

# A replacement for the pass through both LMs. Takes the rows and their attention, and returns both
# LMs' outputs.
Lms = Callable[[Positions, Attend], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Stage:
    """One graph.

    `whole` is the preset's decode step; `lms`, `solver` and `vae` compose any other.
    `prefill` only fills the cache, and `text` does so without the local encoder.
    An `adapted` graph serves any mix of LoRA adapters. A batch without any is spared its work.
    """

    name: Literal["whole", "lms", "solver", "vae", "prefill", "text"]
    rows: int
    blocks: int = 0  # the block table's width, where the stage attends
    adapted: bool = False
    branches: tuple[int, ...] = ()  # guidance branches in each evaluation of the DiT that it runs

    def __str__(self) -> str:
        lora = ", lora" if self.adapted else ""
        unguided = ", one branch" if self.branches == (1,) else ""
        return f"{self.name}[rows={self.rows}, blocks={self.blocks}{lora}{unguided}]"


def with_adapted(stages: Iterable[Stage], model: VoxCPM2) -> Iterator[Stage]:
    """Yields each stage, preceded by its LoRA variant if the model needs one."""
    for stage in stages:
        if len(model.adapters) and stage.name != "vae":
            yield replace(stage, adapted=True)
        yield stage


def run_stage(
    stage: Stage, model: VoxCPM2, cache: KVCache, buffers: Positions, lms: Lms | None = None
) -> None:
    b = buffers.first(stage.rows)
    lora = model.adapters.choose(b.lora if stage.adapted else None)
    if not isinstance(b, Buffers):
        _lms(stage, model, cache, b, lora)
        return
    if stage.name in ("whole", "lms"):
        base, residual = _lms(stage, model, cache, b, lora, lms)
        b.context.copy_(model.context(base, residual, b.previous, lora))
        b.wants_to_stop.copy_(model.wants_to_stop(base, lora))
    x = b.x
    for branches in stage.branches:
        context = b.context.narrow(1, 0, branches)
        x = model.feat_decoder.step(x, b.history, context, b.solver_settings, b.grid_row, lora)
        b.grid_row.add_(1)
    if stage.branches:
        b.x.copy_(x)
    if stage.name in ("whole", "vae"):
        audio, state = model.audio_vae.decoder.decode(b.patch.copy_(b.x), b.decoder_state)
        b.audio.copy_(audio)
        b.decoder_state.copy_(state)
        torch.all(torch.cat([b.patch.flatten(1), audio], 1).isfinite(), 1, out=b.is_finite)


def _lms(
    stage: Stage,
    model: VoxCPM2,
    cache: KVCache,
    b: Positions,
    lora: LoraBatch,
    lms: Lms | None = None,
) -> tuple[Tensor, Tensor]:
    blocks = b.block_table.narrow(1, 0, stage.blocks)
    attend = PagedAttention(model.ops, cache, b.slot_mapping, b.positions, blocks)
    if lms:
        return lms(b, attend)
    if stage.name == "text":
        audio = b.previous.new_zeros(stage.rows, model.config.base_lm.hidden)
    else:
        audio = model.embed_patches(b.previous, lora)
    return model.run_lms(b.token_ids, b.is_audio, audio, b.positions, attend, lora)
