"""Which product takes a weight on a CPU, the check that it passes first, and int8."""

import sys

import numpy as np
import pytest
import torch

from tests.oracle import decibels
from voxcpm2_talker import Engine, TalkerError
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.kernels import products
from voxcpm2_talker.kernels.cpu.matmul import forms, methods
from voxcpm2_talker.kernels.cpu.matmul.product import PanelProduct
from voxcpm2_talker.model.linear import LayerLinear, Linear
from voxcpm2_talker.model.packing import libraries
from voxcpm2_talker.model.packing.packer import Packer
from voxcpm2_talker.presets import EXACT

CPU = torch.device("cpu")
NATIVE = torch.ops.mkldnn._is_mkldnn_bf16_supported()
LIBRARY_INT8 = [libraries.fbgemm_int8, libraries.onednn_int8, libraries.weight_only_int8]
OUR_INT8 = [methods.method_of(f) for f in forms.forms_here() if "int8" in f.name]
METHODS = [
    (libraries.onednn, torch.float32, 120),
    pytest.param(
        *(libraries.onednn, torch.bfloat16, 45),
        marks=pytest.mark.skipif(not NATIVE, reason="oneDNN has no bfloat16 on this CPU"),
    ),
    (libraries.fbgemm, torch.bfloat16, 50),
    *((m, d, 30) for m in LIBRARY_INT8 for d in (torch.float32, torch.bfloat16)),
]
needs_a_form = pytest.mark.skipif(not OUR_INT8, reason="this CPU has no AVX2")


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


@pytest.mark.parametrize(("method", "dtype", "least"), METHODS)
@torch.inference_mode()
def test_a_library_matches_torch_and_keeps_rows_apart(method, dtype, least):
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


@pytest.mark.parametrize("method", [*LIBRARY_INT8, *OUR_INT8])
@pytest.mark.parametrize("width", [512, 6144])
def test_int8_sums_do_not_saturate(method, width):
    """The rotation turns this row into equal values, so that every level is the highest."""
    flat = (torch.arange(width) % 256 == 0).float()
    got = method(flat.repeat(32, 1), None)(flat.repeat(2, 1))
    torch.testing.assert_close(got, torch.full((2, 32), width / 256), rtol=0.01, atol=0)  # a level


@pytest.mark.parametrize("method", [*LIBRARY_INT8, *OUR_INT8])
def test_int8_keeps_the_small_channels_beside_a_huge_one(method):
    """Only one output reads the huge one, so the others' results are made of the small ones."""
    weight, x = normal(64, 1024), normal(8, 1024)
    weight[:, 77], weight[0, 77], x[:, 77] = 0, 8, 300
    assert decibels(method(weight, None)(x)[:, 1:], x @ weight[1:].T) > 15


AVX2, AVX512 = set(forms.AVX2), set(forms.AVX512)
ICE_LAKE = AVX512 | {"avx512vnni"}
ZEN_4 = ICE_LAKE | {"avx512bf16"}
SAPPHIRE_RAPIDS = set(forms.AMX) | ZEN_4


@pytest.mark.parametrize(
    ("features", "want"),
    [
        (set(), ["onednn", "onednn", "onednn_int8", "onednn_int8"]),
        (AVX2, ["avx2_fp32", "avx2_bf16", "avx2_int8", "avx2_int8"]),
        (AVX512, ["avx512_fp32", "avx512_bf16", "avx512_int8", "avx512_int8"]),
        (ICE_LAKE, ["avx512_fp32", "avx512_bf16", "avx512_int8_vnni", "avx512_int8_vnni"]),
        (ZEN_4, ["avx512_fp32", "avx512_bf16_dot", "avx512_int8_vnni", "avx512_int8_vnni"]),
        (SAPPHIRE_RAPIDS, ["avx512_fp32", "amx_bf16", "amx_int8", "amx_int8"]),
    ],
    ids=["arm", "avx2", "skylake", "ice lake", "zen 4", "amx"],
)
def test_each_cpu_gets_the_method_that_suits_it(monkeypatch, features, want):
    monkeypatch.setattr(libraries.platform, "machine", lambda: "x86_64" if features else "arm64")
    monkeypatch.setattr(forms, "host_features", lambda: frozenset(features))
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: "avx512bf16" in features)
    monkeypatch.setattr(torch.cpu, "_is_vnni_supported", lambda: "avx512vnni" in features)
    wide = torch.empty(1024, 1024)
    half = wide.bfloat16()
    cases = [(wide, "full", "some"), (half, "full", "some")]
    cases += [(half, "int8", "one"), (half, "int8", "some")]
    assert [methods.methods_for(*case)[0].__name__ for case in cases] == want


@pytest.mark.parametrize(
    ("features", "int4", "bfloat16"),
    [
        (set(), "onednn_int8", "onednn"),
        (AVX2, "avx2_int4", "avx2_bf16"),
        (AVX512, "avx512_int4", "avx512_bf16"),
        (ZEN_4, "avx512_int4_vnni", "avx512_bf16_dot"),
        (SAPPHIRE_RAPIDS, "avx512_int4_vnni", "amx_bf16"),
    ],
    ids=["arm", "avx2", "skylake", "zen 4", "amx"],
)
def test_each_cpu_gets_the_narrowest_weights_that_it_can(monkeypatch, features, int4, bfloat16):
    monkeypatch.setattr(libraries.platform, "machine", lambda: "x86_64" if features else "arm64")
    monkeypatch.setattr(forms, "host_features", lambda: frozenset(features))
    weight = torch.empty(1024, 1024)
    assert methods.methods_for(weight, "int4", "one")[0].__name__ == int4
    assert methods.methods_for(weight, "bfloat16", "many")[0].__name__ == bfloat16


@pytest.mark.parametrize("is_lent", [False, True])
def test_amx_is_used_only_if_linux_lends_it(monkeypatch, is_lent):
    monkeypatch.setattr(forms.binding, "get_host_cpu_features", lambda: dict.fromkeys(forms.AMX, 1))
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: is_lent)
    assert ("amx-tile" in forms.host_features.__wrapped__()) == is_lent


def test_inputs_that_fill_no_amx_register_go_to_the_next_form(monkeypatch):
    monkeypatch.setattr(forms, "host_features", lambda: frozenset(SAPPHIRE_RAPIDS))
    best = methods.methods_for(torch.empty(64, 48).bfloat16(), "full", "some")[0]
    assert best.__name__ == "avx512_bf16_dot"


@needs_a_form
def test_a_shape_that_fills_no_panel_goes_to_a_library():
    for weight, precision in ((torch.empty(2, 2048), "full"), (torch.empty(64, 96), "int8")):
        case = weight.bfloat16(), precision, "some"
        assert methods.methods_for(*case) == libraries.methods_for(*case)


def test_without_numba_the_libraries_serve(monkeypatch, caplog):
    monkeypatch.setitem(sys.modules, methods.__name__, None)
    packer = products.packer_for(CPU, "int8")
    packer.pack(LayerLinear(64, 64), "int8")
    assert set(packer.used) < {"fbgemm_int8", "onednn_int8"} and packer.used
    assert "libraries make all matrix products" in caplog.text


def test_a_weight_beyond_float16_stays_with_plain_torch(caplog):
    linear = Linear(8, 8, dtype=torch.bfloat16).requires_grad_(False)
    linear.weight[0, 0] = 1e6
    Packer(None, lambda *_: [libraries.fbgemm]).pack(linear)
    assert linear.packed is None and "will do without fbgemm" in caplog.text


@pytest.mark.parametrize("rows", [2, 7, 22, 31, 176])
def test_a_product_that_is_wrong_in_one_row_of_one_count_is_rejected(rows):
    def flawed(weight, bias):
        def product(x):
            out = torch.nn.functional.linear(x, weight, bias)
            out[-1] *= 1 + (len(x) == rows)
            return out

        return product

    packer = Packer(None, lambda *_: [flawed])
    packer.pack(Linear(32, 32))
    assert not packer.used and f"on {rows} rows" in packer.rejected["flawed"]


@pytest.mark.parametrize("method", [*LIBRARY_INT8, *OUR_INT8])
def test_a_huge_output_or_a_dead_one_does_not_fail_the_check(method):
    linear = LayerLinear(256, 64).requires_grad_(False)
    linear.weight[3] *= 1000
    linear.weight[4] = 0
    packer = Packer("int8", lambda *_: [method])
    packer.pack(linear, "int8")
    assert packer.used == {method.__name__: 1}


@needs_a_form
@pytest.mark.parametrize("epilogue", ["gate", "add", "add_norm"])
def test_a_product_with_a_wrong_epilogue_gives_way_to_the_next(monkeypatch, epilogue):
    right = getattr(PanelProduct, epilogue)
    monkeypatch.setattr(PanelProduct, epilogue, lambda self, x, *rest: right(self, -x, *rest))
    packer = products.packer_for(CPU, None)
    packer.pack(Linear(512, 512))
    assert packer.used == {"onednn": 1}


def test_int8_falls_back_to_its_other_method_and_then_refuses():
    def missing(weight, bias):
        raise AttributeError("no such operator")

    packer = Packer("int8", lambda *_: [missing, libraries.onednn_int8])
    packer.pack(LayerLinear(32, 32).requires_grad_(False), "int8")
    assert (packer.used, list(packer.rejected)) == ({"onednn_int8": 1}, ["missing"])
    with pytest.raises(TalkerError, match=r"int8 does not work.*no such operator"):
        Packer("int8", lambda *_: [missing]).pack(LayerLinear(32, 32), "int8")


def test_int8_takes_over_every_layer_and_keeps_no_second_copy():
    model = load_checkpoint(DEMO_FOLDER, CPU, None, "int8")
    layers = [module for module in model.modules() if isinstance(module, LayerLinear)]
    assert len(layers) == sum(n for name, n in model.packer.used.items() if "int8" in name) == 36
    assert not any(hasattr(layer, "weight") for layer in layers)


@needs_a_form
def test_int4_is_for_the_lms_and_narrows_the_vaes_decoder_alone():
    model = load_checkpoint(DEMO_FOLDER, CPU, None, "int4")

    def kinds(network):
        products = (module.packed for module in network.modules() if isinstance(module, Linear))
        return {p.form.name.split("_")[1] for p in products if isinstance(p, PanelProduct)}

    assert kinds(model.base_lm) == kinds(model.residual_lm) == {"int4"}
    assert kinds(model.feat_decoder) == kinds(model.feat_encoder) == {"int8"}
    assert kinds(model.audio_vae.decoder) == {"bf16"} and "bf16" not in kinds(
        model.audio_vae.encoder
    )


def test_int8_gives_nearly_the_same_first_patch():
    plain, small = (Engine("demo", device="cpu", quantization=q) for q in (None, "int8"))
    got, want = (engine.speak("nine", seed=0).audio[:7680] for engine in (small, plain))
    assert not np.array_equal(got, want) and decibels(got, want) > 10


def test_a_quantization_that_cannot_be_had_is_refused_before_any_download():
    with pytest.raises(TalkerError, match="must be int8 or int4, not 'fp8'"):
        Engine("./no model here", device="cpu", quantization="fp8")
    with pytest.raises(TalkerError, match="int8 is for CPUs"):
        EXACT.quantization("cuda", "int8")


def test_int8_works_on_an_arm_mac(monkeypatch):
    """Its torch has neither oneDNN nor fbgemm."""
    monkeypatch.setattr(libraries.platform, "machine", lambda: "arm64")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    packer = Packer("int8")
    packer.pack(LayerLinear(256, 64), "int8")
    assert (packer.used, packer.rejected) == ({"weight_only_int8": 1}, {})
