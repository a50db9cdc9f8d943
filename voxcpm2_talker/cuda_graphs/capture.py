"""Manual CUDA-graph capture."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

Launch = Callable[[], None]
Capture = Callable[[Launch], Launch]  # takes eager code, returns its replay


class CudaCapture:
    """Captures graphs into one shared memory pool.

    Any order of replay is safe, since results go to the fixed buffers.

    Nothing but captures runs on the capture stream. torch gives cuBLAS a workspace for each stream,
    at its first product, so this stream's comes from the pool. `torch.compile` frees every
    workspace, and one outside the pool would then pass to other tensors while the graphs still
    write to it.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()
        # Rejected graphs are kept too: destroying one releases its hold on what they all share.
        self._graphs: list[torch.cuda.CUDAGraph] = []

    def __call__(self, eager: Launch) -> Launch:
        graph = torch.cuda.CUDAGraph()
        self._graphs.append(graph)
        eager()  # cuBLAS and cuDNN set themselves up on first use, which a capture forbids
        torch.cuda.synchronize(self._device)
        torch.cuda.empty_cache()  # a capture cannot free the warm-up's memory for itself
        with _without_garbage_collection(), torch.cuda.stream(self._stream):
            # The host's other threads may call CUDA meanwhile, without harm to this stream.
            graph.capture_begin(pool=self._pool, capture_error_mode="thread_local")
            try:
                eager()
            except BaseException:
                # A spoilt capture ends without telling the allocator, so its pool stays taken.
                self._pool = torch.cuda.graph_pool_handle()
                raise
            finally:
                graph.capture_end()
        return graph.replay


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Disables garbage collection, which could free a graph or an event and spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
