"""The start-up comparison of a graph with eager torch, on this device and these weights."""

import torch
from torch import Tensor

from voxcpm2_talker.cuda_graphs.buffers import Buffers
from voxcpm2_talker.cuda_graphs.capture import Launch
from voxcpm2_talker.cuda_graphs.stages import Stage
from voxcpm2_talker.model.flow import DEFAULT_TIMESTEPS
from voxcpm2_talker.model.kv_cache import KVCache

# A replay launches the same kernels as eager code, so this allows only for their order of sums.
TOLERANCE = 1e-3


class Probe:
    """Made-up rows. It overwrites the KV cache, so it is for use before the first request."""

    def __init__(self, buffers: Buffers, cache: KVCache, vocab_size: int) -> None:
        self._buffers, self._cache, self._vocab_size = buffers, cache, vocab_size
        self._random = torch.Generator(cache.data.device)
        cache.data.normal_(generator=self._random)

    def fill(self, stage: Stage, seed: int) -> None:
        b, shape, random = self._buffers, self._cache.shape, self._random.manual_seed(seed)
        for tensor in (b.previous, b.patch, b.decoder_state, b.condition, b.audio):
            tensor.normal_(generator=random)
        for tensor, low, high in (
            (b.token_ids, 0, self._vocab_size),
            (b.is_audio, 0, 2),
            (b.wants_to_stop, 0, 2),
            (b.positions, 0, min(max(stage.blocks, 1) * shape.block_size, shape.max_length)),
            (b.block_table, 0, shape.num_blocks),
            (b.timesteps, DEFAULT_TIMESTEPS, 2 * DEFAULT_TIMESTEPS),
            (b.evaluation, 0, 2),
        ):
            tensor.random_(low, high, generator=random)
        b.cfg_value.uniform_(1, 3, generator=random)
        # Rows that shared a slot would race. No cache is given more rows than it has slots.
        torch.arange(len(b.slot_mapping), out=b.slot_mapping)
        self._written().normal_(generator=random)

    def matches(self, stage: Stage, replay: Launch, eager: Launch) -> bool:
        """On other rows than the capture saw, so that a value frozen into the graph shows."""
        pairs = zip(self._outcome(stage, replay), self._outcome(stage, eager), strict=True)
        return all(torch.allclose(got, want, TOLERANCE, TOLERANCE) for got, want in pairs)

    def _outcome(self, stage: Stage, launch: Launch) -> list[Tensor]:
        self.fill(stage, seed=1)
        launch()
        tensors = (*vars(self._buffers).values(), self._written())
        return [tensor.to(torch.float32, copy=True) for tensor in tensors]

    def _written(self) -> Tensor:
        return self._cache.data.narrow(2, 0, len(self._buffers.slot_mapping))
