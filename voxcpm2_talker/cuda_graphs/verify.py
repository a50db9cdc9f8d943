"""Compares each graph with eager torch at start-up, on this device and these weights."""

import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.buffers import Positions
from voxcpm2_talker.cuda_graphs.capture import Launch
from voxcpm2_talker.cuda_graphs.stages import Stage
from voxcpm2_talker.model.grids import first_grid_row
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.solver import DEFAULT_SOLVER

# Relative to each row's norm. cuBLAS may order its sums otherwise in a graph. In bfloat16 that
# flips some roundings, whose errors grow from layer to layer. A wrong input changes a row by far
# more.
TOLERANCES = {torch.float32: 1e-3, torch.bfloat16: 0.06}
TIPPED_FLAGS = {torch.float32: 0.0, torch.bfloat16: 0.1}  # the share of rows whose stop may differ
FIRST_GRID_ROW = first_grid_row(DEFAULT_SOLVER.inference_timesteps)


class Probe:
    """Runs stages on random rows. Overwrites the KV cache, so use it before the first request."""

    def __init__(
        self, buffers: Positions, cache: KVCache, vocab_size: int, adapters: int = 0
    ) -> None:
        self._buffers = buffers
        self._cache = cache
        self._vocab_size = vocab_size
        self._adapters = adapters
        self._random = torch.Generator(cache.data.device)
        cache.data.normal_(generator=self._random)

    def fill(self, stage: Stage, seed: int) -> None:
        b = self._buffers
        shape = self._cache.shape
        random = self._random.manual_seed(seed)
        ranges = {
            "token_ids": (0, self._vocab_size),
            "is_audio": (0, 2),
            "wants_to_stop": (0, 2),
            "is_finite": (0, 2),
            "positions": (0, min(max(stage.blocks, 1) * shape.block_size, shape.max_length)),
            "block_table": (0, shape.num_blocks),
            "grid_row": (FIRST_GRID_ROW, FIRST_GRID_ROW + 3),
        }
        for name, tensor in b.tensors().items():
            if name == "solver_settings":
                _fill_settings(tensor, random)
            elif tensor.is_floating_point():
                tensor.normal_(generator=random)
            elif name == "lora":  # in turn, from the seed's adapter on
                torch.arange(seed, seed + len(tensor), out=tensor).remainder_(self._adapters + 1)
            elif name in ranges:
                tensor.random_(*ranges[name], generator=random)
        # Rows that shared a slot would race. No cache is given more rows than it has slots.
        torch.arange(len(b.slot_mapping), out=b.slot_mapping)
        self._written().normal_(generator=random)

    def matches(self, stage: Stage, replay: Launch, eager: Launch) -> bool:
        """Returns whether the replay matches eager torch.

        The rows differ from those at capture, so that a value frozen into the graph shows.
        """
        seeds = range(1, max(self._adapters, 1) + 1, stage.rows)  # until each adapter has had a row
        return all(self._agree(stage, replay, eager, seed) for seed in seeds)

    def _agree(self, stage: Stage, replay: Launch, eager: Launch, seed: int) -> bool:
        pairs = zip(*(self._outcome(stage, run, seed) for run in (replay, eager)), strict=True)
        return all(self._is_close(got, want, stage.rows) for got, want in pairs)

    def _is_close(self, got: Tensor, want: Tensor, rows: int) -> bool:
        dtype = self._cache.data.dtype
        if want.dtype == torch.bool:
            return int((got != want).sum()) <= TIPPED_FLAGS[dtype] * rows
        if not want.is_floating_point():
            return torch.equal(got, want)
        got, want = (each.float().flatten(1) for each in (got, want))
        return bool(((got - want).norm(dim=1) <= TOLERANCES[dtype] * want.norm(dim=1)).all())

    def _outcome(self, stage: Stage, launch: Launch, seed: int) -> list[Tensor]:
        self.fill(stage, seed)
        launch()
        tensors = (*self._buffers.tensors().values(), self._written().movedim(2, 0))
        return [tensor.clone() for tensor in tensors]

    def _written(self) -> Tensor:
        return self._cache.data.narrow(2, 0, len(self._buffers.slot_mapping))


def _fill_settings(settings: Tensor, random: torch.Generator) -> None:
    """Fills in random settings that cover both solvers, with and without a `cfg_interval`."""
    cfg_value, cfg_interval, is_ab2 = settings.unbind(1)
    cfg_value.uniform_(1.5, 3, generator=random)
    cfg_interval.random_(1, 3, generator=random)
    is_ab2.random_(0, 2, generator=random)
