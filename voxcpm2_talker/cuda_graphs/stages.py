"""The decode step, from buffers to buffers. This is the code that gets captured.

It must never read a tensor's value on the host, or build a tensor from host data.
"""

from dataclasses import dataclass
from typing import Literal

from voxcpm2_talker.cuda_graphs.buffers import Buffers
from voxcpm2_talker.model.flow import DEFAULT_TIMESTEPS, evaluations
from voxcpm2_talker.model.kv_cache import DecodeAttention, KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2

DEFAULT_EVALUATIONS = evaluations(DEFAULT_TIMESTEPS)


@dataclass(frozen=True)
class Stage:
    """One graph. `whole` is the step; the other three compose it for any other `timesteps`."""

    name: Literal["whole", "lms", "solver", "vae"]
    rows: int
    blocks: int = 0  # the block table's width, where the stage attends

    def __str__(self) -> str:
        return f"{self.name}[rows={self.rows}, blocks={self.blocks}]"


def run_stage(stage: Stage, model: VoxCPM2, cache: KVCache, buffers: Buffers) -> None:
    buffers = buffers.first(stage.rows)
    match stage.name:
        case "whole":
            _lms(model, cache, buffers, stage.blocks)
            for _ in range(DEFAULT_EVALUATIONS):
                _solver(model, buffers)
            _vae(model, buffers)
        case "lms":
            _lms(model, cache, buffers, stage.blocks)
        case "solver":
            _solver(model, buffers)
        case "vae":
            _vae(model, buffers)


def _lms(model: VoxCPM2, cache: KVCache, b: Buffers, blocks: int) -> None:
    attend = DecodeAttention(cache, b.slot_mapping, b.positions, b.block_table.narrow(1, 0, blocks))
    audio = model.embed_patches(b.previous)
    base, residual = model.run_lms(b.token_ids, b.is_audio, audio, b.positions, attend)
    b.condition.copy_(model.condition(base, residual))
    b.wants_to_stop.copy_(model.wants_to_stop(base))


def _solver(model: VoxCPM2, b: Buffers) -> None:
    step = model.feat_decoder.step
    b.patch.copy_(step(b.patch, b.previous, b.condition, b.cfg_value, b.timesteps, b.evaluation))
    b.evaluation.add_(1)


def _vae(model: VoxCPM2, b: Buffers) -> None:
    audio, state = model.audio_vae.decoder.decode(b.patch, b.decoder_state)
    b.audio.copy_(audio)
    b.decoder_state.copy_(state)
