"""VoxCPM2 text-to-speech. The names in `__all__` are the whole public Python interface."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from voxcpm2_talker.errors import CheckpointError, GenerationError, RequestError, TalkerError
from voxcpm2_talker.machine import cores

if TYPE_CHECKING:
    from voxcpm2_talker.api.async_engine import AsyncEngine
    from voxcpm2_talker.api.engine import Engine
    from voxcpm2_talker.api.speech import Speech
    from voxcpm2_talker.books.book import Book
    from voxcpm2_talker.books.preview import BookSegment
    from voxcpm2_talker.books.recording import Recording
    from voxcpm2_talker.inputs.request import Request
    from voxcpm2_talker.synthesis.words import Word

__all__ = [
    "AsyncEngine",
    "Book",
    "BookSegment",
    "CheckpointError",
    "Engine",
    "GenerationError",
    "Recording",
    "Request",
    "RequestError",
    "Speech",
    "TalkerError",
    "Word",
]

# vLLM imports this package for any model. Ours sets the spin when its config is read.
if "vllm" not in sys.modules:
    cores.spin_briefly()

# Every vLLM process imports this package for its plugins, and `--help` should not wait for torch.
_LAZY = {
    "AsyncEngine": "api.async_engine",
    "Book": "books.book",
    "BookSegment": "books.preview",
    "Recording": "books.recording",
    "Engine": "api.engine",
    "Request": "inputs.request",
    "Speech": "api.speech",
    "Word": "synthesis.words",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
