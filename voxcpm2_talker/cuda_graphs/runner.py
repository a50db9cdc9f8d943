"""Runs a batch of decode rows: check, load, replay, copy out."""

import logging
from collections.abc import Iterator
from functools import partial

import torch

from voxcpm2_talker.cuda_graphs.buckets import Buckets
from voxcpm2_talker.cuda_graphs.buffers import Buffers, Row
from voxcpm2_talker.cuda_graphs.capture import Capture, Launch
from voxcpm2_talker.cuda_graphs.check import check_rows
from voxcpm2_talker.cuda_graphs.stages import DEFAULT_EVALUATIONS, Stage, run_stage
from voxcpm2_talker.cuda_graphs.verify import Probe
from voxcpm2_talker.model.flow import evaluations
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.rows import Batch, DecodeInputs, Generated

logger = logging.getLogger(__name__)


class DecodeRunner:
    def __init__(self, model: VoxCPM2, cache: KVCache, max_rows: int) -> None:
        self._model, self._cache = model, cache
        # Each row needs a block of its own, so a small cache bounds the batch too.
        self._buckets = Buckets.up_to(min(max_rows, cache.shape.num_blocks), cache.shape)
        self._buffers = Buffers.allocate(model, self._buckets.rows[-1], self._buckets.blocks[-1])
        self._graphs: dict[Stage, Launch] = {}
        self.replays = self.eager_steps = 0  # a step is eager if any of its stages is

    @property
    def num_graphs(self) -> int:
        return len(self._graphs)

    @torch.inference_mode()
    def run(self, batch: Batch[DecodeInputs]) -> dict[str, Generated]:
        """Raises `RowMismatch`, with nothing touched, if the batch's two accounts differ."""
        check_rows(batch, self._cache.shape.block_size)
        rows = list(zip(batch.residual_inputs, batch.slot_mapping, strict=True))
        rows.sort(key=lambda row: row[0].inference_timesteps, reverse=True)
        self._buffers.first(self._buckets.rows_for(len(rows))).load(rows, self._cache.shape)
        self._launch(list(self._stages_for(rows)))
        outputs = self._buffers.first(len(rows)).read()
        return {inputs.req_id: output for (inputs, _), output in zip(rows, outputs, strict=True)}

    def _launch(self, stages: list[Stage]) -> None:
        if all(stage in self._graphs for stage in stages):
            self.replays += 1
        else:
            self.eager_steps += 1
        for stage in stages:
            launch = self._graphs.get(stage) or self._eager(stage)
            launch()

    def _stages_for(self, rows: list[Row]) -> Iterator[Stage]:
        size = self._buckets.rows_for(len(rows))
        newest = max(slots.start for _, slots in rows)
        blocks = self._buckets.blocks_for(newest // self._cache.shape.block_size + 1)
        counts = [evaluations(inputs.inference_timesteps) for inputs, _ in rows]
        if set(counts) == {DEFAULT_EVALUATIONS}:
            yield Stage("whole", size, blocks)
            return
        yield Stage("lms", size, blocks)
        # The longest solves come first, so the batch shrinks from its end as rows finish.
        for done in range(max(counts)):
            yield Stage("solver", self._buckets.rows_for(sum(count > done for count in counts)))
        yield Stage("vae", size)

    def _eager(self, stage: Stage) -> Launch:
        return partial(run_stage, stage, self._model, self._cache, self._buffers)

    @torch.inference_mode()
    def capture(self, capture: Capture) -> None:
        """Captures every stage. One that fails, or differs from eager torch, stays eager."""
        if self.replays or self.eager_steps:
            raise RuntimeError("graphs are captured at start-up only: it overwrites the KV cache")
        self._capture = capture  # it owns the graphs' memory
        probe = Probe(self._buffers, self._cache, self._model.config.vocab_size)
        for stage in self._all_stages():
            # After a device fault this raises too, outside the `try`, and start-up ends.
            probe.fill(stage, seed=0)
            try:
                self._graphs[stage] = self._verified(stage, capture, probe)
            except RuntimeError as error:
                logger.warning("graph %s will run eagerly: %s", stage, error)

    def _verified(self, stage: Stage, capture: Capture, probe: Probe) -> Launch:
        replay = capture(self._eager(stage))
        if not probe.matches(stage, replay, self._eager(stage)):
            raise RuntimeError("its replay differs from eager torch")
        return replay

    def _all_stages(self) -> Iterator[Stage]:
        """Largest first, so that the smaller graphs fit in the memory that it took."""
        for rows in reversed(self._buckets.rows):
            for blocks in reversed(self._buckets.blocks):
                yield from (Stage("whole", rows, blocks), Stage("lms", rows, blocks))
            yield from (Stage("solver", rows), Stage("vae", rows))
