"""What vllm-omni ships for its own talker."""

from importlib.util import find_spec
from pathlib import Path


def stock_deploy_file():
    """Returns vllm-omni's deploy file for VoxCPM2, without the slow import of vllm-omni."""
    return Path(find_spec("vllm_omni").origin).with_name("deploy") / "voxcpm2.yaml"
