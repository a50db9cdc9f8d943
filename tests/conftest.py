import pytest
import torch

from tests.checkpoint import write_checkpoint
from voxcpm2_talker import Engine
from voxcpm2_talker.checkpoint import load_checkpoint
from voxcpm2_talker.prompt import PromptBuilder
from voxcpm2_talker.request import Request


@pytest.fixture(scope="session")
def endless(tmp_path_factory):
    """A checkpoint that never stops, so that a test decides every length."""
    return write_checkpoint(tmp_path_factory.mktemp("endless"), stop_rate=0)


@pytest.fixture(scope="session")
def model(endless):
    return load_checkpoint(endless, torch.device("cpu"), None)


@pytest.fixture(scope="session")
def prompt(endless):
    builder = PromptBuilder(endless, 512)

    def build(text="Some words.", patches=5, seed=0, **options):
        return builder.build(Request(text, max_new_tokens=patches, seed=seed, **options))

    return build


@pytest.fixture(scope="session")
def engine(tiny):
    return Engine(tiny, device="cpu")
