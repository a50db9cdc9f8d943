"""Prefix caching for reference clips, and for nothing else.

vLLM offers a block to others as soon as it is scheduled, and knows it by token ids. Here a clip's
patches all have one id, and a scheduled prefill may yet fail. So a prompt's `cache_salt` names its
reference clip and its LoRA adapter, and only blocks inside that clip are published, once they have
given a good patch.
"""

from typing import Any

from vllm.v1.core.kv_cache_manager import KVCacheManager
from vllm.v1.request import Request

from voxcpm2_talker.step.plan import StepResult


class ProvenBlocks:
    """vLLM's block manager, with publication put off until `settle`."""

    def __init__(self, manager: KVCacheManager) -> None:
        self._manager = manager

    def __getattr__(self, name: str) -> Any:
        return getattr(self._manager, name)

    def allocate_slots(self, *args: Any, **kwargs: Any) -> Any:
        kwargs["delay_cache_blocks"] = True
        return self._manager.allocate_slots(*args, **kwargs)

    def settle(self, request: Request, result: StepResult) -> None:
        """Publishes a request's shareable blocks after a good step, or evicts its blocks."""
        if result.error:  # what it reused may be the cause, so the next request starts afresh
            (blocks,) = self._manager.get_block_ids(request.request_id)
            self._manager.evict_blocks(set(blocks))
        elif result.shareable:
            self._manager.cache_blocks(request, result.shareable)

    @property
    def free_blocks(self) -> int:
        return self._manager.block_pool.get_num_free_blocks()

    @property
    def in_use(self) -> int:
        return self._manager.block_pool.num_gpu_blocks - self.free_blocks - 1  # one is vLLM's own
