"""Teaches the finished LMs to pass over any number of their words in an instruction."""

import copy

import torch
from torch import Tensor
from torch.nn import functional as F
from voxcpm.model.voxcpm2 import VoxCPM2Model

from training.examples import END, IGNORED, MAX_WORDS, Batch, Examples
from training.fit import fit
from training.lm import COUNTING_LAYER, run
from training.vocabulary import SYMBOL

STEPS = 2500


def train_on_instructions(model: VoxCPM2Model, examples: Examples) -> None:
    """Trains the LMs to imitate their output without those words, so the DiT stays as it is."""
    teacher = copy.deepcopy(model)
    counters = model.base_lm.layers[: COUNTING_LAYER + 1]
    model.requires_grad_(False)
    counters.requires_grad_(True)

    def losses(progress: float) -> dict[str, Tensor]:
        batch = examples.batch(16, longest=MAX_WORDS)
        with torch.no_grad():
            want = run(teacher, batch).base
        got = run(model, _with_wordy_instructions(batch)).base
        is_real = (batch.patch != IGNORED).flip(1).cumsum(1).flip(1) > 0  # and not padding
        return {"base": F.mse_loss(got[is_real], want[is_real])}

    matrices = [weight for weight in counters.parameters() if weight.dim() == 2]
    fit("instructions", counters, losses, STEPS, 5e-4, matrices)


def _with_wordy_instructions(batch: Batch) -> Batch:
    """Replaces a random share of the unknown words in each instruction by known ones."""
    symbols = batch.symbols
    opens = (symbols == SYMBOL["("]) & (symbols.roll(1, 1) == SYMBOL["<start>"])
    is_inside = (opens.cumsum(1) > 0) & ((symbols == SYMBOL[")"]).cumsum(1) == 0)
    is_chosen = torch.rand(symbols.shape) < torch.rand(len(symbols), 1)
    is_replaced = is_inside & is_chosen & (symbols == SYMBOL["<skip>"])
    return batch._replace(symbols=torch.randint_like(symbols, END).where(is_replaced, symbols))
