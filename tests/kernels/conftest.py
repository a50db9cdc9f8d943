import pytest
import torch


@pytest.fixture(autouse=True)
def two_threads():
    """Uses two threads, since the one that `make test` gives a worker would hide races."""
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
