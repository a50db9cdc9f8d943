"""The default `max_num_seqs`, sized from the card.

The packaged deploy file asks for it by an OmegaConf resolver. It is thus a default like the file's
others: a flag, `--stage-overrides`, an argument of `Omni` or another deploy file replaces it.
"""

import logging

from voxcpm2_talker.backends.flags import process_flags
from voxcpm2_talker.machine.device import UTILIZATION, batch_size_for

logger = logging.getLogger(__name__)

RESOLVER = "voxcpm2_talker.max_num_seqs"


def register_resolver() -> None:
    from omegaconf import OmegaConf, __version__

    # 2.4 gave the method the name that 2.3 has for an older one, and warns of the other.
    is_old = __version__.startswith("2.3.")
    register = OmegaConf.register_new_resolver if is_old else OmegaConf.register_resolver
    register(RESOLVER, default_max_num_seqs, replace=True)


def default_max_num_seqs(usual: int) -> int:
    """Returns the size for the smallest card. `usual` serves where none is known."""
    given = process_flags()
    memory = _smallest_card() * _number(given.gpu_memory_utilization, UTILIZATION)
    sized = batch_size_for(memory, usual) if memory else usual
    # vLLM refuses more requests in a batch than positions.
    return int(min(sized, max(usual, _number(given.max_num_batched_tokens, sized))))


def _smallest_card() -> int:
    """Returns the smallest visible GPU's memory in bytes, or 0. Any of them may get a replica.

    vLLM asks NVML. Asking torch would start CUDA in the API process, which owns no card.
    """
    from vllm.platforms import current_platform as platform

    if not platform.is_cuda():
        return 0
    try:
        return min(map(platform.get_device_total_memory, range(platform.device_count())))
    except Exception as error:  # NVML has errors of its own, and does not answer for a MIG slice
        logger.warning("max_num_seqs is not sized from the GPU, whose memory is unknown: %s", error)
        return 0


def _number(text: str | None, default: float) -> float:
    """Returns a flag's value, or the default if it is no plain number, which is left to vLLM."""
    try:
        return float(text or default)
    except ValueError:
        return default
