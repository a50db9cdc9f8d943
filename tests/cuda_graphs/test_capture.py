"""The order of a capture's calls, against a stand-in for `torch.cuda`."""

import gc
from contextlib import contextmanager
from unittest.mock import MagicMock, Mock

import torch

from voxcpm2_talker.cuda_graphs.capture import CudaCapture


def test_the_warm_up_stays_off_the_captures_stream(monkeypatch):
    """On that stream it would give cuBLAS a workspace outside the graphs' pool."""
    cuda = Mock()

    @contextmanager
    def stream(_):
        cuda.enter()
        yield
        cuda.leave()

    cuda.stream = stream
    with monkeypatch.context() as patch:
        patch.setattr(torch, "cuda", cuda)
        CudaCapture(torch.device("cuda"))(cuda.eager)
    calls = [name.removeprefix("CUDAGraph().") for name, *_ in cuda.mock_calls]
    assert calls[calls.index("eager") :] == [
        *["eager", "synchronize", "empty_cache"],
        *["enter", "capture_begin", "eager", "capture_end", "leave"],
    ]


def test_no_garbage_is_collected_during_a_capture(monkeypatch):
    enabled = []
    with monkeypatch.context() as patch:
        patch.setattr(torch, "cuda", MagicMock())
        CudaCapture(torch.device("cuda"))(lambda: enabled.append(gc.isenabled()))
    assert enabled == [True, False] and gc.isenabled()
