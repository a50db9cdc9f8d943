"""A scheduler that a test steers by hand: who runs, how far, who is preempted, what goes wrong."""

import math
import random
from dataclasses import dataclass, field

import torch

from tests.oracle import assert_same_audio
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.cuda_graphs.decoder_pool import SILENCE
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.step.plan import Prompt, Span, StepPlan, StepResult

SHAPE = CacheShape(num_blocks=256, block_size=4, max_length=512)


@dataclass
class Job:
    prompt: Prompt
    announced: bool = False
    computed: int = 0
    blocks: list = field(default_factory=list)
    chunks: list = field(default_factory=list)
    end: StepResult | None = None

    @property
    def length(self):
        return len(self.prompt) + len(self.chunks)

    @property
    def audio(self):
        return torch.cat(self.chunks)


def assert_decoder_slots_add_up(talker):
    """Asserts that each slot is free or one live request's, and that padding's is still zero."""
    pool = talker.decoders
    taken = pool.slots_of(talker.registry.identities())
    assert sorted([SILENCE, *taken, *pool._free]) == list(range(len(pool.data))), "decoder slots"
    assert not pool.data[SILENCE].any()


class Host:
    """Drives a talker. Blocks come shuffled and full of NaN, so that reading a wrong slot shows."""

    def __init__(self, talker):
        self.talker, self.shape = talker, talker.cache.shape
        self.jobs, self.finished = {}, set()
        self.free = random.Random(0).sample(range(self.shape.num_blocks), self.shape.num_blocks)
        talker.cache.data.fill_(math.nan)

    @classmethod
    def eager(cls, model, max_rows=17):
        return cls(Talker(model, SHAPE, max_rows))

    @classmethod
    def padded(cls, captured):
        """Returns a host that runs eagerly on a captured talker's buckets.

        A replay must equal it bit for bit.
        """
        eager = Talker(captured.model, captured.cache.shape, captured.runner._buckets.rows[-1])
        eager.runner._buckets = captured.runner._buckets
        eager.prefiller._buckets = captured.prefiller._buckets
        for ours, theirs in (
            (eager.runner, captured.runner),
            (eager.prefiller, captured.prefiller),
        ):
            ours.graphs.replays = {s: ours.graphs._eager(s) for s in theirs.graphs.replays}
        return cls(eager)

    @property
    def live(self):
        return [req_id for req_id, job in self.jobs.items() if job.end is None]

    def add(self, **prompts):
        self.jobs |= {req_id: Job(prompt) for req_id, prompt in prompts.items()}
        return self

    def plan(self, only=None, limit=None, evaluations=None):
        """Schedules the ids in `only`, or all, with at most `limit` positions each."""
        new, spans = {}, {}
        for req_id in self.live if only is None else only:
            job = self.jobs[req_id]
            end = self.allocate(job, limit)
            spans[req_id] = Span(range(job.computed, end), list(job.blocks), end == job.length)
            if not job.announced:
                new[req_id] = job.prompt
            job.announced, job.computed = True, end
        finished, self.finished = self.finished, set()
        return StepPlan(finished, new, spans, evaluations)

    def allocate(self, job, limit):
        end = min(job.length, job.computed + (limit or job.length))
        while len(job.blocks) * self.shape.block_size < end:
            job.blocks.append(self.free.pop())
        return end

    def execute(self, plan):
        results = self.talker.step(plan)
        assert list(results) == list(plan.spans)
        for req_id, result in results.items():
            if result.audio is not None:
                self.jobs[req_id].chunks.append(result.audio)
            elif plan.spans[req_id].generates:  # its solve is paused
                self.jobs[req_id].computed -= 1
            if result.finish_reason:
                self.finish(req_id, result)
        return results

    def step(self, only=None, limit=None, evaluations=None):
        return self.execute(self.plan(only, limit, evaluations))

    def run(self, limit=None, evaluations=None):
        for _ in range(2000):
            if not self.live and not self.finished:
                return self
            self.step(limit=limit, evaluations=evaluations)
        raise AssertionError("the requests never ended")

    def preempt(self, req_id):
        job = self.jobs[req_id]
        blocks, job.blocks, job.computed = job.blocks, [], 0
        self.give_back(blocks)

    def give_back(self, blocks):
        self.talker.cache.data.unflatten(2, (-1, self.shape.block_size))[:, :, blocks] = math.nan
        self.free += blocks

    def finish(self, req_id, result=None):
        self.preempt(req_id)
        self.jobs[req_id].end = result or StepResult.failure("aborted")
        self.finished.add(req_id)

    def assert_equal_to_solo(self, *req_ids):
        for req_id in req_ids or self.jobs:
            job = self.jobs[req_id]
            solo = Host.eager(self.talker.model).add(solo=job.prompt).run().jobs["solo"]
            assert (job.end.finish_reason, job.end.error) == (solo.end.finish_reason, None)
            assert_same_audio(job.audio, solo.audio)
