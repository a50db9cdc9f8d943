"""Reading LoRA adapters, and telling a server's processes about them."""

import json
import math
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.loras import write_lora_alone
from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.inputs.checkpoint import DEMO_FOLDER, load_checkpoint
from voxcpm2_talker.model.assembly import empty_model
from voxcpm2_talker.model.config import read_config
from voxcpm2_talker.model.lora_files import DEFAULTS, read_adapters

CONFIG, WEIGHTS, CKPT = "lora_config.json", "lora_weights.safetensors", "lora_weights.ckpt"
A, B = (f"base_lm.layers.1.self_attn.k_proj.lora_{half}" for half in "AB")


@pytest.fixture(scope="module")
def empty():
    return empty_model(read_config(DEMO_FOLDER))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_lora_alone(tmp_path_factory.mktemp("lora"), DEMO_FOLDER, rank=2)


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "an adapter, 声")


def pop_tensors(folder):
    tensors = {name: t.clone() for name, t in load_file(folder / WEIGHTS).items()}
    (folder / WEIGHTS).unlink()
    return tensors


def tensors(edit):
    def change(folder):
        held = pop_tensors(folder)
        edit(held)
        save_file(held, folder / WEIGHTS)

    return change


def renamed(rename):
    return lambda f: save_file({rename(n): t for n, t in pop_tensors(f).items()}, f / WEIGHTS)


def pickled(wrap):
    return lambda folder: torch.save(wrap(pop_tensors(folder)), folder / CKPT)


def settings(**changes):
    def change(folder):
        config = json.loads((folder / CONFIG).read_text())
        config["lora_config"] |= changes
        (folder / CONFIG).write_text(json.dumps(config))

    return change


def only_file(name, content):
    def change(folder):
        (folder / WEIGHTS).unlink()
        (folder / name).write_bytes(content)

    return change


def saved_on_windows(encoding):
    def change(folder):
        text = json.dumps(json.loads((folder / CONFIG).read_text()), indent=2)
        (folder / CONFIG).write_text(text, encoding, newline="\r\n")

    return change


class RunsCode:
    def __reduce__(self):
        return pytest.fail, ("an adapter's pickle was executed",)


GOOD = {
    "ckpt": pickled(lambda held: {"state_dict": held}),
    "bare ckpt": pickled(lambda held: held),
    "ckpt of parameters": pickled(lambda h: {n: torch.nn.Parameter(t) for n, t in h.items()}),
    "a ckpt beside it": lambda f: (f / CKPT).write_bytes(b"not read"),
    "a trainer's other files": lambda f: (f / "optimizer.pth").write_bytes(b"not read"),
    "compiled": renamed(lambda name: name.replace("estimator.", "estimator._orig_mod.")),
    "float64": tensors(lambda held: held.update({A: held[A].double()})),
    "byte order mark": saved_on_windows("utf-8-sig"),
    "utf-16": saved_on_windows("utf-16"),
    "alpha with a point": settings(alpha=32.0),
}
BAD = {
    "no folder": (shutil.rmtree, "is not a folder"),
    "no config": (lambda f: (f / CONFIG).unlink(), f"has no {CONFIG}"),
    "no weights": (lambda f: (f / WEIGHTS).unlink(), f"has no {WEIGHTS} or {CKPT}"),
    "peft": (only_file("adapter_model.safetensors", b""), "is in PEFT's format"),
    "peft names": (renamed(lambda name: f"base_model.model.{name}.weight"), "PEFT's tensor names"),
    "not json": (lambda f: (f / CONFIG).write_text("{"), f"cannot read .*{CONFIG}"),
    "a list": (lambda f: (f / CONFIG).write_text("[]"), 'no "lora_config" object'),
    "flat config": (lambda f: (f / CONFIG).write_text('{"r": 2}'), 'no "lora_config" object'),
    "unknown setting": (settings(lora_alpha=4), "unknown setting 'lora_alpha'"),
    "rank 0": (settings(r=0), "r must be a whole number from 1, not 0"),
    "rank as text": (settings(r="2"), "r must be a whole number"),
    "nan alpha": (settings(alpha=math.nan), "alpha must be a finite number"),
    "vast alpha": (settings(alpha=10**400), f"cannot read .*{CONFIG}"),
    "overflowing alpha": (settings(alpha=1e45), "lora_B has non-finite values"),
    "switch as text": (settings(enable_lm="false"), "enable_lm must be true or false"),
    "targets as text": (settings(target_modules_lm="q_proj"), "must be a list of names"),
    "all off": (settings(enable_lm=False, enable_dit=False, enable_proj=False), "enables no layer"),
    "part off": (settings(enable_dit=False), "does not apply to this model: feat_decoder"),
    "other rank": (settings(r=3), r"has shape \(2, \d+\), but .* implies \(3, \d+\)"),
    "transposed": (tensors(lambda h: h.update({B: h[B].T.contiguous()})), f"{B} has shape"),
    "half a pair": (tensors(lambda h: h.pop(B)), f"lacks tensors .*: {B}"),
    "base weight": (tensors(lambda h: h.update({"stop_head.weight": torch.ones(1)})), "stop_head"),
    "deeper model": (renamed(lambda name: name.replace("layers.1.", "layers.99.")), "layers.99"),
    "twice": (
        tensors(lambda h: h.update({A.replace(".layers", "._orig_mod.layers"): h[A].clone()})),
        "does not apply",
    ),
    "nan": (tensors(lambda h: h[A][0].fill_(math.nan)), f"{A} has non-finite values"),
    "inf": (tensors(lambda h: h[B][0].fill_(math.inf)), f"{B} has non-finite values"),
    "too large for bfloat16": (tensors(lambda h: h[A].fill_(3.4e38)), f"{A} has non-finite"),
    "integers": (tensors(lambda h: h.update({A: h[A].long()})), "not floating point"),
    "cut short": (lambda f: os.truncate(f / WEIGHTS, 1000), f"cannot read .*{WEIGHTS}"),
    "lfs pointer": (only_file(WEIGHTS, b"version https://git-lfs"), f"cannot read .*{WEIGHTS}"),
    "empty ckpt": (only_file(CKPT, b""), f"cannot read .*{CKPT}"),
    "text ckpt": (only_file(CKPT, b"hello world"), "not a file of plain tensors"),
    "code": (pickled(lambda held: RunsCode()), "not a file of plain tensors"),
    "list ckpt": (pickled(lambda held: [*held.values()]), "not a file of plain tensors"),
    "nested ckpt": (pickled(lambda held: {"model": held}), "not a file of plain tensors"),
}


@pytest.mark.parametrize("form", GOOD)
def test_each_way_of_saving_gives_the_same_adapter(empty, original, folder, form):
    GOOD[form](folder)
    adapters = read_adapters({"got": folder, "want": original}, empty)
    assert len(adapters["want"]) > 20
    for got, want in zip(*adapters.values(), strict=True):
        assert (got.linear, got.first_output) == (want.linear, want.first_output)
        assert torch.equal(got.down, want.down) and torch.equal(got.up, want.up)
        assert not got.down.requires_grad


@pytest.mark.parametrize("form", BAD)
def test_a_bad_adapter_is_named_with_its_fault(empty, original, folder, form):
    damage, cause = BAD[form]
    damage(folder)
    with pytest.raises(CheckpointError, match=f"^LoRA adapter 'bad': .*{cause}"):
        read_adapters({"good": original, "bad": folder}, empty)


@pytest.mark.parametrize("name", ["", " a", "a b", "a\n", "-a", "a/b", "a" * 65, 3])
def test_a_bad_name_is_refused(empty, original, name):
    with pytest.raises(CheckpointError, match="cannot name a LoRA adapter"):
        read_adapters({name: original}, empty)


def test_a_bad_adapter_is_refused_before_any_weight_is_loaded(tmp_path):
    with pytest.raises(CheckpointError, match="LoRA adapter 'a'"):
        load_checkpoint(DEMO_FOLDER, torch.device("cpu"), None, None, pytest.fail, {"a": tmp_path})


def test_the_defaults_are_the_authors():
    from voxcpm.model.voxcpm2 import LoRAConfig

    def unordered(config):
        return {key: set(v) if isinstance(v, list) else v for key, v in config.items()}

    assert unordered(DEFAULTS) == unordered(LoRAConfig().model_dump())
