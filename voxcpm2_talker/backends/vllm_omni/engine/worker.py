"""The vLLM worker: it loads the model, sizes the KV cache, and hands each step to the talker."""

import time
from pathlib import Path

import torch
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheSpec
from vllm.v1.worker.worker_base import CompilationTimes, WorkerBase

from voxcpm2_talker.backends.vllm_omni.config.unsupported import check_settings, log_unused_settings
from voxcpm2_talker.backends.vllm_omni.engine.offline import OfflinePrompts
from voxcpm2_talker.backends.vllm_omni.engine.reports import ReportFile
from voxcpm2_talker.backends.vllm_omni.engine.scheduler import StepInput, StepOutput
from voxcpm2_talker.backends.vllm_omni.engine.wire import run_step
from voxcpm2_talker.core.advice import warn_if_slow
from voxcpm2_talker.core.report import report_of
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.inputs.checkpoint import find_checkpoint, load_checkpoint
from voxcpm2_talker.machine.device import cache_budget, check_no_gpu_is_missed, pick_device
from voxcpm2_talker.machine.heartbeat import Heartbeat
from voxcpm2_talker.model.kv_cache import CacheShape, bytes_per_position, cache_layers
from voxcpm2_talker.model.lora_slots import add_adapter_slots
from voxcpm2_talker.presets import find_preset
from voxcpm2_talker.scheduling.capacity import Capacity
from voxcpm2_talker.server.config import load_settings

REPORT_SECONDS = 0.25


class TalkerWorker(WorkerBase):
    device: torch.device
    _preemptions = _blocks_in_use = 0
    _report_file: ReportFile | None = None

    def init_device(self) -> None:
        check_settings(self.vllm_config)
        log_unused_settings(self.vllm_config)
        kind = self.device_config.device_type
        if kind == "cpu":
            check_no_gpu_is_missed()
        self.device = pick_device(f"cuda:{self.local_rank}" if kind == "cuda" else kind)
        self._heartbeat = Heartbeat(self.device.type)
        if self.device.type == "cuda":
            torch.cuda.set_device(self.device)

    def load_model(self, *, load_dummy_weights: bool = False) -> None:
        folder = self._folder = find_checkpoint(self.model_config.model, self.model_config.revision)
        dtype = self.model_config.dtype
        assert isinstance(dtype, torch.dtype)  # vLLM has resolved its name by now
        settings = load_settings()
        self._preset = find_preset(settings.preset)
        quantization = self._preset.quantization(self.device.type, self.model_config.quantization)
        loras = self._loras = settings.loras
        self.model = load_checkpoint(folder, self.device, dtype, quantization, loras=loras)
        if settings.lora_dir:
            add_adapter_slots(self.model, settings.max_loras, settings.max_lora_rank)
        self._offline = OfflinePrompts(folder, self.model_config.max_model_len, loras, self._preset)

    def get_kv_cache_spec(self) -> dict[str, KVCacheSpec]:
        """Returns the layers' shapes, by which vLLM counts blocks. The talker owns the cache."""
        config = self.model.config
        spec = FullAttentionSpec(
            block_size=self.cache_config.block_size,
            num_kv_heads=config.base_lm.kv_heads,
            head_size=config.base_lm.head_dim,
            dtype=config.dtype,
        )
        return {f"layers.{index}": spec for index in range(cache_layers(config))}

    def get_supported_kv_cache_layouts(self) -> list[str]:
        return ["LBHNC"]

    def determine_available_memory(self) -> int:
        if self.cache_config.kv_cache_memory_bytes:
            return self.cache_config.kv_cache_memory_bytes
        # A block more for each request covers rounding, and the block that vLLM keeps for itself.
        longest = self.model_config.max_model_len + 2 * self.cache_config.block_size
        rows = self.scheduler_config.max_num_seqs
        budget = cache_budget(self.device, rows, self.cache_config.gpu_memory_utilization)
        return min(budget, rows * longest * bytes_per_position(self.model.config))

    def update_max_model_len(self, max_model_len: int) -> None:
        """Takes the length that vLLM has fitted to the memory, for `--max-model-len -1`."""
        self.model_config.max_model_len = max_model_len
        self._offline = OfflinePrompts(self._folder, max_model_len, self._loras, self._preset)

    def initialize_from_config(self, config: KVCacheConfig) -> None:
        max_length = self.model_config.max_model_len
        shape = CacheShape(config.num_blocks, self.cache_config.block_size, max_length)
        rows = self.scheduler_config.max_num_seqs
        self.talker = Talker(self.model, shape, rows, self._preset.solver)

    def compile_or_warm_up_model(self) -> CompilationTimes:
        began = time.perf_counter()
        self.talker.start(graphs=not self.model_config.enforce_eager)
        warn_if_slow(self.talker, self._preset)
        self._capacity = Capacity(self.talker.costs, self.talker.max_rows, usual=self.talker.work)
        self._publish()
        return CompilationTimes(language_model=time.perf_counter() - began, encoder=0.0)

    def execute_model(self, scheduler_output: SchedulerOutput) -> StepOutput:
        assert isinstance(scheduler_output, StepInput)  # the pipeline fixes the scheduler
        self._preemptions += len(scheduler_output.preempted_req_ids or ())
        self._blocks_in_use = scheduler_output.blocks_in_use
        self._capacity = scheduler_output.capacity or self._capacity
        with self._heartbeat.step():
            output = run_step(self.talker, scheduler_output, self._offline)
        # After a step that leaves nothing alive, there may be no other for hours.
        if not len(self.talker.registry) or time.monotonic() > self._next_report:
            self._publish()
        return output

    def load_adapter(self, slot: int, name: str, folder: str) -> bool:
        """Serves the frontend's RPC, which vLLM runs between two steps."""
        return self.talker.adapter_loader.load(slot, name, Path(folder))

    def shutdown(self) -> None:
        if self._report_file:
            self._report_file.remove()

    def _publish(self) -> None:
        self._report_file = self._report_file or ReportFile(self._heartbeat)
        report = report_of(self.talker, self._blocks_in_use, self._preemptions, self._capacity)
        self._report_file.write(report)
        self._next_report = time.monotonic() + REPORT_SECONDS
