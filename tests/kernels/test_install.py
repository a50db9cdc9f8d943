"""A kernel that is wrong, or cannot be built, never serves."""

import sys

import pytest
import torch

from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.kernels import install as installer
from voxcpm2_talker.model import ops

NAMES = list(vars(ops.Ops()))


def stand_ins():
    return {name: lambda *args, name=name: getattr(ops, name)(*args) for name in NAMES}


def does_not_compile(*args):
    raise KeyError("no C compiler")


def forgets_to_write(cache, *args):
    return ops.store(cache.clone(), *args)


def lets_nan_through(cache, *args):
    return ops.attend_paged(cache, *args) + 0 * cache.sum()


def misses_the_newest_position(cache, q, positions, *args):
    return ops.attend_paged(cache, q, (positions - 1).clamp(min=0), *args)


def skips_rope(qkv, cos, sin, *args):
    return ops.attend_short(qkv, None, None, *args)


def skips_the_norms_gain(x, gain, *args):
    return ops.norm_gate(x, torch.ones_like(gain), *args)


def ignores_the_past(x, past, *args):
    return ops.depthwise(x, torch.zeros_like(past), *args)


def keeps_nothing(kept, *args):
    return ops.spread(kept.clone(), *args)


def is_never_exact(x, weight, *args):
    return ops.mix(x, weight.half().float(), *args)  # as many bits as TF32 has


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("gate", does_not_compile),
        ("store", forgets_to_write),
        ("attend_paged", lets_nan_through),
        ("attend_paged", misses_the_newest_position),
        ("attend_short", skips_rope),
        ("norm_gate", skips_the_norms_gain),
        ("depthwise", ignores_the_past),
        ("spread", keeps_nothing),
        ("mix", is_never_exact),
    ],
)
def test_it_is_named_and_the_others_serve(endless, caplog, dtype, name, broken):
    model, operators = load_checkpoint(endless, torch.device("cpu"), dtype), stand_ins()
    verdicts = installer.install(model, 16, operators | {name: broken})
    assert [each for each, fault in verdicts.items() if fault] == [name]
    assert vars(model.ops) == operators | {name: getattr(ops, name)}
    assert f"kernel {name} is replaced by plain torch" in caplog.text
    assert model.ops.pays_for_unused_blocks == (name == "attend_paged")


@pytest.fixture
def libraries():
    """Yields the libraries' settings, with TF32 switched on."""
    libraries = torch.backends.cudnn.conv, torch.backends.cuda.matmul
    before = [library.fp32_precision for library in libraries]
    for library in libraries:
        library.fp32_precision = "tf32"
    yield libraries
    for library, precision in zip(libraries, before, strict=True):
        library.fp32_precision = precision


def test_the_reference_runs_without_tf32_and_the_flags_come_back(endless, monkeypatch, libraries):
    seen, plain = [], ops.gate

    def gate(x):
        seen.extend(library.fp32_precision for library in libraries)
        return plain(x)

    monkeypatch.setattr(ops, "gate", gate)
    installer.install(load_checkpoint(endless, torch.device("cpu"), None), 16, {"gate": plain})
    assert set(seen) == {"ieee"}
    assert [library.fp32_precision for library in libraries] == ["tf32", "tf32"]


def test_a_kernel_is_still_checked_when_its_reference_fails(endless, monkeypatch, caplog):
    failures, plain = [RuntimeError("CUDNN_STATUS_NOT_INITIALIZED")], ops.depthwise

    def depthwise(*args):
        if failures:
            raise failures.pop()
        return plain(*args)

    monkeypatch.setattr(ops, "depthwise", depthwise)
    model = load_checkpoint(endless, torch.device("cpu"), None)
    assert installer.install(model, 16, {"depthwise": plain}) == {"depthwise": None}
    assert "CUDNN_STATUS_NOT_INITIALIZED" in caplog.text


def test_without_a_compiler_plain_torch_serves(model, monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("voxcpm2_talker.kernels.cpu")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "numba" in installer.install_kernels(model, 16)["compiler"]
    assert "plain torch is used" in caplog.text
    assert vars(model.ops) == vars(ops.Ops())
