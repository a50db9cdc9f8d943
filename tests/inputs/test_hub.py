"""Downloads from a stand-in for both hubs."""

import os
import sys

import pytest

from tests.hubs import REPO, hubs
from voxcpm2_talker.errors import CheckpointError
from voxcpm2_talker.inputs.checkpoint import find_checkpoint, find_config, find_downloaded


@pytest.fixture(scope="module")
def modelscope(tiny, tmp_path_factory):
    """Yields the hub's home. Its client reads the address once, so the tests share one hub."""
    home = tmp_path_factory.mktemp("hubs")
    with hubs(tiny, home) as env, pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "environ", os.environ | env | {"VLLM_USE_MODELSCOPE": "True"})
        patch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        yield home / "modelscope"


def test_modelscope_gives_only_the_files_that_are_asked_for(modelscope, tiny):
    assert find_downloaded(REPO) is None
    assert [path.name for path in find_config(REPO).glob("[!.]*")] == ["config.json"]
    assert find_downloaded(REPO) is None
    folder = find_checkpoint(REPO)
    assert folder.is_relative_to(modelscope) and find_downloaded(REPO) == folder
    assert (folder / "model.safetensors").read_bytes() == (tiny / "model.safetensors").read_bytes()
    assert not (folder / "large-and-unused.bin").exists()


def test_modelscope_takes_a_download_dir_as_typed(modelscope, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert find_checkpoint(REPO, download_dir="~/my models").is_relative_to(tmp_path / "my models")


def test_a_model_that_modelscope_lacks_is_a_short_message(modelscope):
    with pytest.raises(CheckpointError, match="cannot download tests/absent"):
        find_checkpoint("tests/absent")


def test_without_its_package_modelscope_names_the_extra(modelscope, monkeypatch):
    monkeypatch.setitem(sys.modules, "modelscope.hub.snapshot_download", None)
    with pytest.raises(CheckpointError, match=r"VLLM_USE_MODELSCOPE needs .*\[modelscope\]"):
        find_checkpoint(REPO)
