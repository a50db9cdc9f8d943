"""`Talker.step`: the one place where request state meets the model and its graphs."""

import logging
from collections.abc import Callable

import torch

from voxcpm2_talker import batch
from voxcpm2_talker.batch import Spans
from voxcpm2_talker.cuda_graphs.capture import CudaCapture
from voxcpm2_talker.cuda_graphs.check import RowMismatch, block_faults
from voxcpm2_talker.cuda_graphs.runner import DecodeRunner
from voxcpm2_talker.model.flow import MAX_TIMESTEPS, MIN_TIMESTEPS
from voxcpm2_talker.model.kv_cache import CacheShape, KVCache
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.prefill import prefill
from voxcpm2_talker.rows import Generated
from voxcpm2_talker.state.registry import Registry
from voxcpm2_talker.state.request_state import RequestState
from voxcpm2_talker.step import Plan, Prompt, Result

logger = logging.getLogger(__name__)

PRIMING_PATCHES = 3  # of a continued clip, heard by the VAE decoder and never emitted

Results = dict[str, Result]


class Talker:
    def __init__(self, model: VoxCPM2, shape: CacheShape, max_rows: int) -> None:
        self.model = model
        self.registry = Registry()
        self.cache = KVCache(model.config, shape, model.device)
        self.runner = DecodeRunner(model, self.cache, max_rows)

    def start(self, graphs: bool = True) -> None:
        """Captures the graphs, where the device has them, and says what will serve."""
        device = self.model.device
        if graphs and device.type == "cuda":
            self.runner.capture(CudaCapture(device))
        logger.info(
            "talker=voxcpm2-talker device=%s dtype=%s graphs=%s",
            device,
            str(self.model.config.dtype).removeprefix("torch."),
            self.runner.num_graphs or "none (eager)",
        )

    @torch.inference_mode()
    def step(self, plan: Plan) -> Results:
        """One result for each span. It raises only if the device is lost."""
        self.registry.release(plan.finished_req_ids)
        results = self._fail(block_faults(plan.spans, self.cache.shape))
        for req_id, prompt in plan.new.items():
            results |= self._admit(req_id, prompt)
        self._log(plan)

        def healthy() -> Spans:
            return {req_id: span for req_id, span in plan.spans.items() if req_id not in results}

        results |= self._run(self._prefill, batch.prefill_spans(healthy()))
        results |= self._run(self._decode, batch.decode_spans(healthy()))
        return {req_id: results.get(req_id, Result()) for req_id in plan.spans}

    def _admit(self, req_id: str, prompt: Prompt) -> Results:
        try:
            self.registry.add(self._new_state(req_id, prompt))
        except Exception as error:
            return self._survive(error, [req_id])
        return {}

    def _new_state(self, req_id: str, prompt: Prompt) -> RequestState:
        self._check_prompt(prompt)
        reference, continuation = map(self._encode, (prompt.reference, prompt.continuation))
        decoder_state = self.model.decoder_state_after(continuation[-PRIMING_PATCHES:])
        return RequestState(req_id, prompt, torch.cat([reference, continuation]), decoder_state)

    def _check_prompt(self, prompt: Prompt) -> None:
        """These values become indices on the device, where a bad one ends every request."""
        if not 0 <= prompt.token_ids.min() <= prompt.token_ids.max() < self.model.config.vocab_size:
            raise ValueError("a token id is outside the vocabulary")
        if not MIN_TIMESTEPS <= prompt.inference_timesteps <= MAX_TIMESTEPS:
            raise ValueError("inference_timesteps is out of range")
        if not 1 <= prompt.max_patches <= self.cache.shape.max_length - len(prompt):
            raise ValueError("the prompt and max_patches do not fit the context")

    def _encode(self, samples: torch.Tensor) -> torch.Tensor:
        config = self.model.config
        if not len(samples):
            return torch.empty(0, config.patch_size, config.feat_dim)
        return self.model.encode_clip(samples).to(config.dtype).float().cpu()

    def _run(self, launch: Callable[[Spans], Results], spans: Spans) -> Results:
        """A refused pass has touched nothing, so it is tried again without those at fault."""
        failed: Results = {}
        while spans:
            try:
                return failed | launch(spans)
            except RowMismatch as mismatch:
                faults = {req_id: why for req_id, why in mismatch.faults.items() if req_id in spans}
                failed |= self._fail(faults or dict.fromkeys(spans, "the batch has a stray row"))
            except Exception as error:
                failed |= self._survive(error, list(spans))
            spans = {req_id: span for req_id, span in spans.items() if req_id not in failed}
        return failed

    def _prefill(self, spans: Spans) -> Results:
        rows = batch.prefill_batch(spans, self.registry, self.cache.shape.block_size)
        prefill(self.model, self.cache, rows)
        for req_id, span in spans.items():
            self.registry[req_id].cached = span.positions.stop
        return {}

    def _decode(self, spans: Spans) -> Results:
        rows = batch.decode_batch(spans, self.registry, self.cache.shape.block_size)
        results: Results = {}
        for req_id, new in self.runner.run(rows).items():
            results |= self._deliver(self.registry[req_id], new)
        return results

    def _deliver(self, state: RequestState, new: Generated) -> Results:
        if not (new.patch.isfinite().all() and new.audio.isfinite().all()):
            return self._fail({state.req_id: "the model produced a non-finite value"})
        state.append(new)
        if state.finish_reason == "length":
            logger.info("request %s ended at its limit, %d patches", state.req_id, state.generated)
        return {state.req_id: Result(new.audio, state.finish_reason)}

    def _survive(self, error: Exception, req_ids: list[str]) -> Results:
        if self.model.device.type == "cuda":
            torch.cuda.synchronize(self.model.device)  # raises after a device fault
        logger.debug("the cause of the next failures", exc_info=error)
        return self._fail(dict.fromkeys(req_ids, f"{type(error).__name__}: {error}"))

    def _fail(self, faults: dict[str, str]) -> Results:
        """The states stay until the host lists their ids as finished, like any other."""
        for req_id, why in faults.items():
            logger.error("request %s failed: %s", req_id, why)
            if state := self.registry.get(req_id):
                state.finish_reason = "error"
        return {req_id: Result.failure(why) for req_id, why in faults.items()}

    def _log(self, plan: Plan) -> None:
        if not logger.isEnabledFor(logging.DEBUG):
            return
        kinds: list[str] = [
            state.work_in(plan.spans[state.req_id].positions)
            for state in filter(None, map(self.registry.get, plan.spans))
        ]
        counts = map(kinds.count, ("prefill", "recompute", "decode"))
        logger.debug("step prefill=%d recompute=%d decode=%d live=%d", *counts, len(self.registry))
