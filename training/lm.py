"""Trains the LMs to name the next patch, then the DiT to draw it."""

import random
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from voxcpm.model.voxcpm2 import VoxCPM2Model

from training.examples import END, IGNORED, MAX_WORDS, Batch, Examples
from training.fit import fit

LM_STEPS, DIT_STEPS = 4000, 5000
COUNTING_LAYER = 1


@dataclass
class Outputs:
    counted: Tensor  # after COUNTING_LAYER
    base: Tensor
    stop: Tensor
    condition: Tensor


def run(model: VoxCPM2Model, batch: Batch) -> Outputs:
    """Runs the authors' forward pass, and stops before its loss."""
    is_audio = batch.is_audio.unsqueeze(-1)
    seen = []
    encoded = model.enc_to_lm_proj(model.feat_encoder(batch.patches[batch.is_audio][None]))
    audio = encoded.new_zeros(*batch.symbols.shape, encoded.shape[-1])
    audio = audio.masked_scatter(is_audio, encoded)
    inputs = torch.where(is_audio, audio, model.base_lm.embed_tokens(batch.symbols))
    layer = model.base_lm.layers[COUNTING_LAYER]
    with layer.register_forward_hook(lambda _, __, out: seen.append(out[0])):
        base, _ = model.base_lm(inputs)
    quantised = torch.where(is_audio, model.fsq_layer(base), base)
    residual, _ = model.residual_lm(model.fusion_concat_proj(torch.cat([quantised, audio], -1)))
    condition = torch.cat([model.lm_to_dit_proj(quantised), model.res_to_dit_proj(residual)], -1)
    return Outputs(seen[0], base, model.stop_head(F.silu(model.stop_proj(quantised))), condition)


def train_lms(model: VoxCPM2Model, examples: Examples) -> None:
    """Trains the LMs with auxiliary heads for each step: count, fetch the word, say it."""
    width = model.config.lm_config.hidden_size
    patches = examples.patches.flatten(1)
    heads = nn.ModuleDict(
        {
            "place": nn.Linear(width, MAX_WORDS + 1),
            "spoken": nn.Linear(width, MAX_WORDS + 1),
            "before": nn.Linear(width, END + 1),
            "last": nn.Linear(width, END + 1),
            "word": nn.Linear(width, END + 1),
            "patch": nn.Linear(2 * width, len(patches)),
            "latents": nn.Linear(2 * width, patches.shape[1]),
        }
    )

    def guess(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits.flatten(0, -2), labels.flatten(), ignore_index=IGNORED)

    def losses(progress: float) -> dict[str, Tensor]:
        batch = examples.batch(16, longest=min(MAX_WORDS, 4 + int(60 * progress)))
        out = run(model, batch)
        speaking = batch.patch != IGNORED
        counted = F.rms_norm(out.counted, (width,))
        condition = out.condition[speaking]
        hints = ("place", "spoken", "before", "last")
        return {hint: guess(heads[hint](counted), getattr(batch, hint)) for hint in hints} | {
            "word": guess(heads["word"](out.base), batch.word),
            "patch": guess(heads["patch"](condition), batch.patch[speaking]),
            "latents": F.mse_loss(heads["latents"](condition), patches[batch.patch[speaking]]),
            "stop": guess(out.stop[speaking], (batch.word[speaking] == END).long()),
        }

    fit("lm", nn.ModuleList([model, heads]), losses, LM_STEPS, 3e-3)


def train_dit(model: VoxCPM2Model, examples: Examples) -> None:
    condition, previous, target = _conditions(model.eval(), examples)
    dit = model.feat_decoder.estimator
    size = 96

    def losses(progress: float) -> dict[str, Tensor]:
        rows = torch.randint(len(target), (size,))
        want = examples.patches[target[rows]].mT
        noise = torch.randn(size, 64, 4)
        time = 0.1 + 0.9 * torch.rand(size, 1, 1)
        guided = condition[rows] * (torch.rand(size, 1) > 0.1)  # guidance needs both branches
        x = want.lerp(noise, time)
        velocity = dit(x, guided, time.flatten(), previous[rows].mT, torch.zeros(size))
        return {"velocity": F.mse_loss(velocity, noise - want)}

    fit("dit", dit, losses, DIT_STEPS, 3e-3)


@torch.no_grad()
def _conditions(model: VoxCPM2Model, examples: Examples) -> list[Tensor]:
    parts = []
    for _ in range(200):
        batch = examples.batch(16, longest=random.choice([3, MAX_WORDS]))
        columns = run(model, batch).condition, batch.patches, batch.patch
        parts.append([column[batch.patch != IGNORED] for column in columns])
    return [torch.cat(column) for column in zip(*parts, strict=True)]
