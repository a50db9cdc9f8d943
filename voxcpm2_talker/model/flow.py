"""Flow matching: Euler steps from noise to a patch, each row on its own time grid."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.model.transformer import Transformer

DEFAULT_TIMESTEPS = 10
MIN_TIMESTEPS = 2  # the first step does not move, so a single one would return the noise
MAX_TIMESTEPS = 100
CONDITION_TOKENS = 2  # one from each LM


def evaluations(timesteps: int) -> int:
    """How often the DiT runs: the first 4% of the grid, and at least one step, stand still."""
    return timesteps - max(1, int((timesteps + 1) * 0.04))


def time_grid(timesteps: int, dtype: torch.dtype) -> Tensor:
    """[evaluations, 2]: each evaluation's time and step size.

    They accumulate in the model's dtype, because the authors' do.
    """
    even = torch.linspace(1, 0, timesteps + 1, dtype=dtype, device="cpu")
    grid = even + (torch.cos(torch.pi / 2 * even) - 1 + even)
    time, steps = grid[0], []
    for target in grid[1:]:
        size = time - target
        steps.append(torch.stack([time, size]))
        time = time - size
    return torch.stack(steps[-evaluations(timesteps) :])


class TimeEmbedding(nn.Module):
    frequencies: Tensor

    def __init__(self, width: int, dtype: torch.dtype) -> None:
        super().__init__()
        self.linear_1 = nn.Linear(width, width)
        self.linear_2 = nn.Linear(width, width)
        half = width // 2
        exponents = torch.arange(half, dtype=dtype, device="cpu") * -(math.log(1e4) / (half - 1))
        self.register_buffer("frequencies", exponents.exp(), persistent=False)

    def forward(self, time: Tensor) -> Tensor:
        angles = 1000 * time.unsqueeze(1) * self.frequencies
        out: Tensor = self.linear_2(
            F.silu(self.linear_1(torch.cat([angles.sin(), angles.cos()], -1)))
        )
        return out


class DiT(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.dit.hidden
        self.mean_mode = config.mean_mode
        self.in_proj = nn.Linear(config.feat_dim, width)
        self.cond_proj = nn.Linear(config.feat_dim, width)
        self.out_proj = nn.Linear(width, config.feat_dim)
        self.time_mlp = TimeEmbedding(width, config.dtype)
        self.delta_time_mlp = TimeEmbedding(width, config.dtype)
        tokens = CONDITION_TOKENS + 1 + 2 * config.patch_size
        self.decoder = Transformer(config.dit, tokens, config.dtype)

    def forward(
        self, x: Tensor, previous: Tensor, condition: Tensor, time: Tensor, size: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The velocity at `x` with the condition, and without it."""
        size = size if self.mean_mode else torch.zeros_like(size)
        moment = (self.time_mlp(time) + self.delta_time_mlp(size)).unsqueeze(1)
        shared = torch.cat([moment, self.cond_proj(previous), self.in_proj(x)], 1)
        branches = torch.cat([condition, torch.zeros_like(condition)])
        hidden = self.decoder(torch.cat([branches, shared.repeat(2, 1, 1)], 1))
        guided, unguided = self.out_proj(hidden.narrow(1, -x.shape[1], x.shape[1])).chunk(2)
        return guided, unguided


def guide(guided: Tensor, unguided: Tensor, cfg_value: Tensor) -> Tensor:
    """Classifier-free guidance, with the unguided velocity scaled to fit the guided one."""
    overlap = (guided * unguided).sum((1, 2), keepdim=True)
    base = unguided * (overlap / (unguided.square().sum((1, 2), keepdim=True) + 1e-8))
    return base + (cfg_value.view(-1, 1, 1) * (guided - base)).to(guided.dtype)


class FlowMatching(nn.Module):
    grids: Tensor  # [timesteps * MAX_TIMESTEPS + evaluation, 2], zero beyond a grid's end

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.estimator = DiT(config)
        grids = torch.zeros(MAX_TIMESTEPS + 1, MAX_TIMESTEPS, 2, dtype=config.dtype, device="cpu")
        for timesteps in range(MIN_TIMESTEPS, MAX_TIMESTEPS + 1):
            grids[timesteps, : evaluations(timesteps)] = time_grid(timesteps, config.dtype)
        self.register_buffer("grids", grids.flatten(0, 1), persistent=False)

    def step(
        self,
        x: Tensor,  # [rows, patch_size, feat_dim]
        previous: Tensor,  # the patch before, the same shape
        condition: Tensor,  # [rows, CONDITION_TOKENS, width]
        cfg_value: Tensor,  # [rows], float32
        timesteps: Tensor,  # [rows]
        evaluation: Tensor,  # [rows], counted from 0
    ) -> Tensor:
        """One Euler step. A row that is past the end of its grid stays as it is."""
        time, size = self.grids.index_select(0, timesteps * MAX_TIMESTEPS + evaluation).unbind(1)
        guided, unguided = self.estimator(x, previous, condition, time, size)
        size = size.view(-1, 1, 1)
        return torch.where(size != 0, x - size * guide(guided, unguided, cfg_value), x)
