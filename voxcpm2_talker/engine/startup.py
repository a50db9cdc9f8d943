"""A talker for this process, with a cache sized from the memory that is free."""

import math

from voxcpm2_talker.device import cache_budget
from voxcpm2_talker.model.kv_cache import CacheShape, bytes_per_position
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.talker import Talker

BLOCK_SIZE = 16
MAX_LENGTH = 4096


def start_talker(model: VoxCPM2, max_rows: int) -> Talker:
    talker = Talker(model, _cache_shape(model, max_rows), max_rows)
    talker.start()
    return talker


def _cache_shape(model: VoxCPM2, max_rows: int) -> CacheShape:
    max_length = min(MAX_LENGTH, model.config.max_positions)
    for_one = math.ceil(max_length / BLOCK_SIZE)
    block_bytes = BLOCK_SIZE * bytes_per_position(model.config)
    affordable = cache_budget(model.device, max_rows) // block_bytes
    return CacheShape(max(for_one, min(affordable, max_rows * for_one)), BLOCK_SIZE, max_length)
