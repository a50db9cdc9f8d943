"""Flow matching: solver steps from noise to a patch, each row with its own solver and grid."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.fused_layers import run_fused
from voxcpm2_talker.model.grids import step_table, time_grids
from voxcpm2_talker.model.linear import Linear
from voxcpm2_talker.model.lora import PLAIN, Adapters, LoraBatch
from voxcpm2_talker.model.ops import Ops
from voxcpm2_talker.model.transformer import LocalTransformer
from voxcpm2_talker.solver import BRANCHES

CONDITION_TOKENS = 2  # one from each LM


class TimeEmbedding(nn.Module):
    frequencies: Tensor

    def __init__(self, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.linear_1 = nn.Linear(width, width)
        self.linear_2 = nn.Linear(width, width)
        half = width // 2
        exponents = torch.arange(half, dtype=dtype, device="cpu") * -(math.log(1e4) / (half - 1))
        self.register_buffer("frequencies", exponents.exp(), persistent=False)

    def forward(self, time: Tensor, lora: LoraBatch = PLAIN) -> Tensor:
        angles = 1000 * time.unsqueeze(1) * self.frequencies
        waves = torch.cat([angles.sin(), angles.cos()], -1)
        return lora(self.linear_2, F.silu(lora(self.linear_1, waves)))

    def table(self, times: Tensor, lora: LoraBatch) -> Tensor:
        """Embeds many times at once, and computes each distinct one only once."""
        distinct, index = times.unique(return_inverse=True)
        return self.forward(distinct, lora).index_select(0, index)


class DiT(nn.Module):
    """The diffusion transformer that estimates a patch's velocity.

    Its tokens are the LMs' condition, the timestep, the previous patch and the noisy patch.
    """

    def __init__(self, config: ModelConfig, ops: Ops) -> None:
        super().__init__()
        width = config.dit.hidden
        self.mean_mode = config.mean_mode
        self.in_proj = Linear(config.feat_dim, width)
        self.cond_proj = Linear(config.feat_dim, width)
        self.out_proj = Linear(width, config.feat_dim)
        self.time_mlp = TimeEmbedding(width, config.dtype)
        self.delta_time_mlp = TimeEmbedding(width, config.dtype)
        tokens = CONDITION_TOKENS + 1 + 2 * config.patch_size
        self.decoder = LocalTransformer(config.dit, tokens, config.dtype, ops)
        self.wanted = range(tokens - config.patch_size, tokens)
        self._widths = [width, self.decoder.first_qkv_width]
        self.context_shape = BRANCHES, CONDITION_TOKENS + config.patch_size, sum(self._widths)
        self.fuses_products = True  # until start-up has timed them against cuBLAS

    def time_embeddings(self, time: Tensor, size: Tensor, lora: LoraBatch) -> Tensor:
        size = size if self.mean_mode else torch.zeros_like(size)
        return self.time_mlp.table(time, lora).add_(self.delta_time_mlp.table(size, lora))

    def context(self, condition: Tensor, previous: Tensor, lora: LoraBatch) -> Tensor:
        """Returns the tokens that are constant during a solve, as [rows, *context_shape].

        Each is followed by its queries, keys and values in the first layer, which are constant too.
        """
        branches = torch.stack([condition, torch.zeros_like(condition)], 1)
        previous = _in_each(lora(self.cond_proj, previous), BRANCHES)
        tokens = torch.cat([branches, previous], 2)
        return torch.cat([tokens, self.decoder.first_qkv(tokens, lora)], 3)

    def forward(
        self, x: Tensor, context: Tensor, time_embedding: Tensor, lora: LoraBatch
    ) -> Tensor:
        """Returns the velocity at `x` in each branch that `context` has: [rows, branches, ...]"""
        fixed, fixed_qkv = context.split(self._widths, 3)
        time_embedding = time_embedding.unsqueeze(1)
        patch = lora(self.in_proj, x)
        tokens = _in_order(fixed, time_embedding, patch)
        if self._can_fuse(x, lora):
            return run_fused(self.decoder, self.out_proj, tokens, self.wanted).unsqueeze(0)
        changing_qkv = self.decoder.first_qkv(torch.cat([time_embedding, patch], 1), lora)
        qkv = _in_order(fixed_qkv, *changing_qkv.split([1, x.shape[1]], 1))
        hidden = self.decoder(tokens, self.wanted, lora, qkv)
        return torch.unflatten(lora(self.out_proj, hidden), 0, context.shape[:2])

    @property
    def has_fused_products(self) -> bool:
        """Whether Triton's products can stand in for cuBLAS's. They need tensor cores."""
        return self.decoder.ops.has_fused_products and self.decoder.norm.weight.itemsize == 2

    def _can_fuse(self, x: Tensor, lora: LoraBatch) -> bool:
        """Returns whether to use Triton's products. With several rows, cuBLAS is faster."""
        is_small = x.is_cuda and len(x) == 1 and lora.numbers is None
        return is_small and self.fuses_products and self.has_fused_products


def _in_order(fixed: Tensor, time_embedding: Tensor, patch: Tensor) -> Tensor:
    """Lays out each branch's sequence: [rows * branches, tokens, width]"""
    condition, previous = fixed.split([CONDITION_TOKENS, patch.shape[1]], 2)
    branches = fixed.shape[1]
    parts = [condition, _in_each(time_embedding, branches), previous, _in_each(patch, branches)]
    return torch.cat(parts, 2).flatten(0, 1)


def _in_each(tokens: Tensor, branches: int) -> Tensor:
    return tokens.unsqueeze(1).expand(-1, branches, -1, -1)


class FlowMatching(nn.Module):
    # Tables with one entry for each grid row. Sizes are zero beyond a grid's end.
    times: Tensor
    sizes: Tensor
    steps: Tensor
    time_embeddings: Tensor
    # An adapter that changes the time embedding has its own table, further down in
    # `time_embeddings`.
    first_embedding: Tensor | None = None  # each adapter's offset, if any has a table

    def __init__(self, config: ModelConfig, ops: Ops) -> None:
        super().__init__()
        self.estimator = DiT(config, ops)
        self.ops = ops
        times, sizes = time_grids(config.dtype).T
        time_embeddings = torch.empty(
            len(times), config.dit.hidden, dtype=config.dtype, device="cpu"
        )
        tables = {
            "times": times,
            "sizes": sizes,
            "steps": step_table(sizes),
            "time_embeddings": time_embeddings,
        }
        for name, table in tables.items():
            self.register_buffer(name, table.contiguous(), persistent=False)

    def embed_times(self, adapters: Adapters) -> None:
        """Precomputes the embedding of every grid row's time. Call it after loading the weights.

        Each adapter slot gets room for a table, which on a CPU takes no memory until it is used.
        """
        rows = len(self.times)
        numbers = range(1, len(adapters) + 1)
        with_tables = [n for n in numbers if n in adapters.slots or self._is_changed(adapters, n)]
        self._offsets = {number: index * rows for index, number in enumerate(with_tables, 1)}
        width = self.time_embeddings.shape[1]
        self.time_embeddings = self.time_embeddings.new_empty((len(with_tables) + 1) * rows, width)
        self._embed_at(0, PLAIN)
        if with_tables:
            self.first_embedding = self.times.new_zeros(len(adapters) + 1, dtype=torch.int64)
        for number in with_tables:
            self.embed_times_of(adapters, number)

    def embed_times_of(self, adapters: Adapters, number: int) -> None:
        """Computes one adapter's table in place, or points it at the model's own."""
        assert self.first_embedding is not None
        offset = self._offsets[number] if self._is_changed(adapters, number) else 0
        if offset:
            numbers = torch.tensor([number], device=self.times.device)
            self._embed_at(offset, adapters.choose(numbers))
        self.first_embedding[number] = offset

    def _is_changed(self, adapters: Adapters, number: int) -> bool:
        return adapters.changes(number, self.estimator.time_mlp, self.estimator.delta_time_mlp)

    def _embed_at(self, offset: int, lora: LoraBatch) -> None:
        table = self.estimator.time_embeddings(self.times, self.sizes, lora)
        self.time_embeddings.narrow(0, offset, len(table)).copy_(table)

    def _time_embedding(self, grid_row: Tensor, lora: LoraBatch) -> Tensor:
        if self.first_embedding is not None and lora.numbers is not None:
            grid_row = grid_row + self.first_embedding.index_select(0, lora.numbers)
        return self.time_embeddings.index_select(0, grid_row)

    def step(
        self,
        x: Tensor,
        history: Tensor,
        context: Tensor,
        settings: Tensor,
        grid_row: Tensor,
        lora: LoraBatch = PLAIN,
    ) -> Tensor:
        """Returns `x` after one step, and updates `history`. `ops.solver_step` defines both."""
        velocities = self.estimator(x, context, self._time_embedding(grid_row, lora), lora)
        steps = self.steps.index_select(0, grid_row)
        return self.ops.solver_step(history, x, velocities, settings, steps)
