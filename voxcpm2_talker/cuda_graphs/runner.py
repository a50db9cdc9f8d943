"""Runs a batch of decode rows: check, load, replay, copy out."""

from collections import Counter
from collections.abc import Iterator
from functools import partial

import torch

from voxcpm2_talker.cuda_graphs.buckets import Buckets
from voxcpm2_talker.cuda_graphs.capture import Capture
from voxcpm2_talker.cuda_graphs.check import check_rows
from voxcpm2_talker.cuda_graphs.decoder_pool import DecoderPool
from voxcpm2_talker.cuda_graphs.graphs import Graphs
from voxcpm2_talker.cuda_graphs.stages import Lms, Stage, with_adapted
from voxcpm2_talker.cuda_graphs.staging import DecodeStaging, Row
from voxcpm2_talker.cuda_graphs.timing import seconds_of
from voxcpm2_talker.model.kv_cache import KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.solver import BRANCHES, MAX_TIMESTEPS, SolverSettings
from voxcpm2_talker.step.rows import Batch, DecodeInputs, Generated, PausedSolve


class DecodeRunner:
    """Runs a decode pass as `launch`, `collect` and `commit`. Before `commit` it can be redone."""

    def __init__(
        self,
        model: VoxCPM2,
        cache: KVCache,
        max_rows: int,
        pool: DecoderPool,
        usual: SolverSettings,
    ) -> None:
        """Allocates the buffers. A batch whose rows all solve like `usual` will be one graph."""
        self._model = model
        self._shape = cache.shape
        self._usual = usual.branches
        # Each row needs a block of its own, so a small cache bounds the batch too.
        self._buckets = Buckets.exact(min(max_rows, cache.shape.num_blocks), cache.shape)
        self._staging = DecodeStaging(model, cache.shape, self._buckets.rows[-1], pool)
        self.graphs = Graphs(model, cache, self._staging.buffers)
        self.replays = self.eager_steps = 0  # a step is eager if any of its stages is
        self._launched: list[DecodeInputs] = []  # this pass's, by row
        self._max_evaluations = MAX_TIMESTEPS  # for each row
        self._unfinished = 0  # the leading rows, which this pass will pause

    @torch.inference_mode()
    def launch(
        self, batch: Batch[DecodeInputs], max_evaluations: int | None = None, lms: Lms | None = None
    ) -> None:
        """Queues all of the device's work, and does not wait for it.

        A row that needs more than `max_evaluations` of the solver is paused after so many. `lms`
        replaces the stages' own LM pass, and makes the pass eager. Raises `RowMismatch` before any
        write if the batch's rows and slots differ.
        """
        check_rows(batch, self._shape.block_size)
        rows = list(zip(batch.residual_inputs, batch.slot_mapping, strict=True))
        rows.sort(key=lambda row: _left(row[0]), reverse=True)
        self._launched = [inputs for inputs, _ in rows]
        self._max_evaluations = max_evaluations or MAX_TIMESTEPS
        self._unfinished = sum(_left(inputs) > self._max_evaluations for inputs in self._launched)
        self._staging.load(rows, self._buckets.rows_for(len(rows)))
        self._run(rows, batch.is_adapted, lms)
        self._staging.fetch(len(rows))

    def collect(self) -> dict[str, Generated | PausedSolve]:
        """Waits for the device, and returns each request's patch or paused solve."""
        made = enumerate(zip(self._launched, self._staging.read(len(self._launched)), strict=True))
        return {inputs.req_id: self._outcome(row, inputs, new) for row, (inputs, new) in made}

    def _outcome(self, row: int, inputs: DecodeInputs, new: Generated) -> Generated | PausedSolve:
        if before := inputs.paused:
            new.wants_to_stop = before.wants_to_stop
        if row >= self._unfinished:
            return new
        buffers = self._staging.buffers
        return PausedSolve(
            x=new.patch[None].copy(),
            context=before.context if before else buffers.context[row].clone(),
            history=buffers.history[row].clone(),
            wants_to_stop=new.wants_to_stop,
            evaluations=inputs.solved + self._max_evaluations,
        )

    @torch.inference_mode()
    def commit(self) -> None:
        """Moves the rows' decoder states on by the patch that was collected."""
        if finished := range(self._unfinished, len(self._launched)):
            self._staging.keep_states(finished)
        self._launched = []

    def _run(self, rows: list[Row], adapted: bool, lms: Lms | None) -> None:
        size = self._buckets.rows_for(len(rows))
        buffers = self._staging.buffers
        first, solve = self._stages_for(rows, adapted, needs_lms=lms is not None)
        if not lms and all(stage in self.graphs.replays for stage in (*first, *solve)):
            self.replays += 1
        else:
            self.eager_steps += 1
        finishes = self._unfinished < len(rows)
        if finishes:
            self._staging.load_states(size)
        self._launch(first, lms)
        if solve:
            self._staging.load_paused(rows, size, after_lms=bool(first))
            self._launch(solve, lms)
        if not finishes:
            buffers.patch.narrow(0, 0, size).copy_(buffers.x.narrow(0, 0, size))

    def _launch(self, stages: list[Stage], lms: Lms | None) -> None:
        for stage in stages:
            if lms:
                self.graphs.run_with(stage, lms)
            else:
                self.graphs.launch(stage)

    def _stages_for(
        self, rows: list[Row], adapted: bool, needs_lms: bool
    ) -> tuple[list[Stage], list[Stage]]:
        """Returns the stages that make the solver's contexts, and the stages that follow."""
        size = self._buckets.rows_for(len(rows))
        paused = [inputs.paused for inputs, _ in rows]
        newest = max(slots.start for _, slots in rows)
        blocks = self._buckets.blocks_for(newest // self._shape.block_size + 1)
        solves = Counter(inputs.branches_left[: self._max_evaluations] for inputs, _ in rows)
        if list(solves) == [self._usual] and not (self._unfinished or any(paused)):
            return [Stage("whole", size, blocks, adapted, self._usual)], []
        needs_lms |= not all(solve and solve.is_cached for solve in paused)
        vae = [Stage("vae", size)] * (self._unfinished < len(rows))
        lms = [Stage("lms", size, blocks, adapted)] * needs_lms
        return lms, [*self._solver_stages(solves, adapted), *vae]

    def _solver_stages(self, solves: Counter[tuple[int, ...]], adapted: bool) -> Iterator[Stage]:
        """Yields a stage for each evaluation, with both branches if any of its rows needs them.

        The longest solves come first, so the batch shrinks from its end as rows finish.
        """
        for number in range(max(map(len, solves))):
            running = [solve for solve in solves if number < len(solve)]
            size = self._buckets.rows_for(sum(solves[solve] for solve in running))
            branches = max(solve[number] for solve in running)
            yield Stage("solver", size, adapted=adapted, branches=(branches,))

    @torch.inference_mode()
    def time_stages(self, rows: int) -> list[float]:
        """Returns the seconds of the LMs, of one evaluation and of the VAE, on padding alone."""
        size = self._buckets.rows_for(min(rows, self._buckets.rows[-1]))
        self._staging.load([], size)
        self._staging.load_states(size)
        lms = Stage("lms", size, self._buckets.blocks[0])
        stages = lms, Stage("solver", size, branches=(BRANCHES,)), Stage("vae", size)
        return [seconds_of(partial(self.graphs.launch, s), self._model.device) for s in stages]

    def capture(self, capture: Capture) -> None:
        by_context = self._model.ops.pays_for_unused_blocks
        buckets = Buckets.for_decode(self._buckets.rows[-1], self._shape, by_context)
        if self._model.feat_decoder.estimator.has_fused_products:
            self._choose_products(capture)
        self.graphs.capture(with_adapted(self._all_stages(buckets), self._model), capture)
        self._buckets = buckets

    @torch.inference_mode()
    def _choose_products(self, capture: Capture) -> None:
        """Keeps Triton's products for one stream only if their graph is faster than cuBLAS's."""
        dit = self._model.feat_decoder.estimator
        stage = Stage("solver", 1, branches=(BRANCHES,))
        seconds = {}
        for fuses in (False, True):
            dit.fuses_products = fuses
            self._staging.load([], 1)
            seconds[fuses] = self.graphs.time_replay(stage, capture)
        dit.fuses_products = seconds[True] < seconds[False]

    def _all_stages(self, buckets: Buckets) -> Iterator[Stage]:
        """Yields every stage, the largest first, so that smaller graphs reuse its memory."""
        for rows in reversed(buckets.rows):
            for blocks in reversed(buckets.blocks):
                yield Stage("whole", rows, blocks, branches=self._usual)
                yield Stage("lms", rows, blocks)
            yield from (Stage("solver", rows, branches=(count,)) for count in (BRANCHES, 1))
            yield Stage("vae", rows)


def _left(inputs: DecodeInputs) -> int:
    return len(inputs.solver.branches) - inputs.solved
