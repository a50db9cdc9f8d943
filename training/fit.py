"""The optimisation loop that all parts share."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from tqdm import trange

from training.muon import Muon

Losses = Callable[[float], dict[str, Tensor]]  # from the progress, 0 to 1


def fit(
    name: str,
    module: nn.Module,
    losses: Losses,
    steps: int,
    rate: float,
    kernels: Sequence[Tensor] = (),
) -> None:
    """Trains the module.

    Transformers' matrices and `kernels` use Muon, which is far faster, and the rest uses AdamW.
    """
    named = list(module.train().named_parameters())
    matrices = [*kernels, *(p for key, p in named if ".layers." in key and p.dim() == 2)]
    others = [p for _, p in named if all(p is not matrix for matrix in matrices)]
    adam = torch.optim.AdamW(others, rate, (0.9, 0.98), weight_decay=0, fused=True)
    muon = Muon(matrices)
    for step in (bar := trange(steps, desc=name, mininterval=30)):
        parts = losses(step / steps)
        module.zero_grad()
        torch.stack(list(parts.values())).sum().backward()
        nn.utils.clip_grad_norm_(module.parameters(), 1)
        adam.param_groups[0]["lr"] = now = rate * min((step + 1) / 100, 1, 2 - 2 * step / steps)
        adam.step()
        muon.step(now)
        bar.set_postfix({key: loss.item() for key, loss in parts.items()}, refresh=False)
    module.eval()
