import logging

import pytest
import torch

from voxcpm2_talker import Engine
from voxcpm2_talker.inputs.checkpoint import load_checkpoint
from voxcpm2_talker.inputs.prompt import PromptBuilder
from voxcpm2_talker.inputs.request import Request


@pytest.fixture
def caplog(caplog, monkeypatch):
    """Captures our log also after vLLM's plugins have moved it, and raised the root's level."""
    caplog.set_level(logging.WARNING)
    monkeypatch.setattr(logging.getLogger("voxcpm2_talker"), "parent", logging.getLogger())
    return caplog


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
