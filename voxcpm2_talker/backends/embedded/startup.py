"""Starts a talker in this process, with a KV cache sized from the memory that is free."""

import math

from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.machine.device import UTILIZATION, cache_budget
from voxcpm2_talker.model.kv_cache import CacheShape, bytes_per_position
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings

BLOCK_SIZE = 16
MAX_LENGTH = 4096


def start_talker(
    model: VoxCPM2,
    max_rows: int,
    *,
    solver: SolverSettings = DEFAULT_SOLVER,
    max_length: int | None = None,
    utilization: float = UTILIZATION,
    graphs: bool = True,
) -> Talker:
    max_length = max_length or min(MAX_LENGTH, model.config.max_positions)
    shape = _cache_shape(model, max_rows, max_length, utilization)
    talker = Talker(model, shape, max_rows, solver)
    talker.start(graphs)
    return talker


def _cache_shape(model: VoxCPM2, max_rows: int, max_length: int, utilization: float) -> CacheShape:
    for_one = math.ceil(max_length / BLOCK_SIZE)
    block_bytes = BLOCK_SIZE * bytes_per_position(model.config)
    affordable = cache_budget(model.device, max_rows, utilization) // block_bytes
    return CacheShape(max(for_one, min(affordable, max_rows * for_one)), BLOCK_SIZE, max_length)
