"""Runs a batch of decode rows: check, load, replay, copy out."""

from collections.abc import Iterator

import torch

from voxcpm2_talker.cuda_graphs.buckets import Buckets
from voxcpm2_talker.cuda_graphs.capture import Capture
from voxcpm2_talker.cuda_graphs.check import check_rows
from voxcpm2_talker.cuda_graphs.graphs import Graphs
from voxcpm2_talker.cuda_graphs.stages import DEFAULT_EVALUATIONS, Stage, with_adapted
from voxcpm2_talker.cuda_graphs.staging import DecodeStaging, Row
from voxcpm2_talker.model.flow import evaluations
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.rows import Batch, DecodeInputs, Generated


class DecodeRunner:
    def __init__(self, model: VoxCPM2, cache: KVCache, max_rows: int) -> None:
        self._model, self._shape = model, cache.shape
        # Each row needs a block of its own, so a small cache bounds the batch too.
        self._buckets = Buckets.exact(min(max_rows, cache.shape.num_blocks), cache.shape)
        self._staging = DecodeStaging(model, cache.shape, self._buckets.rows[-1])
        self.graphs = Graphs(model, cache, self._staging.buffers)
        self.replays = self.eager_steps = 0  # a step is eager if any of its stages is

    @torch.inference_mode()
    def run(self, batch: Batch[DecodeInputs]) -> dict[str, Generated]:
        """Raises `RowMismatch`, with nothing touched, if the batch's two accounts differ."""
        check_rows(batch, self._shape.block_size)
        rows = list(zip(batch.residual_inputs, batch.slot_mapping, strict=True))
        rows.sort(key=lambda row: row[0].inference_timesteps, reverse=True)
        self._staging.load(rows, self._buckets.rows_for(len(rows)))
        self._launch(list(self._stages_for(rows, batch.is_adapted)))
        outputs = self._staging.read(len(rows))
        return {inputs.req_id: output for (inputs, _), output in zip(rows, outputs, strict=True)}

    def _launch(self, stages: list[Stage]) -> None:
        if all(stage in self.graphs.replays for stage in stages):
            self.replays += 1
        else:
            self.eager_steps += 1
        for stage in stages:
            self.graphs.launch(stage)

    def _stages_for(self, rows: list[Row], adapted: bool) -> Iterator[Stage]:
        size = self._buckets.rows_for(len(rows))
        newest = max(slots.start for _, slots in rows)
        blocks = self._buckets.blocks_for(newest // self._shape.block_size + 1)
        counts = [evaluations(inputs.inference_timesteps) for inputs, _ in rows]
        if set(counts) == {DEFAULT_EVALUATIONS}:
            yield Stage("whole", size, blocks, adapted)
            return
        yield Stage("lms", size, blocks, adapted)
        # The longest solves come first, so the batch shrinks from its end as rows finish.
        for done in range(max(counts)):
            solving = sum(count > done for count in counts)
            yield Stage("solver", self._buckets.rows_for(solving), adapted=adapted)
        yield Stage("vae", size)

    def capture(self, capture: Capture) -> None:
        by_context = self._model.ops.pays_for_unused_blocks
        buckets = Buckets.for_decode(self._buckets.rows[-1], self._shape, by_context)
        self.graphs.capture(with_adapted(_all_stages(buckets), self._model), capture)
        self._buckets = buckets


def _all_stages(buckets: Buckets) -> Iterator[Stage]:
    """Largest first, so that the smaller graphs fit in the memory that it took."""
    for rows in reversed(buckets.rows):
        for blocks in reversed(buckets.blocks):
            yield from (Stage("whole", rows, blocks), Stage("lms", rows, blocks))
        yield from (Stage("solver", rows), Stage("vae", rows))
