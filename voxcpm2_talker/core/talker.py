"""`Talker.step`: the one place where request state meets the model and its graphs."""

import logging
from collections.abc import Callable
from functools import partial

import torch

from voxcpm2_talker.core import batch
from voxcpm2_talker.core.adapter_loader import AdapterLoader
from voxcpm2_talker.core.batch import Spans
from voxcpm2_talker.core.clip_encoder import ClipEncoder
from voxcpm2_talker.core.ledger import Ledger
from voxcpm2_talker.core.prefill import PrefillRunner
from voxcpm2_talker.core.stats import Cause, Stats
from voxcpm2_talker.cuda_graphs.capture import Capture, CudaCapture
from voxcpm2_talker.cuda_graphs.check import RowMismatch, block_faults
from voxcpm2_talker.cuda_graphs.decoder_pool import DecoderPool
from voxcpm2_talker.cuda_graphs.runner import DecodeRunner
from voxcpm2_talker.cuda_graphs.timing import measure_costs
from voxcpm2_talker.kernels.install import Verdicts, install_kernels
from voxcpm2_talker.model.assembly import return_freed_memory
from voxcpm2_talker.model.kv_cache import CacheShape, KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.scheduling.costs import UNMEASURED, SolverWork
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings
from voxcpm2_talker.state.registry import Registry
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step.plan import Prompt, StepPlan, StepResult
from voxcpm2_talker.step.rows import Generated, PausedSolve

logger = logging.getLogger(__name__)

Results = dict[str, StepResult]

NOT_FINITE = "the model produced a non-finite value"


class Talker:
    """Runs the model one step at a time, for whichever requests an engine schedules."""

    def __init__(
        self,
        model: VoxCPM2,
        shape: CacheShape,
        max_rows: int,
        solver: SolverSettings = DEFAULT_SOLVER,
    ) -> None:
        """Allocates the KV cache and the buffers.

        `solver` is what most requests will ask for. It selects the graphs, and changes no audio.
        """
        self.model = model
        self.registry = Registry()
        self.cache = KVCache(model.config, shape, model.device)
        self.ledger = Ledger(shape)
        self.decoders = DecoderPool(model.audio_vae.decoder.state_size, max_rows, model.device)
        self.runner = DecodeRunner(model, self.cache, max_rows, self.decoders, solver)
        self.prefiller = PrefillRunner(model, self.cache)
        self.kernels: Verdicts = {}
        self.clip_encoder = ClipEncoder(model, shape, self.decoders)
        self.adapter_loader = AdapterLoader(model, self.registry)
        self.stats = Stats(max_rows)
        self.max_rows = max_rows
        self.costs = UNMEASURED
        self.work = SolverWork.of(solver)

    def start(self, graphs: bool = True) -> None:
        """Installs kernels, captures graphs on a GPU, measures step costs and logs the result."""
        model = self.model
        if graphs:
            self.kernels = install_kernels(model, self.cache.shape.block_size)
        if model.device.type == "cuda":
            self.clip_encoder.warm_up()
        if graphs and model.device.type == "cuda":
            self.capture(CudaCapture(model.device))
        self.costs = measure_costs(self.runner.time_stages, self.max_rows, self.work)
        return_freed_memory()  # what the checks and the compilers used
        kernels = [name for name, fault in self.kernels.items() if not fault]
        logger.info(
            "talker=voxcpm2-talker device=%s dtype=%s graphs=%s kernels=%s",
            model.device,
            str(model.config.dtype).removeprefix("torch."),
            len(self.runner.graphs.replays) + len(self.prefiller.graphs.replays) or "none (eager)",
            ",".join([*kernels, *sorted(model.packer.used)]) or "none",
        )
        if model.adapters.names:
            logger.info("LoRA adapters: %s", ", ".join(model.adapters.names))

    def capture(self, capture: Capture) -> None:
        self.runner.capture(capture)
        self.prefiller.capture(capture)

    @torch.inference_mode()
    def step(self, plan: StepPlan) -> Results:
        """Runs one step, and returns a result for each span and each new prompt that fails.

        Raises only if the device is lost.
        """
        self.cache.in_use = True
        self.registry.release(plan.finished_req_ids)
        self.decoders.keep_only(self.registry.identities())
        results = self._fail("bad_blocks", block_faults(plan.spans, self.cache.shape))
        for req_id, prompt in plan.new.items():
            results |= self._admit(req_id, prompt)
        self.stats.count_step(plan, self.registry)

        def healthy() -> Spans:
            return {req_id: span for req_id, span in plan.spans.items() if req_id not in results}

        for state in self.registry.among(healthy()):
            span = plan.spans[state.req_id]
            if state.clips:
                results |= self._encode_clips(state, span.positions.stop)
            if state.paused:
                state.paused.is_cached &= self.ledger.holds_newest(state, span)
        # Each runs alone, so that blocks which others will reuse do not depend on this batch.
        for req_id, span in batch.shared_spans(healthy(), self.registry).items():
            results |= self._run(self._prefill, {req_id: span})
        together = self._run_together(healthy(), plan.evaluations)
        results |= self._run_apart(healthy(), plan.evaluations) if together is None else together
        return {req_id: results.get(req_id) or StepResult() for req_id in {**plan.spans, **results}}

    def _admit(self, req_id: str, prompt: Prompt) -> Results:
        try:
            self.registry.add(self.clip_encoder.new_state(req_id, prompt))
        except Exception as error:
            cause: Cause = "bad_prompt" if isinstance(error, ValueError) else "exception"
            return self._fail(cause, {req_id: self._recover(error)})
        return {}

    def _encode_clips(self, state: RequestState, stop: int) -> Results:
        try:
            self.clip_encoder.encode_until(state, stop)
        except Exception as error:
            return self._fail("exception", {state.req_id: self._recover(error)})
        return {}

    def _run(self, launch: Callable[[Spans], Results], spans: Spans) -> Results:
        """Runs a pass. If it fails, runs it again without the requests that are at fault."""
        if not spans:
            return {}
        try:
            self.ledger.check(spans, self.registry)
            self.ledger.begin(spans, self.registry)
            return launch(spans)
        except RowMismatch as mismatch:
            failed = self._refuse(mismatch, spans)
            rest = {req_id: span for req_id, span in spans.items() if req_id not in failed}
            return failed | self._run(launch, rest)
        except Exception as error:
            why = self._recover(error)
        # Outside the handler, whose traceback holds the failed pass's memory.
        if len(spans) == 1:
            return self._fail("exception", dict.fromkeys(spans, why))
        alone = [self._run(launch, {req_id: span}) for req_id, span in spans.items()]
        return {req_id: result for results in alone for req_id, result in results.items()}

    def _run_apart(self, spans: Spans, max_evaluations: int | None) -> Results:
        failed = self._run(self._prefill, batch.prefill_spans(spans, self.registry))
        rest = {req_id: span for req_id, span in spans.items() if req_id not in failed}
        return failed | self._run(
            partial(self._decode, max_evaluations=max_evaluations), batch.decode_spans(rest)
        )

    def _run_together(self, spans: Spans, max_evaluations: int | None) -> Results | None:
        """Runs prefill and decode rows in one pass, since a CPU mostly waits for the weights.

        Returns None if they need separate passes. That includes any error, because separate passes
        find the request that is at fault.
        """
        if self.model.device.type != "cpu" or self.runner.graphs.replays:
            return None
        spans = batch.private_spans(spans, self.registry)
        if not batch.is_mixed(spans):
            return None
        try:
            self.ledger.check(spans, self.registry)
            self.ledger.begin(spans, self.registry)
            return self._prefill_and_decode(spans, max_evaluations)
        except RowMismatch:
            return None
        except Exception as error:
            self._recover(error)
            return None

    def _prefill_and_decode(self, spans: Spans, max_evaluations: int | None) -> Results:
        registry = self.registry
        size = self.cache.shape.block_size
        prefills = batch.prefill_batch(batch.prefill_spans(spans, registry), registry, size)
        decodes = batch.decode_batch(batch.decode_spans(spans), registry, size)
        self.runner.launch(decodes, max_evaluations, self.prefiller.with_decodes(prefills))
        return self._finish(spans)

    def _prefill(self, spans: Spans) -> Results:
        rows = batch.prefill_batch(spans, self.registry, self.cache.shape.block_size)
        self.prefiller.run(rows)
        self.ledger.commit(spans, self.registry)
        return {}

    def _decode(self, spans: Spans, max_evaluations: int | None) -> Results:
        rows = batch.decode_batch(spans, self.registry, self.cache.shape.block_size)
        self.runner.launch(rows, max_evaluations)
        return self._finish(spans)

    def _finish(self, spans: Spans) -> Results:
        self._overlap_with_device(spans)
        generated = self.runner.collect()
        results = {i: self._deliver(self.registry[i], new) for i, new in generated.items()}
        self.runner.commit()  # last, so that a pass which raised has moved no decoder state
        return results

    def _overlap_with_device(self, spans: Spans) -> None:
        """Does the host's work that needs no output, while the device runs. Safe to repeat."""
        self.ledger.commit(spans, self.registry)
        for state in self.registry.among(spans):
            state.noise.draw_ahead()

    def _deliver(self, state: RequestState, new: Generated | PausedSolve) -> StepResult:
        if isinstance(new, PausedSolve):
            state.paused = new
            return StepResult()
        if not new.is_finite:
            return self._fail("non_finite", {state.req_id: NOT_FINITE})[state.req_id]
        state.append(new)
        self.stats.count_generation(state)
        return StepResult(new.audio, state.finish_reason, shareable=state.shared)

    def _refuse(self, mismatch: RowMismatch, spans: Spans) -> Results:
        self.stats.refused_replays += 1
        faults = {req_id: why for req_id, why in mismatch.faults.items() if req_id in spans}
        return self._fail("mismatch", faults or dict.fromkeys(spans, "the batch has a stray row"))

    def _recover(self, error: Exception) -> str:
        """Logs the error and returns its description. Raises if the device is lost."""
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)  # raises after a device fault
        why = f"{type(error).__name__}: {error}"
        logger.warning("caught %s", why, exc_info=logger.isEnabledFor(logging.DEBUG))
        return why

    def _fail(self, cause: Cause, faults: dict[str, str]) -> Results:
        """Fails these requests. Their states stay until the engine lists them as finished."""
        for req_id, why in faults.items():
            self.stats.count_failure(req_id, cause, why)
            if state := self.registry.get(req_id):
                state.finish_reason = "error"
        return {req_id: StepResult.failure(why) for req_id, why in faults.items()}
