"""The pass that fills the KV cache, for prompts and for recomputing after a preemption."""

from functools import partial

import torch

from voxcpm2_talker.core.batch import chunks_of
from voxcpm2_talker.core.eager import prefill_eagerly, prefill_with_decodes
from voxcpm2_talker.cuda_graphs.buckets import PREFILL_ROWS, Buckets
from voxcpm2_talker.cuda_graphs.capture import Capture
from voxcpm2_talker.cuda_graphs.check import check_rows
from voxcpm2_talker.cuda_graphs.graphs import Graphs
from voxcpm2_talker.cuda_graphs.stages import Lms, Stage, with_adapted
from voxcpm2_talker.cuda_graphs.staging import PrefillStaging
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.step.rows import Batch, Inputs


class PrefillRunner:
    """Replays a prefill in chunks that fit its graphs.

    If any chunk has no graph, the whole prefill runs eagerly.
    """

    def __init__(self, model: VoxCPM2, cache: KVCache) -> None:
        self._model = model
        self._cache = cache
        self._buckets: Buckets | None = None
        rows = min(PREFILL_ROWS[-1], cache.shape.num_blocks * cache.shape.block_size)
        self._staging = PrefillStaging(model, cache.shape, rows)
        self.graphs = Graphs(model, cache, self._staging.buffers)

    @torch.inference_mode()
    def run(self, batch: Batch[Inputs]) -> None:
        """Fills the KV cache. Raises `RowMismatch` before any write if rows and slots differ."""
        check_rows(batch, self._cache.shape.block_size)
        if (replays := self._replays_for(batch)) is None:
            prefill_eagerly(self._model, self._cache, batch)
            return
        for stage, chunk in replays:
            runs = list(zip(chunk.residual_inputs, chunk.slot_mapping, strict=True))
            self._staging.load(runs, stage.rows)
            self.graphs.launch(stage)

    def with_decodes(self, batch: Batch[Inputs]) -> Lms:
        """Checks the batch like `run`, and returns an LM pass that adds it to the decode rows."""
        check_rows(batch, self._cache.shape.block_size)
        return partial(prefill_with_decodes, self._model, self._cache, batch)

    def _replays_for(self, batch: Batch[Inputs]) -> list[tuple[Stage, Batch[Inputs]]] | None:
        if self._buckets is None:
            return None
        replays = []
        for chunk in chunks_of(batch, self._buckets.rows[-1]):
            check_rows(chunk, self._cache.shape.block_size)  # what is launched is what was checked
            stage = self._stage_for(chunk, self._buckets)
            if stage is None or stage not in self.graphs.replays:
                return None
            replays.append((stage, chunk))
        return replays

    def _stage_for(self, batch: Batch[Inputs], buckets: Buckets) -> Stage | None:
        rows = sum(len(entry.slots) for entry in batch.slot_mapping)
        newest = max(entry.positions[-1] for entry in batch.slot_mapping)
        blocks = newest // self._cache.shape.block_size + 1
        if not buckets.holds(rows, blocks):
            return None
        has_audio = any(any(run.is_audio) for run in batch.residual_inputs)
        shape = buckets.rows_for(rows), buckets.blocks_for(blocks)
        return Stage("prefill" if has_audio else "text", *shape, batch.is_adapted)

    def capture(self, capture: Capture) -> None:
        buckets = Buckets.for_prefill(self._cache.shape, self._model.ops.pays_for_unused_blocks)
        shapes = [(rows, blocks) for rows in reversed(buckets.rows) for blocks in buckets.blocks]
        pairs = ((Stage("prefill", *shape), Stage("text", *shape)) for shape in shapes)
        stages = (stage for pair in pairs for stage in pair)
        self.graphs.capture(with_adapted(stages, self._model), capture)
        self._buckets = buckets
