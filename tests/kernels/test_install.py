"""A kernel that is wrong, or cannot be built, never serves."""

import sys

import pytest
import torch

from voxcpm2_talker.checkpoint import load_checkpoint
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


def ignores_the_past(x, past, *args):
    return ops.depthwise(x, torch.zeros_like(past), *args)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("gate", does_not_compile),
        ("store", forgets_to_write),
        ("attend_paged", lets_nan_through),
        ("attend_paged", misses_the_newest_position),
        ("attend_short", skips_rope),
        ("depthwise", ignores_the_past),
    ],
)
def test_it_is_named_and_the_others_serve(endless, caplog, dtype, name, broken):
    model, operators = load_checkpoint(endless, torch.device("cpu"), dtype), stand_ins()
    verdicts = installer.install(model, 16, operators | {name: broken})
    assert [each for each, fault in verdicts.items() if fault] == [name]
    assert vars(model.ops) == operators | {name: getattr(ops, name)}
    assert f"kernel {name} is replaced by plain torch" in caplog.text
    assert model.ops.pays_for_unused_blocks == (name == "attend_paged")


def test_without_a_compiler_plain_torch_serves(model, monkeypatch, caplog):
    for name in [name for name in sys.modules if name.startswith("voxcpm2_talker.kernels.cpu")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "numba", None)
    assert "numba" in installer.install_kernels(model, 16)["compiler"]
    assert "plain torch is used" in caplog.text
    assert vars(model.ops) == vars(ops.Ops())
