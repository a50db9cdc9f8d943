"""A GPU that is present but unusable is an error, unless the CPU was asked for."""

import pytest
import torch

from voxcpm2_talker.cli import main
from voxcpm2_talker.errors import TalkerError
from voxcpm2_talker.machine import device


@pytest.fixture(autouse=True)
def gpu(monkeypatch, tmp_path):
    """A GPU's device file, on a machine where torch finds none."""
    monkeypatch.setattr(device, "DEVICE_FILES", tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    for name in ("nvidiactl", "nvidia3"):
        (tmp_path / name).touch()
    return tmp_path / "nvidia3"


def test_it_is_an_error_that_names_the_remedies():
    with pytest.raises(TalkerError, match=r"nvidia3 is a GPU.*LD_LIBRARY_PATH.*To use the CPU"):
        device.pick_device()


def test_serve_refuses_before_vllm_starts(capsys):
    assert main(["serve", "/no/such/model", "--engine", "vllm-omni"]) == 1
    assert "nvidia3 is a GPU" in capsys.readouterr().err


def test_the_cpu_may_be_named():
    assert device.pick_device("cpu").type == "cpu"


@pytest.mark.parametrize("value", ["", "-1"])
def test_the_gpus_may_be_hidden(monkeypatch, value):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", value)
    assert device.pick_device().type == "cpu"


def test_a_torch_without_cuda_gets_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "cuda", None)
    assert device.pick_device().type == "cpu" and "has no CUDA" in caplog.text


def test_a_driver_without_a_gpu_is_no_error(gpu):
    gpu.unlink()
    assert device.pick_device().type == "cpu"
