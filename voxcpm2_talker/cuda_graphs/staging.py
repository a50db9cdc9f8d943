"""Brings rows into the buffers and results out of them, in one copy each way."""

from collections.abc import Sequence

import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.buffers import Buffers, Positions
from voxcpm2_talker.cuda_graphs.bundle import Bundle, Layout
from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.flow import BRANCHES, CONDITION_TOKENS, first_grid_row
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.lora import NO_ADAPTER
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.rows import DecodeInputs, Generated, Inputs, Slots

Row = tuple[DecodeInputs, Slots]


class PrefillStaging:
    def __init__(self, model: VoxCPM2, cache: CacheShape, rows: int) -> None:
        self._cache = cache
        self._inbound = Bundle(_position_layout(model, cache), rows, model.device)
        self.buffers = Positions(**self._inbound.on_device)

    def load(self, runs: Sequence[tuple[Inputs, Slots]], size: int) -> None:
        _write_positions(Positions(**self._inbound.on_host).first(size), runs, self._cache)
        self._inbound.send(size)


class DecodeStaging:
    def __init__(self, model: VoxCPM2, cache: CacheShape, rows: int) -> None:
        config, device, self._cache = model.config, model.device, cache
        self._inbound = Bundle(
            _solver_layout(config) | _position_layout(model, cache), rows, device
        )
        self._outbound = Bundle(_output_layout(config), rows, device)
        context = rows, BRANCHES, CONDITION_TOKENS + config.patch_size, config.dit.hidden
        resident = {
            "decoder_state": torch.zeros(rows, model.audio_vae.decoder.state_size, device=device),
            "context": torch.zeros(context, dtype=config.dtype, device=device),
        }
        self.buffers = Buffers(**self._inbound.on_device, **self._outbound.on_device, **resident)
        self._host = Buffers(**self._inbound.on_host, **self._outbound.on_host, **resident)

    def load(self, rows: Sequence[Row], size: int) -> None:
        """Rewrites every input. Rows beyond the batch become padding on the scratch block."""
        host, inputs = self._host.first(size), [row for row, _ in rows]
        _write_positions(host, rows, self._cache)
        _write(host.cfg_value, torch.tensor([row.cfg_value for row in inputs]))
        _write(host.grid_row, torch.tensor([first_grid_row(r.inference_timesteps) for r in inputs]))
        _write(host.x, torch.stack([row.noise for row in inputs]))
        self._inbound.send(size)
        states, padding = host.decoder_state.split([len(rows), size - len(rows)])
        torch.stack([row.decoder_state for row in inputs], out=states)
        padding.zero_()

    def read(self, count: int) -> list[Generated]:
        """Copies, never views: the next step overwrites the buffers."""
        host = self._host.first(count)
        newest = host.decoder_state.unbind()
        states = [torch.empty_like(state) for state in newest]
        torch._foreach_copy_(states, newest)
        self._outbound.fetch(count)
        outputs = zip(host.patch, host.audio, host.wants_to_stop.tolist(), states, strict=True)
        return [
            Generated(patch.clone(), audio.clone(), stop, state)
            for patch, audio, stop, state in outputs
        ]


def _position_layout(model: VoxCPM2, cache: CacheShape) -> Layout:
    config = model.config
    lora: Layout = {"lora": (torch.int64, ())} if len(model.adapters) else {}
    return lora | {
        "token_ids": (torch.int64, ()),
        "is_audio": (torch.bool, ()),
        "previous": (config.dtype, (config.patch_size, config.feat_dim)),
        "positions": (torch.int64, ()),
        "slot_mapping": (torch.int64, ()),
        "block_table": (torch.int32, (cache.max_blocks,)),
    }


def _solver_layout(config: ModelConfig) -> Layout:
    return {
        "cfg_value": (torch.float32, ()),
        "grid_row": (torch.int64, ()),
        "x": (config.dtype, (config.patch_size, config.feat_dim)),
    }


def _output_layout(config: ModelConfig) -> Layout:
    return {
        "wants_to_stop": (torch.bool, ()),
        "patch": (torch.float32, (config.patch_size, config.feat_dim)),
        "audio": (torch.float32, (config.samples_out,)),
    }


def _write_positions(
    host: Positions, runs: Sequence[tuple[Inputs, Slots]], cache: CacheShape
) -> None:
    inputs, entries = [run for run, _ in runs], [entry for _, entry in runs]
    _write(host.token_ids, torch.cat([run.token_ids for run in inputs]))
    _write(host.is_audio, torch.cat([run.is_audio for run in inputs]))
    _write(host.previous, torch.cat([run.patches for run in inputs]))
    if host.lora is not None:
        _write(host.lora, lora_numbers(inputs), padding=NO_ADAPTER)
    _write(host.positions, torch.tensor([p for entry in entries for p in entry.positions]))
    slots = torch.tensor([slot for entry in entries for slot in entry.slots])
    _write(host.slot_mapping, slots, padding=cache.scratch_block * cache.block_size)
    table, row = host.block_table.fill_(cache.scratch_block).numpy(), 0
    for entry in entries:
        blocks = entry.blocks[: cache.max_blocks]
        table[row : row + len(entry.slots), : len(blocks)] = blocks
        row += len(entry.slots)


def lora_numbers(runs: Sequence[Inputs]) -> Tensor:
    """One for each position."""
    return torch.tensor([run.lora for run in runs for _ in range(len(run.token_ids))])


def _write(buffer: Tensor, values: Tensor, padding: int = 0) -> None:
    buffer.fill_(padding).narrow(0, 0, len(values)).copy_(values)
