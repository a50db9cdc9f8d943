"""vLLM's real scheduler and block manager, in this process, with the other host's controls."""

import math
from dataclasses import replace

import torch
from vllm.plugins import load_general_plugins
from vllm.sampling_params import SamplingParams
from vllm.utils.hashing import sha256
from vllm.v1.core.kv_cache_utils import get_request_block_hasher, init_none_hash
from vllm.v1.kv_cache_interface import FullAttentionSpec, KVCacheConfig, KVCacheGroupSpec
from vllm.v1.request import RequestStatus
from vllm.v1.structured_output import StructuredOutputManager
from vllm_omni.engine.arg_utils import OmniEngineArgs
from vllm_omni.engine.serialization import serialize_additional_information
from vllm_omni.request import OmniRequest

from tests.host import Job
from voxcpm2_talker.backends.vllm_omni import compat
from voxcpm2_talker.backends.vllm_omni.config.unsupported import WORKER
from voxcpm2_talker.backends.vllm_omni.engine.scheduler import TalkerScheduler
from voxcpm2_talker.backends.vllm_omni.engine.wire import STOP_TOKEN, engine_prompt, run_step
from voxcpm2_talker.backends.vllm_omni.names import ARCHITECTURE
from voxcpm2_talker.scheduling.costs import DEFAULT_WORK, UNMEASURED
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.scheduling.deadline_scheduler import DeadlineScheduler
from voxcpm2_talker.step.plan import StepResult

BLOCKS, BUDGET = 24, 48  # room for about three requests


def vllm_config(folder, shape, max_rows):
    load_general_plugins()
    init_none_hash(sha256)
    config = OmniEngineArgs(
        model=str(folder),
        model_arch=ARCHITECTURE,
        model_stage="voxcpm2_talker",
        config_format="voxcpm2_talker",
        tokenizer_mode="voxcpm2_talker",
        engine_output_type="audio",
        worker_cls=WORKER,
        block_size=shape.block_size,
        max_model_len=shape.max_length,
        max_num_batched_tokens=BUDGET,
        max_num_seqs=max_rows,
        enable_prefix_caching=True,
        enable_chunked_prefill=True,
        async_scheduling=False,
    ).create_engine_config()
    config.cache_config.num_gpu_blocks = BLOCKS
    return config


class VllmHost:
    def __init__(self, config, talker):
        self.talker, self.size, self.jobs = talker, config.cache_config.block_size, {}
        self.deadlines = {}
        spec = FullAttentionSpec(
            block_size=self.size, num_kv_heads=1, head_size=1, dtype=torch.float32
        )
        self.scheduler = TalkerScheduler(
            vllm_config=config,
            kv_cache_config=KVCacheConfig(BLOCKS, [], [KVCacheGroupSpec(["layer"], spec)]),
            structured_output_manager=StructuredOutputManager(config),
            block_size=self.size,
        )
        self.scheduler.deadline_scheduler = DeadlineScheduler(
            UNMEASURED, lambda: 0, DEFAULT_WORK
        )  # time stands still
        self.manager = self.scheduler.kv_cache_manager
        talker.cache.data.fill_(math.nan)

    @property
    def live(self):
        return [req_id for req_id, job in self.jobs.items() if job.end is None]

    @property
    def running(self):
        return [request.request_id for request in self.scheduler.running]

    @property
    def finished(self):
        return self.scheduler.finished_req_ids

    def add(self, **prompts):
        """Adds a request. Every other one is a stream, unless `deadlines` names it."""
        for req_id, prompt in prompts.items():
            usual = Deadline(req_id, 0, 0.0, 0.16) if len(self.jobs) % 2 else None
            deadline = self.deadlines.get(req_id, usual)
            self.jobs[req_id], sent = Job(prompt), engine_prompt(prompt, deadline)
            sent["additional_information"] = serialize_additional_information(
                sent["additional_information"]
            )
            request = OmniRequest(
                request_id=req_id,
                sampling_params=SamplingParams(
                    max_tokens=prompt.max_patches, stop_token_ids=[STOP_TOKEN]
                ),
                pooling_params=None,
                block_hasher=get_request_block_hasher(self.size, sha256),
                **sent,
            )
            self.scheduler.add_request(request)
        return self

    def step(self, only=None, limit=None, evaluations=None, meanwhile=lambda: None):
        """Runs one step. vLLM picks who runs, so `only` can do no more than shrink the budget."""
        self.scheduler.max_num_scheduled_tokens = BUDGET if only is None or limit else len(only)
        self.scheduler.scheduler_config.long_prefill_token_threshold = limit or 0
        step = self.scheduler.schedule()
        step = replace(step, evaluations=evaluations or step.evaluations)
        output = run_step(self.talker, step)
        meanwhile()
        for batch in self.scheduler.update_from_output(step, output).values():
            for sent in batch.outputs:
                self._receive(self.jobs[sent.request_id], sent)

    def _receive(self, job, sent):
        if sent.multimodal_output:
            job.chunks.append(sent.multimodal_output["model_outputs"])
        if sent.finish_reason is not None:
            job.end = StepResult(finish_reason=str(sent.finish_reason), error=sent.stop_reason)

    def preempt(self, req_id):
        compat.preempt(self.scheduler, self.scheduler.requests[req_id])

    def finish(self, req_id):
        self.scheduler.finish_requests(req_id, RequestStatus.FINISHED_ABORTED)
        self.scheduler.finished_req_ids_dict.clear()  # its client has gone, and hears nothing
        self.jobs[req_id].end = StepResult.failure("aborted")

    def evict(self, is_chosen):
        published = [block for block in self.manager.block_pool.blocks if block.block_hash]
        chosen = {block.block_id for block in published if is_chosen()}
        self.manager.evict_blocks(chosen)
        return len(chosen)

    def private_slots(self, req_id):
        (blocks,) = self.manager.get_blocks(req_id).blocks
        return [b.block_id * self.size for b in blocks if b.ref_cnt == 1 and not b.block_hash]

    def assert_blocks_add_up(self):
        held = {block for i in self.running for block in self.manager.get_block_ids(i)[0]}
        assert self.manager.in_use == len(held)
