"""Measures the error of int8 and int4 on a trained transformer, in each form that this CPU runs.

    python -m benchmarks.quantization TEXT_FILE ...

Random weights have no outsized channels, and flatter any scheme. SmolLM2's layers are of the same
family as VoxCPM2's, and it is small.
"""

import argparse
import copy
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from voxcpm2_talker.kernels.cpu.matmul import forms, methods
from voxcpm2_talker.model.linear import LayerLinear, Product
from voxcpm2_talker.model.packing import libraries
from voxcpm2_talker.model.packing.libraries import Method

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 512


def unrotated(weight: Tensor, bias: Tensor | None) -> Product:
    """Returns a baseline product: 8 bits with one scale a row, and no rotation."""

    def rounded(x: Tensor) -> Tensor:
        scale = x.abs().amax(-1, keepdim=True) / 127
        return (x / scale).round() * scale

    levels = rounded(weight)
    return lambda x: F.linear(rounded(x), levels, bias)


def schemes() -> Iterator[Method]:
    yield from (methods.method_of(f) for f in forms.forms_here() if f.weights == torch.uint8)
    yield from (libraries.onednn_int8, unrotated)


def quantised(model: nn.Module, method: Method) -> nn.Module:
    copied = copy.deepcopy(model)
    for name, plain in model.named_modules():
        if isinstance(plain, nn.Linear) and ".layers." in name:
            linear = LayerLinear(plain.in_features, plain.out_features)
            linear.use_packed(method(plain.weight.detach(), None))
            copied.set_submodule(name, linear)
    return copied


def divergence(model: nn.Module, exact: nn.Module, ids: Tensor) -> float:
    """Returns the KL divergence from the exact model, as a mean over positions in nats."""
    got, want = (each(ids).logits[0].log_softmax(-1) for each in (model, exact))
    return float(F.kl_div(got, want, log_target=True, reduction="batchmean"))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="+", type=Path)
    paths = parser.parse_args().texts
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    texts = [torch.tensor([tokenizer.encode(p.read_text("utf-8"))[:TOKENS]]) for p in paths]
    exact = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    print(f"{'KL divergence':20}", *paths)
    for method in schemes():
        model = quantised(exact, method)
        print(f"{method.__name__:20}", *(f"{divergence(model, exact, ids):.4f}" for ids in texts))


if __name__ == "__main__":
    main()
