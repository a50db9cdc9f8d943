"""The model class that vLLM inspects at start-up. Our worker builds the real network.

Under vllm-omni's name for it, vLLM would import that talker in a new process, for half a minute.
"""

from typing import Any, NoReturn

from torch import nn


class VoxCPM2Talker(nn.Module):
    """A stand-in with the methods by which vLLM recognises a generative model."""

    def __init__(self, vllm_config: Any, prefix: str = "") -> None:
        raise NotImplementedError("only voxcpm2-talker's worker can run this model")

    def embed_input_ids(self, input_ids: Any) -> NoReturn:
        raise NotImplementedError

    def forward(self, input_ids: Any, positions: Any) -> NoReturn:
        raise NotImplementedError

    def compute_logits(self, hidden_states: Any) -> NoReturn:
        raise NotImplementedError
