"""Finding and loading checkpoints."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from voxcpm2_talker import CheckpointError, Engine
from voxcpm2_talker.inputs.checkpoint import find_checkpoint, load_checkpoint
from voxcpm2_talker.machine.device import pick_dtype

CPU = torch.device("cpu")
KEY = "base_lm.layers.1.self_attn.k_proj.weight"


@pytest.fixture
def folder(endless, tmp_path):
    return shutil.copytree(endless, tmp_path / "copy")


def edit_tensors(folder, edit):
    tensors = {name: t.clone() for name, t in load_file(folder / "model.safetensors").items()}
    edit(tensors)
    save_file(tensors, folder / "model.safetensors")


def edit_config(folder, edit):
    config = json.loads((folder / "config.json").read_text())
    edit(config)
    (folder / "config.json").write_text(json.dumps(config))


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


class RunsCode:
    def __reduce__(self):
        return pytest.fail, ("a checkpoint's pickle was executed",)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda f: edit_tensors(f, lambda t: t.pop(KEY)), f"lacks tensors: {KEY}"),
        (lambda f: edit_tensors(f, lambda t: t.update(odd=torch.ones(1))), "unexpected.*: odd"),
        (lambda f: edit_tensors(f, lambda t: t.update({KEY: torch.ones(1)})), f"{KEY} has shape"),
        (lambda f: cut_short(f / "model.safetensors"), "cannot read .*model.safetensors"),
        (lambda f: cut_short(f / "audiovae.pth"), "cannot read .*audiovae.pth"),
        (lambda f: cut_short(f / "tokenizer.json"), "cannot read the tokenizer"),
        (lambda f: cut_short(f / "config.json"), "cannot read .*config.json"),
        (lambda f: torch.save(RunsCode(), f / "audiovae.pth"), "not a file of plain tensors"),
        (lambda f: (f / "audiovae.pth").unlink(), "no audiovae.pth"),
        (lambda f: edit_config(f, lambda c: c.update(architecture="voxcpm")), "not 'voxcpm2'"),
        (lambda f: edit_config(f, lambda c: c.pop("lm_config")), "lacks 'lm_config'"),
        (
            lambda f: edit_config(f, lambda c: c["audio_vae_config"].update(use_noise_block=True)),
            "use_noise_block must be False",
        ),
    ],
)
def test_a_damaged_checkpoint_names_the_damage(folder, damage, cause):
    damage(folder)
    with pytest.raises(CheckpointError, match=cause):
        Engine(folder, device="cpu")


def test_the_vae_may_be_safetensors(folder, model):
    save_file(torch.load(folder / "audiovae.pth")["state_dict"], folder / "audiovae.safetensors")
    (folder / "audiovae.pth").unlink()
    loaded = load_checkpoint(find_checkpoint(folder), CPU, None)
    torch.testing.assert_close(loaded.state_dict(), model.state_dict(), rtol=0, atol=0)


def test_no_file_stays_mapped_beside_the_weights(folder):
    model = load_checkpoint(folder, CPU, None)
    assert str(folder) not in Path("/proc/self/maps").read_text()
    assert all(t.untyped_storage().nbytes() == t.nbytes for t in model.parameters())


def test_the_vae_stays_float32(folder):
    model = load_checkpoint(folder, CPU, torch.bfloat16)
    assert "audio_vae.decoder.model.1.bias" in dict(model.named_parameters())
    for name, weight in model.named_parameters():
        assert weight.dtype == (torch.float32 if name.startswith("audio_vae") else torch.bfloat16)


@pytest.mark.parametrize("name", ["./missing", "/no/such/folder", "not a hub id!"])
def test_a_missing_model_offers_the_demo(name):
    with pytest.raises(CheckpointError, match="`demo`"):
        find_checkpoint(name)


@pytest.mark.parametrize(
    ("wanted", "capability", "used"),
    [
        (torch.bfloat16, (8, 0), torch.bfloat16),
        (torch.bfloat16, (7, 5), torch.float32),
        (torch.float16, (9, 0), torch.float32),
    ],
)
def test_a_gpu_gets_a_dtype_that_works(monkeypatch, caplog, wanted, capability, used):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)
    assert pick_dtype(wanted, torch.device("cuda")) == used
    assert ("float32 is used" in caplog.text) == (wanted != used)
