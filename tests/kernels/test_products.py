"""Our own matrix products, in every form that this CPU runs, and as compiled for the others."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.oracle import decibels
from voxcpm2_talker.kernels.cpu.matmul import forms, rotation, tiles
from voxcpm2_talker.kernels.cpu.matmul.multiply import BLOCK
from voxcpm2_talker.kernels.cpu.matmul.product import PanelProduct
from voxcpm2_talker.kernels.cpu.vectors import call
from voxcpm2_talker.model import ops
from voxcpm2_talker.model.packing import libraries, rounding

HERE = forms.forms_here()
FORMS = {form.name: form for form in forms.FORMS}
MIN_DECIBELS = {torch.float32: 120, torch.bfloat16: 50, torch.uint8: 35}
INT4_DECIBELS = 18  # 21 on average, and less by chance in a result of 32 values

pytestmark = pytest.mark.skipif(not HERE, reason="this CPU has no AVX2")
every_form = pytest.mark.parametrize("form", HERE, ids=lambda form: form.name)


def normal(*shape, form):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))
    return values if form.weights == torch.float32 else values.bfloat16()


def assert_matches(form, rows, outputs, inputs):
    weight, bias = normal(outputs, inputs, form=form), normal(outputs, form=form)
    x = normal(rows, inputs, form=form)
    got, want = PanelProduct(form, weight, bias)(x), x.double() @ weight.double().T + bias
    assert got.dtype == x.dtype
    assert decibels(got.double(), want) >= (
        INT4_DECIBELS if form.is_int4 else MIN_DECIBELS[form.weights]
    )


@every_form
@given(rows=st.integers(1, 2 * BLOCK + 20), panels=st.integers(1, 11), blocks=st.integers(1, 36))
@settings(max_examples=30, deadline=None, derandomize=True)
def test_any_shape_matches_torch(form, rows, panels, blocks):
    assert_matches(form, rows, 32 * panels, 64 * blocks)


@every_form
def test_a_row_has_the_same_bits_in_any_batch_on_any_threads(form):
    product = PanelProduct(form, normal(608, 1088, form=form), None)
    x = normal(2 * BLOCK + 7, 1088, form=form)
    norm = normal(len(x), 608, form=form), 0.3, normal(608, form=form), 1e-5
    torch.set_num_threads(1)  # `two_threads` restores it
    want = product.add_norm(x, *norm)[1]
    for count in (2, 3, 5):
        torch.set_num_threads(count)
        for rows in (1, 13, 22, BLOCK + 1, len(x)):
            got = product.add_norm(x[-rows:], norm[0][-rows:], *norm[1:])[1]
            assert torch.equal(got, want[-rows:])


@every_form
def test_a_wild_row_stays_visible_and_reaches_no_other(form):
    product, x = PanelProduct(form, normal(64, 128, form=form), None), normal(9, 128, form=form)
    want = product(x)
    x[0], x[1], x[2, 5], x[3], x[4, 70] = torch.nan, 1e20, torch.inf, 0, -torch.nan
    got = product(x)
    assert torch.equal(got[5:], want[5:]) and not got[3].any()
    assert got[:5].isfinite().all(1).tolist() == [False, True, False, True, False]


@every_form
def test_epilogues_round_as_the_separate_steps_do(form):
    product = PanelProduct(form, normal(160, 192, form=form) / 10, None)
    x, residual = normal(2, 11, 192, form=form)[:, 7:], normal(2, 11, 160, form=form)[:, 7:]
    plain, rest = product(x), (0.26, normal(160, form=form), 1e-5)
    torch.testing.assert_close(product.gate(x), ops.gate(plain))
    torch.testing.assert_close(product.add(x, residual), plain + residual, rtol=0, atol=0)
    got, want = product.add_norm(x, residual, *rest), ops.add_norm(residual, plain, *rest)
    torch.testing.assert_close(got, want)


@pytest.mark.parametrize("form", [f for f in HERE if f.is_int4], ids=lambda form: form.name)
@pytest.mark.parametrize("rows", [1, 3, 10, 23])
def test_int4_gives_the_bits_of_int8_on_the_levels_that_it_stands_for(monkeypatch, form, rows):
    weight, x = normal(96, 1216, form=form), normal(rows, 1216, form=form)
    got, quantise = PanelProduct(form, weight, None)(x), rounding.quantise

    def coarsely(*args):
        quantised = quantise(*args)
        nibbles, steps, lows = rounding.to_int4((quantised.levels.int() + 128).byte())
        levels = lows[..., None].int() + steps[..., None].int() * nibbles.unflatten(1, (-1, 64))
        assert levels.min() >= 0 and levels.max() <= 255
        return quantised._replace(levels=(levels.flatten(1) - 128).char())

    monkeypatch.setattr(rounding, "quantise", coarsely)
    assert torch.equal(got, PanelProduct(FORMS[form.name.replace("4", "8")], weight, None)(x))


def test_int4_keeps_a_quiet_group_beside_a_loud_one_and_any_extreme():
    levels = torch.full((4, 128), 128, dtype=torch.uint8)
    levels[0, :64], levels[0, 64:] = torch.arange(64) % 15 + 120, torch.arange(64) * 4 + 1
    levels[1], levels[2], levels[3, ::2], levels[3, 1::2] = 1, 255, 1, 255
    nibbles, steps, lows = (part.int() for part in rounding.to_int4(levels))
    restored = lows[..., None] + steps[..., None] * nibbles.unflatten(1, (-1, 64))
    errors = (restored - levels.unflatten(1, (-1, 64))).abs().amax(2)
    assert errors.tolist() == [[0, 6], [0, 0], [0, 0], [7, 7]]


@pytest.mark.parametrize("form", [f for f in HERE if not f.is_int4], ids=lambda form: form.name)
def test_the_parts_of_a_split_product_keep_its_bits(form):
    product = PanelProduct(form, normal(160, 192, form=form), normal(160, form=form))
    x = normal(7, 192, form=form)
    assert torch.equal(torch.cat([part(x) for part in product.split(128)], 1), product(x))


def test_tensors_that_do_not_fit_are_refused():
    form = HERE[0]
    product = PanelProduct(form, torch.ones(32, 64), None)
    for x in (torch.ones(2, 32), torch.ones(1, 64).bfloat16()):
        with pytest.raises(ValueError, match="a product of 64"):
            product(x)
    with pytest.raises(ValueError, match="cannot reshape"):
        product.add(torch.ones(3, 64), torch.ones(2, 32))


def test_two_engines_may_multiply_at_once():
    form = HERE[0]
    product = PanelProduct(form, normal(256, 512, form=form), None)
    inputs = [normal(rows, 512, form=form) for rows in range(20, 60)]
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(product, inputs))
    assert all(torch.equal(got, product(x)) for got, x in zip(results, inputs, strict=True))


@pytest.mark.parametrize("width", [64, 192, 384, 1024])
def test_the_rotation_is_the_definitions_and_keeps_lengths(width):
    x = torch.randn(3, 5, width, generator=torch.Generator().manual_seed(0))
    factors = x[0, 0].sign() / rounding.block_for(width) ** 0.5
    rows, peaks = rotation.normalise(x, factors)
    torch.testing.assert_close((rows, peaks), rounding.normalise(x, factors))
    torch.testing.assert_close((rows * peaks).norm(dim=-1), x.norm(dim=-1))


@pytest.mark.skipif(FORMS["avx512_bf16"] not in HERE, reason="this CPU has no AVX-512")
def test_the_dot_form_with_its_instruction_spelled_out(monkeypatch):
    """Runs the form on CPUs without `vdpbf16ps`, with only that instruction replaced."""

    def dpbf16ps(self, total, w, x):
        b, words = self.b, self.words
        for half in (lambda v: b.and_(v, words(-1 << 16)), lambda v: b.shl(v, words(16))):
            factors = (b.bitcast(half(b.bitcast(v, words)), self.floats) for v in (w, x))
            total = call(b, "llvm.fma.v16f32", self.floats, *factors, total)
        return total

    monkeypatch.setattr(tiles.Tile, "_dpbf16ps", dpbf16ps)
    form = replace(FORMS["avx512_bf16_dot"], name="spelled_out", features=forms.AVX512)
    assert_matches(form, 22, 160, 1088)


@pytest.mark.skipif(FORMS["amx_bf16"] not in HERE, reason="this CPU has no AMX")
def test_amx_takes_turns_with_onednn():
    """AMX tiles and oneDNN both set the shapes of the same registers."""
    form = FORMS["amx_bf16"]
    weight, x = normal(256, 1024, form=form), normal(40, 1024, form=form)
    ours, theirs = PanelProduct(form, weight, None), libraries.onednn(weight, None)
    want = x.double() @ weight.double().T
    for rows in (40, 3, 22, 22, 1):
        for product in (theirs, ours):
            assert decibels(product(x[:rows]).double(), want[:rows]) >= 50


@pytest.mark.parametrize(("name", "wanted"), [("amx_bf16", "tdpbf16ps"), ("amx_int8", "tdpbsud")])
def test_the_tallest_amx_tile_loads_four_registers_for_four_products(name, wanted):
    module, target = tiles.build(FORMS[name])
    code = target.emit_assembly(module).partition("tile32:")[2]
    assert code.count(wanted) == len(re.findall(r"tileloadd.*%tmm[4-7]", code)) == 4
    assert "prefetcht1" in code


@pytest.mark.parametrize("form", [f for f in forms.FORMS if not f.is_amx], ids=lambda f: f.name)
def test_the_tallest_tile_keeps_its_sums_in_registers(form):
    module, target = tiles.build(form)
    code = target.emit_assembly(module).partition(f"tile{form.rows}:")[2]
    named = {"bfloat16": "vdpbf16ps", "int8": "vpdpbusd", "int8_pairs": "vpmaddubsw"}
    multiplications = 2 * form.rows * (2 if form.arithmetic == "widened" else 1)
    assert code.count(named.get(form.arithmetic, "vfmadd")) == multiplications
    if form.is_int4:  # a group's steps and lows may wait on the stack, outside its inner loop
        code = next(block for block in code.split("\n.LBB") if named[form.arithmetic] in block)
        code = code.partition("\n\tj")[0]
    assert "prefetcht1" in code and not re.search(r"mm\d+, -?\d*\(%r[sb]p\)", code)
    assert ("zmm" in code) == form.name.startswith("avx512")
