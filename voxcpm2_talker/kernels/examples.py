"""Random arguments for each kernel, in every form that one model will call it with."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from voxcpm2_talker.model.convolutions import TAPS, Depthwise
from voxcpm2_talker.model.kv_cache import CacheShape, KVCache, PagedAttention
from voxcpm2_talker.model.language_model import LanguageModel
from voxcpm2_talker.model.ops import EXACT, slots_of
from voxcpm2_talker.model.transformer import Transformer
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.solver import BRANCHES

Call = tuple[str, tuple[Any, ...]]  # an operator's name, and its arguments

POSITIONS = (0, 37, 150)  # a first position, one inside a tile of keys, and one past several
ROWS = len(POSITIONS)
# For the floats in a CPU kernel's vector and in a GPU's widest load: channels that do not fill it.
NARROW_WIDTHS = {16: 12, 4: 6}
# cfg_value, cfg_interval and is_ab2, then the step's size, extrapolation and number.
SOLVER_ROWS = (
    (2.0, 1, 0, 0.0, 0.0, 9),  # past the end of its grid
    (2.0, 2, 1, 0.1, 0.0, 0),  # a first step, whose history is another request's
    (1.5, 1, 0, 0.3, 0.6, 4),
    (3.0, 2, 1, 0.2, 0.7, 3),
    (1.0, 1, 1, 0.4, 0.5, 2),
)


def tokens_for(network: Transformer) -> Tensor:
    """Returns a random input for a whole local transformer."""
    shape = BRANCHES, network.length, network.config.hidden
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(network.norm.weight)


class DecodeRows:
    """Inputs for a whole LM, with a KV cache of their own."""

    def __init__(self, model: VoxCPM2, block_size: int) -> None:
        random = torch.Generator().manual_seed(0)
        width = max(POSITIONS) // block_size + 1
        shape = CacheShape(ROWS * width, block_size, model.config.max_positions)
        self.cache = KVCache(model.config, shape, model.device)
        self.cache.data.copy_(torch.randn(self.cache.data.shape[1:], generator=random))
        self._x = torch.randn(ROWS, model.config.base_lm.hidden, generator=random)
        positions = torch.tensor(POSITIONS)
        blocks = torch.randperm(ROWS * width, generator=random).view(ROWS, width)
        slots = slots_of(blocks, block_size).gather(1, positions.unsqueeze(1)).squeeze(1)
        self._paged = PagedAttention(model.ops, self.cache, slots, positions, blocks.int())

    def through(self, lm: Callable[[Tensor, PagedAttention], Tensor], cache: Tensor) -> Tensor:
        """Returns the rows' outputs, and writes their keys and values to `cache`."""
        self.cache.data = cache
        return lm(self._x.to(cache.dtype), self._paged)

    def by_parts(self, lm: LanguageModel, cache: Tensor) -> Tensor:
        return self.through(lambda x, paged: lm(x, paged.positions, paged), cache)


class Examples:
    def __init__(self, model: VoxCPM2, block_size: int) -> None:
        self._model = model
        self._block_size = block_size
        self._random = torch.Generator().manual_seed(0)

    def __iter__(self) -> Iterator[Call]:
        model = self._model
        for lm in (model.base_lm, model.residual_lm):
            yield from (*self._layer(lm), *self._paged(lm))
        for local in (model.feat_encoder.encoder, model.feat_decoder.estimator.decoder):
            yield from (*self._layer(local), *self._short(local))
        yield from self._fused(model.feat_decoder.estimator.decoder)
        yield from self._solver()
        for channels in self._vae_widths():
            yield from (*self._snakes(channels), *self._products(channels))

    def _normal(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        values = torch.randn(shape, generator=self._random)
        return values.to(self._model.device, dtype or self._model.config.dtype)

    def _layer(self, network: Transformer) -> Iterator[Call]:
        config = network.config
        x, update = self._normal(ROWS, config.hidden), self._normal(ROWS, config.hidden)
        yield "add_norm", (x, update, 0.3, self._normal(config.hidden), config.eps)
        yield "gate", (self._normal(ROWS, 2 * config.ffn),)

    def _fused(self, network: Transformer) -> Iterator[Call]:
        """Yields the fused products' calls, with small weights: one build serves any outputs."""
        config = network.config
        tokens = BRANCHES, network.length
        outputs = 40
        normed = self._normal(*tokens, config.hidden), self._normal(config.hidden), config.eps
        weight = self._normal(2 * outputs, config.hidden) * config.hidden**-0.5
        yield "norm_gate", (*normed, weight)
        for bias in (None, self._normal(2 * outputs)):
            yield "norm_product", (*normed, weight, bias)
        for width in (config.heads * config.head_dim, config.ffn):
            factors = self._normal(*tokens, width), self._normal(outputs, width) * width**-0.5
            yield "add_product", (self._normal(*tokens, outputs), *factors, 0.3)

    def _qkv(self, network: Transformer, *shape: int) -> Tensor:
        config = network.config
        return self._normal(*shape, config.heads + 2 * config.kv_heads, config.head_dim)

    def _short(self, network: Transformer) -> Iterator[Call]:
        for window in ((0, network.length), (1, 2)):
            qkv = self._qkv(network, 2, network.length)
            yield "attend_short", (qkv, *network.rotation(), network.config.kv_heads, *window)

    def _paged(self, network: Transformer) -> Iterator[Call]:
        config = network.config
        size = self._block_size
        device = self._model.device
        width = max(POSITIONS) // size + 1
        blocks = torch.randperm(ROWS * width, generator=self._random).view(ROWS, width).to(device)
        positions = torch.tensor(POSITIONS, device=device)
        slots = slots_of(blocks, size)
        cache = self._normal(2, slots.numel(), config.kv_heads, config.head_dim)
        newest = slots.gather(1, positions.unsqueeze(1)).squeeze(1)
        rotation = network.rotation(positions % network.length)
        yield "store", (cache.clone(), newest, self._qkv(network, ROWS), *rotation)
        for own, position in zip(slots, POSITIONS, strict=True):
            cache[:, own[position + 1 :]] = torch.nan
        q = self._normal(ROWS, config.heads, config.head_dim)
        yield "attend_paged", (cache, q, positions, blocks.int(), size)

    def _solver(self) -> Iterator[Call]:
        config, device = self._model.config, self._model.device
        patch = config.patch_size, config.feat_dim
        rows = len(SOLVER_ROWS)
        settings, steps = torch.tensor(SOLVER_ROWS, device=device).split(3, 1)
        for branches in (1, BRANCHES):
            velocities = self._normal(rows, 1, *patch) + self._normal(rows, branches, *patch)
            velocities[0] = torch.nan
            history = self._normal(rows, 2, *patch)
            history[1] = torch.nan
            x = self._normal(rows, *patch)
            yield "solver_step", (history, x, velocities, settings, steps)

    def _vae_widths(self) -> list[int]:
        """Returns a width that fills whole vectors, and narrow ones if the model has any."""
        widths = [len(m.bias) for m in self._model.audio_vae.modules() if isinstance(m, Depthwise)]
        return [80, *(w for size, w in NARROW_WIDTHS.items() if any(n % size for n in widths))]

    def _float(self, *shape: int) -> Tensor:
        return self._normal(*shape, dtype=torch.float32)

    def _past(self, frames: int, channels: int) -> Tensor:
        """Returns past frames with strided rows, like a slice of a flat state."""
        return self._float(2, frames + 1, channels)[:, 1:]

    def _snakes(self, channels: int) -> Iterator[Call]:
        before, after = (self._float(channels).abs() + 0.5 for _ in range(2))
        weights = self._float(TAPS, channels), self._float(channels)
        yield "snake", (self._float(2, 52, channels), before)
        for frames, dilation, then in ((52, 3, after), (4, 9, None)):
            x = self._float(2, frames, channels)
            kept, past = (self._past((TAPS - 1) * dilation, channels) for _ in range(2))
            yield "depthwise", (x, past, *weights, then)
            yield "spread", (kept, past, x, before, *weights, then)

    def _products(self, channels: int) -> Iterator[Call]:
        x, residual = self._float(2, 50, channels), self._float(2, 50, channels)
        square = self._float(channels, channels), self._float(channels)
        wide = self._float(3 * channels, 2 * channels), self._float(3 * channels)
        decoders = self._model.audio_vae.precision
        for precision in dict.fromkeys((EXACT, decoders)):  # the encoder's products are exact
            yield "mix", (x, *square, residual, precision)
        yield "upsample", (x, self._past(1, channels), *wide, decoders)
