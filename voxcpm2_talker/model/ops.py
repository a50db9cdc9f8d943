"""The arithmetic between the matrix products, in plain torch.

These functions are the definition. `kernels/` replaces each one that it can match.
`qkv` is [..., heads + 2 * kv_heads, head_dim]: the queries, then the keys, then the values.
"""

from contextlib import nullcontext

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

# Not cuDNN's attention, which builds a plan for each new shape while the request waits.
PREBUILT = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# How far a kernel may round the factors of a float32 product. The definitions never do.
EXACT, TF32 = "ieee", "tf32"


def norm(x: Tensor, weight: Tensor, eps: float) -> Tensor:
    # The authors round to the model's dtype before they apply the weight.
    return F.rms_norm(x, x.shape[-1:], eps=eps) * weight


def add_norm(
    x: Tensor, update: Tensor, scale: float, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Returns the residual stream after an update, and its norm for the next operation."""
    x = x + (update if scale == 1 else update * scale)
    return x, norm(x, weight, eps)


def gate(gate_up: Tensor) -> Tensor:
    gate_input, up = gate_up.chunk(2, -1)
    return F.silu(gate_input) * up


def norm_product(
    x: Tensor, gain: Tensor, eps: float, weight: Tensor, bias: Tensor | None
) -> Tensor:
    return F.linear(norm(x, gain, eps), weight, bias)


def norm_gate(x: Tensor, gain: Tensor, eps: float, weight: Tensor) -> Tensor:
    return gate(F.linear(norm(x, gain, eps), weight))


def add_product(x: Tensor, inputs: Tensor, weight: Tensor, scale: float) -> Tensor:
    return x + F.linear(inputs, weight) * scale


def _split(qkv: Tensor, cos: Tensor | None, sin: Tensor | None, kv_heads: int) -> list[Tensor]:
    """Returns the queries, keys and values, with RoPE applied to the first two."""
    heads = qkv.shape[-2] - 2 * kv_heads
    qk, v = qkv.split([heads + kv_heads, kv_heads], -2)
    if cos is not None and sin is not None:
        wide = qk.float()
        qk = wide.roll(qk.shape[-1] // 2, -1).mul_(sin).addcmul_(wide, cos).to(qk.dtype)
    return [*qk.split([heads, kv_heads], -2), v]


def _widen(x: Tensor) -> Tensor:
    """Converts to float32 on a CPU, where attention is otherwise several times slower.

    That holds for CPUs without bfloat16 instructions.
    """
    return x.float() if x.is_cpu else x


def _sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, grouped: bool) -> Tensor:
    with sdpa_kernel(PREBUILT) if q.is_cuda else nullcontext():
        return F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=grouped)


def attend(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
    return _sdpa(_widen(q), _widen(k), _widen(v), mask, grouped=False).to(q.dtype)


def attend_short(
    qkv: Tensor, cos: Tensor | None, sin: Tensor | None, kv_heads: int, first: int, count: int
) -> Tensor:
    """Attends from `count` tokens, starting at `first`, to all tokens of their row.

    Returns [rows, count, heads, head_dim].
    """
    q, k, v = (part.transpose(1, 2) for part in _split(_widen(qkv), cos, sin, kv_heads))
    out = _sdpa(q.narrow(2, first, count), k, v, None, grouped=True)
    return out.transpose(1, 2).to(qkv.dtype).contiguous()


def store(
    cache: Tensor, slots: Tensor, qkv: Tensor, cos: Tensor | None, sin: Tensor | None
) -> Tensor:
    """Writes keys and values to a [2, slots, kv_heads, head_dim] cache. Returns the queries."""
    q, k, v = _split(qkv, cos, sin, cache.shape[2])
    cache.index_copy_(1, slots, torch.stack([k, v]))
    return q.contiguous()


def slots_of(blocks: Tensor, block_size: int) -> Tensor:
    """Returns the blocks' slots: [..., blocks] -> [..., blocks * block_size]"""
    offsets = torch.arange(block_size, device=blocks.device)
    return torch.add(offsets, blocks.unsqueeze(-1), alpha=block_size).flatten(-2)


def gather(cache: Tensor, slots: Tensor) -> tuple[Tensor, ...]:
    """Returns keys and values at [rows, length] slots, as [rows, kv_heads, length, head_dim]."""
    found = (half.index_select(0, slots.flatten()) for half in cache.unbind())
    return tuple(half.unflatten(0, slots.shape).transpose(1, 2) for half in found)


def attend_paged(
    cache: Tensor, q: Tensor, positions: Tensor, blocks: Tensor, block_size: int
) -> Tensor:
    """Attends from one query a row to its KV blocks, up to its position.

    This version pays for the whole width of `blocks`.
    """
    history = slots_of(blocks, block_size)
    seen = torch.arange(history.shape[1], device=q.device) <= positions.unsqueeze(1)
    # A mask does not stop NaN, which an unwritten slot may hold. Read the row's first instead.
    keys, values = gather(cache, torch.where(seen, history, history.narrow(1, 0, 1)))
    # The heads that share a KV head act as its queries, so keys need no repeating.
    grouped = q.unflatten(1, (cache.shape[2], -1))
    return attend(grouped, keys, values, seen.view(len(seen), 1, 1, -1)).flatten(1, 2)


def solver_step(
    history: Tensor, x: Tensor, velocities: Tensor, settings: Tensor, steps: Tensor
) -> Tensor:
    """Moves each row of `x` by one step of its own solver. A row of size 0 stays as it is.

    `velocities` is [rows, branches, ...], with the conditional branch first. A row that is due no
    unconditional branch ignores it, so its result does not depend on the rest of its batch.
    `history` is [rows, 2, ...]: the last velocity, and what guidance last added to one. It is
    updated in place, and never read before a solve has written it.
    """
    cfg_value, cfg_interval, is_ab2 = settings.view(-1, 3, 1, 1).unbind(1)
    size, extrapolation, number = steps.view(-1, 3, 1, 1).unbind(1)
    last_velocity, last_guidance = history.unbind(1)
    conditional = velocities.select(1, 0)
    fresh = _guided(conditional, velocities.select(1, -1), cfg_value)
    is_due = number % cfg_interval == 0
    fresh = torch.where(cfg_value == 1, conditional, fresh)
    guidance = torch.where(is_due, fresh - conditional, last_guidance)
    velocity = torch.where(is_due, fresh, conditional + guidance)
    # Reused guidance changes in jumps, which are no slope to follow.
    jump = torch.where(cfg_interval > 1, guidance.float() - last_guidance, 0)
    ahead = velocity + extrapolation * (velocity.float() - last_velocity - jump)
    direction = torch.where(is_ab2 * extrapolation != 0, ahead.to(x.dtype), velocity)
    history.copy_(torch.stack([velocity, guidance], 1))
    return torch.where(size != 0, x - (size * direction).to(x.dtype), x)


def _guided(conditional: Tensor, unconditional: Tensor, cfg_value: Tensor) -> Tensor:
    """Returns the authors' guided velocity, with the unconditional one first scaled to fit."""
    overlap = (conditional * unconditional).sum((1, 2), keepdim=True)
    base = unconditional * (overlap / (unconditional.square().sum((1, 2), keepdim=True) + 1e-8))
    return base + (cfg_value * (conditional - base)).to(base.dtype)


def snake(x: Tensor, alpha: Tensor) -> Tensor:
    return (alpha * x).sin_().square_().div_(alpha + 1e-9).add_(x)


def depthwise(x: Tensor, past: Tensor, taps: Tensor, bias: Tensor, alpha: Tensor | None) -> Tensor:
    """Convolves each channel causally, dilated to span `past`, then applies any snake.

    Signals are [rows, time, channels], and `taps` is [kernel, channels].
    """
    dilation = past.shape[1] // (len(taps) - 1)
    image = torch.cat([past, x], 1).unsqueeze(1).permute(0, 3, 1, 2)  # channels stay last in memory
    weight = taps.T.reshape(len(bias), 1, 1, -1)
    out = F.conv2d(image, weight, bias, dilation=(1, dilation), groups=len(bias))
    out = out.squeeze(2).transpose(1, 2).contiguous()
    return out if alpha is None else snake(out, alpha)


def keep(kept: Tensor, past: Tensor, x: Tensor) -> None:
    """Fills `kept` with the next call's past: the newest frames of `past` followed by `x`."""
    fresh = min(past.shape[1], x.shape[1])
    if old := past.shape[1] - fresh:
        kept.narrow(1, 0, old).copy_(past.narrow(1, fresh, old))
    kept.narrow(1, old, fresh).copy_(x.narrow(1, -fresh, fresh))


def spread(
    kept: Tensor, past: Tensor, x: Tensor,
    before: Tensor, taps: Tensor, bias: Tensor, after: Tensor | None,
) -> Tensor:  # fmt: skip
    """Applies a snake and then `depthwise`, and stores the snake's newest outputs in `kept`."""
    x = snake(x, before)
    keep(kept, past, x)
    return depthwise(x, past, taps, bias, after)


def mix(x: Tensor, weight: Tensor, bias: Tensor, residual: Tensor, precision: str) -> Tensor:
    """Ends a residual unit: applies a convolution one frame wide, and adds the unit's input."""
    return F.linear(x, weight, bias).add_(residual)


def windows(x: Tensor, past: Tensor, kernel: int, stride: int) -> Tensor:
    """Returns a causal convolution's input windows, as [rows, time / stride, kernel * channels]."""
    return torch.cat([past, x], 1).unfold(1, kernel, stride).transpose(2, 3).contiguous().flatten(2)


def upsample(x: Tensor, past: Tensor, weight: Tensor, bias: Tensor, precision: str) -> Tensor:
    """Multiplies each frame, joined to the one before it, by `weight`. `past` is one frame."""
    return F.linear(windows(x, past, 2, 1), weight, bias)


class Ops:
    """The implementation of each operator that one model uses: plain torch, or a kernel."""

    def __init__(self) -> None:
        self.add_norm = add_norm
        self.gate = gate
        self.norm_product = norm_product
        self.norm_gate = norm_gate
        self.add_product = add_product
        self.attend_short = attend_short
        self.store = store
        self.attend_paged = attend_paged
        self.solver_step = solver_step
        self.snake = snake
        self.depthwise = depthwise
        self.spread = spread
        self.mix = mix
        self.upsample = upsample

    @property
    def pays_for_unused_blocks(self) -> bool:
        return self.attend_paged is attend_paged

    @property
    def has_fused_products(self) -> bool:
        used = {self.norm_product, self.norm_gate, self.add_product}
        return used.isdisjoint({norm_product, norm_gate, add_product})
