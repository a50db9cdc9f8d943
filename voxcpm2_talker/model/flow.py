"""Flow matching: Euler steps from noise to a patch, each row on its own time grid."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.fused_layers import run_fused
from voxcpm2_talker.model.linear import Linear
from voxcpm2_talker.model.lora import PLAIN, Adapters, LoraBatch
from voxcpm2_talker.model.ops import Ops
from voxcpm2_talker.model.transformer import LocalTransformer

DEFAULT_TIMESTEPS = 10
MIN_TIMESTEPS = 2  # the first step does not move, so a single one would return the noise
MAX_TIMESTEPS = 100
CONDITION_TOKENS = 2  # one from each LM
BRANCHES = 2  # with the condition, and without it


def evaluations(timesteps: int) -> int:
    """How often the DiT runs: the first 4% of the grid, and at least one step, stand still."""
    return timesteps - max(1, int((timesteps + 1) * 0.04))


def time_grids(dtype: torch.dtype) -> Tensor:
    """[grid rows, 2]: each evaluation's time and step size, for every count of steps.

    They accumulate in the model's dtype, because the authors' do.
    """
    counts = range(MIN_TIMESTEPS, MAX_TIMESTEPS + 1)
    time, *targets = pad_sequence([_swayed(count, dtype) for count in counts])
    steps = []
    for target in targets:
        size = time - target
        steps.append(torch.stack([time, size], 1))
        time = time - size
    table: Tensor = time.new_zeros(first_grid_row(MAX_TIMESTEPS + 1), 2)
    for count, grid in zip(counts, torch.stack(steps, 1), strict=True):
        moving = grid[count - evaluations(count) : count]
        table.narrow(0, first_grid_row(count), len(moving)).copy_(moving)
    return table


def _swayed(timesteps: int, dtype: torch.dtype) -> Tensor:
    even = torch.linspace(1, 0, timesteps + 1, dtype=dtype, device="cpu")
    swayed: Tensor = even + (torch.cos(torch.pi / 2 * even) - 1 + even)
    return swayed


def first_grid_row(timesteps: int) -> int:
    """Where a solve begins in the tables of all grids. Each evaluation takes the next row.

    A row that resumes at its grid's end may pad the longest solve, and must not reach the next.
    """
    return timesteps * 2 * MAX_TIMESTEPS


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
        """For many times, most of which repeat."""
        distinct, index = times.unique(return_inverse=True)
        return self.forward(distinct, lora).index_select(0, index)


class DiT(nn.Module):
    """Its tokens are the condition, the moment, the patch before, and the patch being made."""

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

    def moments(self, time: Tensor, size: Tensor, lora: LoraBatch) -> Tensor:
        size = size if self.mean_mode else torch.zeros_like(size)
        return self.time_mlp.table(time, lora).add_(self.delta_time_mlp.table(size, lora))

    def context(self, condition: Tensor, previous: Tensor, lora: LoraBatch) -> Tensor:
        """The tokens that hold for a whole solve: [rows, BRANCHES, tokens, width]"""
        branches = torch.stack([condition, torch.zeros_like(condition)], 1)
        return torch.cat([branches, _in_both(lora(self.cond_proj, previous))], 2)

    def forward(self, x: Tensor, context: Tensor, moment: Tensor, lora: LoraBatch) -> Tensor:
        """The velocities at `x`: [rows, BRANCHES, patch_size, feat_dim]"""
        condition, previous = context.split([CONDITION_TOKENS, x.shape[1]], 2)
        patch = lora(self.in_proj, x)
        parts = [condition, _in_both(moment.unsqueeze(1)), previous, _in_both(patch)]
        tokens = torch.cat(parts, 2).flatten(0, 1)
        if self._pays_to_fuse(x, lora):
            return run_fused(self.decoder, self.out_proj, tokens, self.wanted).unsqueeze(0)
        hidden = self.decoder(tokens, self.wanted, lora)
        return torch.unflatten(lora(self.out_proj, hidden), 0, (-1, BRANCHES))

    def _pays_to_fuse(self, x: Tensor, lora: LoraBatch) -> bool:
        """For one stream on tensor cores. Otherwise arithmetic counts, which cuBLAS does best."""
        is_small = x.is_cuda and len(x) == 1 and x.dtype != torch.float32
        return is_small and lora.numbers is None and self.decoder.ops.has_fused_products


def _in_both(tokens: Tensor) -> Tensor:
    return tokens.unsqueeze(1).expand(-1, BRANCHES, -1, -1)


class FlowMatching(nn.Module):
    # By grid row. Sizes are zero beyond a grid's end.
    times: Tensor
    sizes: Tensor
    moments: Tensor
    # An adapter that changes the time embedding has its own table, further down in `moments`.
    first_moment: Tensor | None = None  # by adapter, if there is such a one

    def __init__(self, config: ModelConfig, ops: Ops) -> None:
        super().__init__()
        self.estimator, self.ops = DiT(config, ops), ops
        grids = time_grids(config.dtype)
        moments = torch.empty(len(grids), config.dit.hidden, dtype=config.dtype, device="cpu")
        for name, table in zip(("times", "sizes", "moments"), (*grids.T, moments), strict=True):
            self.register_buffer(name, table.contiguous(), persistent=False)

    def embed_moments(self, adapters: Adapters) -> None:
        """Once the weights are in place."""
        dit, device = self.estimator, self.times.device
        numbers = adapters.changing(dit.time_mlp, dit.delta_time_mlp)
        choices = [PLAIN, *(adapters.choose(torch.tensor([n], device=device)) for n in numbers)]
        self.moments = torch.cat([dit.moments(self.times, self.sizes, lora) for lora in choices])
        if numbers:
            tables = [numbers.index(n) + 1 if n in numbers else 0 for n in range(len(adapters) + 1)]
            self.first_moment = torch.tensor(tables, device=device) * len(self.times)

    def _moment(self, grid_row: Tensor, lora: LoraBatch) -> Tensor:
        if self.first_moment is not None and lora.numbers is not None:
            grid_row = grid_row + self.first_moment.index_select(0, lora.numbers)
        return self.moments.index_select(0, grid_row)

    def step(
        self,
        x: Tensor,
        context: Tensor,
        cfg_value: Tensor,
        grid_row: Tensor,
        lora: LoraBatch = PLAIN,
    ) -> Tensor:
        """One Euler step of [rows, patch_size, feat_dim]. A row past its grid's end stays put."""
        velocities = self.estimator(x, context, self._moment(grid_row, lora), lora)
        return self.ops.euler(x, velocities, cfg_value, self.sizes.index_select(0, grid_row))
