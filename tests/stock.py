"""What vllm-omni ships for its own talker."""

from importlib.util import find_spec
from pathlib import Path


def stock_deploy_file():
    """Found without an import of vllm-omni, which is slow."""
    return Path(find_spec("vllm_omni").origin).with_name("deploy") / "voxcpm2.yaml"
