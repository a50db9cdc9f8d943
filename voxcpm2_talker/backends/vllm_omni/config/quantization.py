"""Lets vLLM accept `--quantization int8` and `int4`. The worker does the quantising."""

from typing import Any

import torch
from vllm.model_executor.layers.quantization import register_quantization_config
from vllm.model_executor.layers.quantization.base_config import QuantizationConfig


@register_quantization_config("int8")
class Int8Config(QuantizationConfig):
    def get_name(self) -> Any:
        return "int8"

    def get_supported_act_dtypes(self) -> list[torch.dtype]:
        return [torch.float32, torch.bfloat16, torch.float16]

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @staticmethod
    def get_config_filenames() -> list[str]:
        return []

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Int8Config":
        return cls()

    def get_quant_method(self, layer: torch.nn.Module, prefix: str) -> None:
        """Refuses. Only vLLM's own layers ask, so this is a model that we cannot quantise."""
        raise ValueError(
            f"--quantization {self.get_name()} comes from voxcpm2-talker, and is for VoxCPM2 only"
        )


@register_quantization_config("int4")
class Int4Config(Int8Config):
    def get_name(self) -> Any:
        return "int4"
