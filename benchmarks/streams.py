"""A talker whose requests are all past their prompts, so that every step is a decode step."""

from dataclasses import asdict

import torch

from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.model.voxcpm2 import VoxCPM2
from voxcpm2_talker.solver import DEFAULT_SOLVER, SolverSettings
from voxcpm2_talker.step.plan import Prompt, Span, StepPlan

BLOCK_SIZE, MAX_LENGTH = 16, 4096


class Streams:
    def __init__(
        self,
        model: VoxCPM2,
        count: int,
        prompt_length: int,
        steps: int,
        solver: SolverSettings = DEFAULT_SOLVER,
    ) -> None:
        self._blocks_each = (prompt_length + steps) // BLOCK_SIZE + 1
        self.count = count
        self._length = prompt_length
        shape = CacheShape(count * self._blocks_each, BLOCK_SIZE, MAX_LENGTH)
        self._solver = solver
        self.talker = Talker(model, shape, count, solver)

    def admit_all(self) -> None:
        ids = torch.ones(self._length, dtype=torch.int64)
        no_clip = torch.empty(0)
        for index in range(self.count):
            prompt = Prompt(
                ids, ids == 0, no_clip, no_clip, index, max_patches=1000, **asdict(self._solver)
            )
            span = self._span(index, range(self._length - 1), generates=False)
            self.talker.step(StepPlan(new={str(index): prompt}, spans={str(index): span}))

    def next_plan(self) -> StepPlan:
        newest = range(self._length - 1, self._length)
        self._length += 1
        return StepPlan(spans={str(i): self._span(i, newest, True) for i in range(self.count)})

    def step(self, plan: StepPlan) -> None:
        if any(result.audio is None for result in self.talker.step(plan).values()):
            raise RuntimeError("a request got no audio, so this was no ordinary step")

    def _span(self, index: int, positions: range, generates: bool) -> Span:
        first = index * self._blocks_each
        blocks = list(range(first, first + positions[-1] // BLOCK_SIZE + 1))
        return Span(positions, blocks, generates)
