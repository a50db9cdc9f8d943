"""Lets vLLM's CUDA wheel start with no accelerator.

Importing vllm_omni or vllm.config here would be a cycle.
"""

import torch
from vllm.platforms.interface import Platform, PlatformEnum


class HostPlatform(Platform):
    _enum = PlatformEnum.OOT  # as CPU, vLLM would call compiled operators that this wheel lacks
    device_name = "cpu"
    device_type = "cpu"
    device_control_env_var = "VOXCPM2_TALKER_VISIBLE_DEVICES"

    @property
    def supported_dtypes(self) -> list[torch.dtype]:
        # `--dtype auto` gives a float32 checkpoint the first of these.
        return [torch.float32, torch.bfloat16, torch.float16]

    @classmethod
    def import_kernels(cls) -> None:
        """Imports nothing, since the talker uses none of vLLM's kernels."""

    @classmethod
    def get_device_name(cls, device_id: int = 0) -> str:
        return cls.device_name
