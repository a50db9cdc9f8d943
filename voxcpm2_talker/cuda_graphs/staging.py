"""Copies rows into the buffers and results out of them, in one transfer each way."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.buffers import Buffers, Positions
from voxcpm2_talker.cuda_graphs.bundle import Bundle, Layout
from voxcpm2_talker.cuda_graphs.decoder_pool import SILENCE, DecoderPool
from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.grids import first_grid_row
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.lora import NO_ADAPTER
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings
from voxcpm2_talker.step.rows import DecodeInputs, Floats, Generated, Inputs, Slots

Row = tuple[DecodeInputs, Slots]


class PrefillStaging:
    def __init__(self, model: VoxCPM2, cache: CacheShape, rows: int) -> None:
        self._cache = cache
        self._inbound = Bundle(_position_layout(model, cache), rows, model.device)
        self.buffers = Positions(**self._inbound.on_device)

    def load(self, runs: Sequence[tuple[Inputs, Slots]], size: int) -> None:
        _write_positions(self._inbound.on_host(), runs, self._cache, size)
        self._inbound.send(size)


class DecodeStaging:
    def __init__(self, model: VoxCPM2, cache: CacheShape, rows: int, pool: DecoderPool) -> None:
        config = model.config
        device = model.device
        self._cache = cache
        self._pool = pool
        self._inbound = Bundle(
            _solver_layout(config) | _position_layout(model, cache), rows, device
        )
        self._outbound = Bundle(_output_layout(config), rows, device)
        inputs = dict(self._inbound.on_device)
        self._pool_slots = inputs.pop("pool_slot")  # no graph reads them
        context = rows, *model.feat_decoder.estimator.context_shape
        history = rows, 2, config.patch_size, config.feat_dim
        self.buffers = Buffers(
            **inputs,
            **self._outbound.on_device,
            decoder_state=torch.zeros(rows, model.audio_vae.decoder.state_size, device=device),
            context=torch.zeros(context, dtype=config.dtype, device=device),
            history=torch.zeros(history, dtype=config.dtype, device=device),
        )

    def load(self, rows: Sequence[Row], size: int) -> None:
        """Rewrites every input. Rows beyond the batch become padding on the scratch block."""
        host = self._inbound.on_host()
        inputs = [row for row, _ in rows]
        _write_positions(host, rows, self._cache, size)
        solvers = [row.solver for row in inputs] + [DEFAULT_SOLVER] * (size - len(rows))
        host["solver_settings"].numpy()[:size] = list(map(_as_numbers, solvers))
        grid_rows = [first_grid_row(row.solver.inference_timesteps) + row.solved for row in inputs]
        _write(host["grid_row"], grid_rows, size)
        _write_patches(host["x"], [r.paused.x if r.paused else r.noise for r in inputs], size)
        _write(host["pool_slot"], self._pool.slots_of(row.owner for row in inputs), size, SILENCE)
        self._inbound.send(size)

    def load_states(self, size: int) -> None:
        """Gathers the rows' decoder states from the pool, for a pass that reaches the VAE."""
        self._pool.read(*self._decoder_rows(range(size)))

    def load_paused(self, rows: Sequence[Row], size: int, after_lms: bool) -> None:
        """Gives each row that resumes its solve the context and the history that it had."""
        if not after_lms:
            self.buffers.context.narrow(0, len(rows), size - len(rows)).zero_()
        for index, (inputs, _) in enumerate(rows):
            if inputs.paused:
                self.buffers.context.select(0, index).copy_(inputs.paused.context)
                self.buffers.history.select(0, index).copy_(inputs.paused.history)

    def fetch(self, count: int) -> None:
        """Queues the copy of the outputs, behind the launches that make them."""
        self._outbound.fetch(count)

    def read(self, count: int) -> list[Generated]:
        """Waits for `fetch`, and returns copies, since the next step rewrites the buffers."""
        host = {
            name: host_copy.numpy()[:count] for name, host_copy in self._outbound.on_host().items()
        }
        # Each has memory of its own, or a chunk that is kept or pickled would bring the batch's.
        audio = [torch.from_numpy(samples.copy()) for samples in host["audio"]]
        flags = host["wants_to_stop"].tolist(), host["is_finite"].tolist()
        return list(map(Generated, host["patch"].copy(), audio, *flags))

    def keep_states(self, rows: range) -> None:
        """Puts the new decoder states in the pool, in place of those that were loaded."""
        self._pool.write(*self._decoder_rows(rows))

    def _decoder_rows(self, rows: range) -> tuple[Tensor, Tensor]:
        part = 0, rows.start, len(rows)
        return self._pool_slots.narrow(*part), self.buffers.decoder_state.narrow(*part)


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
        "solver_settings": (torch.float32, (3,)),
        "grid_row": (torch.int64, ()),
        "pool_slot": (torch.int64, ()),
        "x": (config.dtype, (config.patch_size, config.feat_dim)),
    }


def _as_numbers(settings: SolverSettings) -> tuple[float, float, float]:
    return settings.cfg_value, settings.cfg_interval, settings.solver == "ab2"


def _output_layout(config: ModelConfig) -> Layout:
    return {
        "wants_to_stop": (torch.bool, ()),
        "is_finite": (torch.bool, ()),
        "patch": (torch.float32, (config.patch_size, config.feat_dim)),
        "audio": (torch.float32, (config.samples_out,)),
    }


def _write_positions(
    host: dict[str, Tensor], runs: Sequence[tuple[Inputs, Slots]], cache: CacheShape, size: int
) -> None:
    inputs = [run for run, _ in runs]
    entries = [entry for _, entry in runs]
    _write(host["token_ids"], [token for run in inputs for token in run.token_ids], size)
    _write(host["is_audio"], [flag for run in inputs for flag in run.is_audio], size)
    _write_patches(host["previous"], [run.patches for run in inputs], size)
    if "lora" in host:
        _write(host["lora"], lora_numbers(inputs), size, NO_ADAPTER)
    _write(host["positions"], [p for entry in entries for p in entry.positions], size)
    slots = [slot for entry in entries for slot in entry.slots]
    _write(host["slot_mapping"], slots, size, cache.scratch_block * cache.block_size)
    _write_blocks(host["block_table"].narrow(0, 0, size), entries, cache)


def _write_blocks(buffer: Tensor, entries: Sequence[Slots], cache: CacheShape) -> None:
    table = buffer.numpy()
    row = 0
    width = cache.max_blocks
    table.fill(cache.scratch_block)
    for entry in entries:
        blocks = entry.blocks[:width]
        end = row + len(entry.slots)
        table[row:end, : len(blocks)] = blocks
        row = end


def lora_numbers(runs: Sequence[Inputs]) -> list[int]:
    """Returns the adapter's number for each position."""
    return [run.lora for run in runs for _ in run.token_ids]


def _write(buffer: Tensor, values: Sequence[float], size: int, padding: int = 0) -> None:
    array = buffer.numpy()
    array[: len(values)] = values
    array[len(values) : size] = padding


def _write_patches(buffer: Tensor, runs: Sequence[Floats], size: int) -> None:
    """Writes the patches and pads with zeros. Uses torch, since NumPy has no bfloat16."""
    if count := sum(map(len, runs)):
        buffer[:count] = torch.from_numpy(np.concatenate(runs))
    if count < size:
        buffer[count:size] = 0
