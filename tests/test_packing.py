"""The CPU's matrix products, in every method that this machine can run, and int8."""

import numpy as np
import pytest
import torch

from tests.oracle import decibels
from voxcpm2_talker import Engine, TalkerError
from voxcpm2_talker.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.device import check_quantization
from voxcpm2_talker.model import packing
from voxcpm2_talker.model.linear import LayerLinear, Linear

CPU = torch.device("cpu")
NATIVE = torch.ops.mkldnn._is_mkldnn_bf16_supported()
METHODS = [
    (packing.onednn, torch.float32, 120),
    pytest.param(
        *(packing.onednn, torch.bfloat16, 45),
        marks=pytest.mark.skipif(not NATIVE, reason="oneDNN has no bfloat16 on this CPU"),
    ),
    (packing.fbgemm, torch.bfloat16, 50),
    *(
        (m, d, 30)
        for m in (packing.fbgemm_int8, packing.onednn_int8)
        for d in (torch.float32, torch.bfloat16)
    ),
]


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@pytest.mark.parametrize(("method", "dtype", "least"), METHODS)
@torch.inference_mode()
def test_a_method_matches_torch_and_keeps_rows_apart(method, dtype, least):
    weight, x = normal(200, 96, dtype=dtype) / 50, normal(3, 11, 96, dtype=dtype)[:, 2:]
    bias = None if "int8" in method.__name__ else normal(200, dtype=dtype)
    product, before = method(weight, bias), x.clone()
    got = product(x)
    want = torch.nn.functional.linear(
        x.double(), weight.double(), None if bias is None else bias.double()
    )
    assert got.dtype == dtype and torch.equal(x, before)
    assert decibels(got.double(), want) >= least

    x[0, 0], x[0, 1], x[0, 2, 5], x[0, 3] = torch.nan, 1e20, torch.inf, 0
    again = product(x)
    assert torch.equal(again[1:], got[1:]), "one row's values reached another"
    assert again[0, :4].isfinite().all(1).tolist() == [False, True, False, True]


@pytest.mark.parametrize("method", [packing.fbgemm_int8, packing.onednn_int8])
def test_int8_sums_do_not_saturate(method):
    got = method(torch.ones(16, 512), None)(torch.ones(2, 512))
    torch.testing.assert_close(got, torch.full((2, 16), 512.0))


@pytest.mark.parametrize(
    ("native", "dtype", "int8", "few_rows", "want"),
    [
        (True, torch.bfloat16, False, True, packing.onednn),
        (False, torch.bfloat16, False, False, packing.fbgemm),
        (False, torch.float32, False, False, packing.onednn),
        (True, torch.bfloat16, True, False, packing.onednn_int8),
        (True, torch.bfloat16, True, True, packing.fbgemm_int8),
        (False, torch.bfloat16, True, False, packing.fbgemm_int8),
    ],
)
def test_each_cpu_gets_the_method_that_suits_it(monkeypatch, native, dtype, int8, few_rows, want):
    monkeypatch.setattr(packing.platform, "machine", lambda: "x86_64")
    for probe in ("_is_avx512_bf16_supported", "_is_vnni_supported"):
        monkeypatch.setattr(torch.cpu, probe, lambda: native)
    assert packing.methods_for(torch.empty(1024, 1024, dtype=dtype), int8, few_rows)[0] is want


def test_a_weight_beyond_float16_stays_with_plain_torch(monkeypatch, caplog):
    monkeypatch.setattr(packing, "methods_for", lambda *_: [packing.fbgemm])
    linear, packer = Linear(8, 8, dtype=torch.bfloat16).requires_grad_(False), packing.Packer(False)
    linear.weight[0, 0] = 1e6
    packer.pack(linear)
    assert linear.packed is None and "will do without fbgemm" in caplog.text


def test_int8_falls_back_to_its_other_method_and_then_refuses(monkeypatch):
    def missing(weight, bias):
        raise AttributeError("no such operator")

    packer = packing.Packer(int8=True)
    monkeypatch.setattr(packing, "methods_for", lambda *_: [missing, packing.onednn_int8])
    packer.pack(LayerLinear(32, 32).requires_grad_(False))
    assert (packer.used, list(packer.rejected)) == ({"onednn_int8": 1}, ["missing"])
    monkeypatch.setattr(packing, "methods_for", lambda *_: [missing])
    with pytest.raises(TalkerError, match=r"int8 does not work.*no such operator"):
        packer.pack(LayerLinear(32, 32))


def test_int8_takes_over_every_layer_and_keeps_no_second_copy():
    model = load_checkpoint(DEMO_FOLDER, CPU, None, "int8")
    layers = [module for module in model.modules() if isinstance(module, LayerLinear)]
    assert len(layers) == sum(n for name, n in model.packer.used.items() if "int8" in name) == 36
    assert not any(hasattr(layer, "weight") for layer in layers)


def test_int8_gives_nearly_the_same_first_patch():
    plain, small = (Engine("demo", device="cpu", quantization=q) for q in (None, "int8"))
    got, want = (engine.speak("nine", seed=0).audio[:7680] for engine in (small, plain))
    assert not np.array_equal(got, want) and decibels(got, want) > 10


def test_a_quantization_that_cannot_be_had_is_refused_before_any_download():
    with pytest.raises(TalkerError, match="must be int8, not 'fp8'"):
        Engine("./no model here", device="cpu", quantization="fp8")
    with pytest.raises(TalkerError, match="int8 is for CPUs"):
        check_quantization("int8", torch.device("cuda", 0))
