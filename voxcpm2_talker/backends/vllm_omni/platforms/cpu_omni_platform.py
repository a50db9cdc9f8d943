"""The CPU platform, with the methods that vllm-omni adds to vLLM's."""

from vllm_omni.platforms.interface import OmniPlatform, OmniPlatformEnum

from voxcpm2_talker.backends.vllm_omni.config.unsupported import WRONG_WORKER
from voxcpm2_talker.backends.vllm_omni.platforms.cpu_platform import HostPlatform


class HostOmniPlatform(OmniPlatform, HostPlatform):
    _omni_enum = OmniPlatformEnum.OOT

    @classmethod
    def get_device_count(cls) -> int:
        return 1

    @classmethod
    def get_omni_ar_worker_cls(cls) -> str:
        """Refuses a deploy file that names no worker, which would fail on CUDA too."""
        raise ValueError(WRONG_WORKER)
