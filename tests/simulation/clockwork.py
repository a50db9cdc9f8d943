"""Traffic on a virtual clock: the real admission, policy and embedded scheduler, and no model."""

import heapq
import itertools
import random
from dataclasses import asdict, dataclass, field
from functools import cache

import torch

from voxcpm2_talker.backends.embedded.scheduler import Scheduler
from voxcpm2_talker.model.kv_cache import CacheShape
from voxcpm2_talker.scheduling.costs import PATCH_SECONDS, StepCosts
from voxcpm2_talker.scheduling.live_stream import LiveStream
from voxcpm2_talker.solver import SolverSettings
from voxcpm2_talker.step.plan import Prompt, StepResult

BUFFER, RETRY_AFTER, MAX_PATCHES = 0.2, 1.0, 200
NOTHING = torch.zeros(0)
# Five times real time, with a third of a lone step spent on reading weights.
CPU = StepCosts(*(ms / 1e3 for ms in (1, 7, 0.8, 0.3, 2, 0.5, 1.7, 0.8, 2.5)))


@dataclass(eq=False)
class Caller:
    arrives: float
    segments: list  # patches in each
    is_live: bool = True
    text: int = 12
    clip: int = 0
    timesteps: int = 10
    cfg_interval: int = 1
    speed: float = 1
    retries: bool = False
    # What becomes of it.
    refusals: int = 0
    admitted: float | None = None
    first_audio: float | None = None
    ended: float | None = None
    silence: float = 0
    longest_wait: float = 0  # for a patch
    made: list = field(default_factory=list)  # patches of each segment that has been started
    sent: int = 0
    head: int = 0  # the segment that is being handed out

    def __post_init__(self):
        self.solver = SolverSettings("euler", self.timesteps, cfg_interval=self.cfg_interval)
        self.live_stream = LiveStream(self.speed) if self.is_live else None
        if self.live_stream:
            self.live_stream.ask_for(self.solver)

    def receive(self, now):
        """Hands out what is next in order, to a player of its own."""
        while self.head < len(self.made) and self.made[self.head] > self.sent:
            self._play(now)
            self.sent += 1
            if self.sent == self.segments[self.head]:
                self.head, self.sent = self.head + 1, 0
        if self.head == len(self.segments):
            self.ended = now

    def _play(self, now):
        if self.first_audio is None:
            self.first_audio, self._underrun_at, self._last = now - self.admitted, now + BUFFER, now
        self.longest_wait, self._last = max(self.longest_wait, now - self._last), now
        if self.live_stream:
            self.silence += max(0, now - self._underrun_at)
            self._underrun_at = max(self._underrun_at, now) + PATCH_SECONDS / self.speed
            self.live_stream.record_sent(PATCH_SECONDS, now)


@cache
def prompt_of(text, clip, solver):
    is_audio = torch.tensor([True] * clip + [False] * text)
    layout = is_audio.long(), is_audio, NOTHING, NOTHING
    return Prompt(*layout, seed=0, max_patches=MAX_PATCHES, **asdict(solver))


@dataclass
class Generation:
    caller: Caller
    index: int
    solved: int = 0


class Clockwork:
    """Runs callers through the scheduler on a virtual clock.

    Steps take what `machine` says, give or take `jitter`. The policy's costs start at `believed`.
    """

    def __init__(
        self, machine, rows, seed=0, believed=None, jitter=0.1, blocks=None, admission=True
    ):
        self.now, self.machine, self.rows, self.has_admission = 0.0, machine, rows, admission
        self.rng, self.jitter, self.ahead = random.Random(seed), jitter, max(1, min(4, rows // 4))
        shape = CacheShape(blocks or 256 * rows, 16, 4096)
        self.scheduler = Scheduler(shape, rows, believed or machine, lambda: self.now)
        self.running, self.present, self.max_live_streams, self.steps = {}, {}, 0, 0
        self._numbers = itertools.count()

    def run(self, callers, until=float("inf")):
        coming = sorted((each.arrives, next(self._numbers), each) for each in callers)
        while (coming or self.scheduler.has_work) and self.now < until:
            if not self.scheduler.has_work:
                self.now = max(self.now, coming[0][0])
            while coming and coming[0][0] <= self.now:
                at, _, caller = heapq.heappop(coming)
                if not self._admit(caller, at) and caller.retries:
                    heapq.heappush(coming, (at + RETRY_AFTER, next(self._numbers), caller))
            self._step()
        return self

    def _admit(self, caller, at):
        if caller.live_stream and self.has_admission:
            capacity = self.scheduler.deadline_scheduler.capacity(self.rows)
            if not capacity.has_room(list(self.present.values()), caller.live_stream):
                caller.refusals += 1
                return False
        if caller.live_stream:
            self.present[caller] = caller.live_stream
            self.max_live_streams = max(self.max_live_streams, len(self.present))
        caller.admitted = at
        self._start_due(caller)
        return True

    def _start_due(self, caller):
        room = 1 if caller.first_audio is None else self.ahead
        while len(caller.made) < min(len(caller.segments), caller.head + room):
            index, req_id = len(caller.made), str(next(self._numbers))
            self.running[req_id] = Generation(caller, index)
            deadline = caller.live_stream and caller.live_stream.deadline(index, 0, self.now)
            prompt = prompt_of(caller.text, caller.clip, caller.solver)
            self.scheduler.add(req_id, prompt, deadline)
            caller.made.append(0)

    def _step(self):
        plan = self.scheduler.plan()
        rows = {i: self.running[i] for i, span in plan.spans.items() if span.generates}
        assert len(rows) <= self.rows, "too many rows"
        left = {i: len(each.caller.solver.branches) - each.solved for i, each in rows.items()}
        solves = {i: min(count, plan.evaluations or count) for i, count in left.items()}
        finishing = [i for i in rows if solves[i] == left[i]]
        seconds = self._seconds(plan, rows, solves, bool(finishing))
        self.now += seconds * self.rng.lognormvariate(0, self.jitter)
        self.steps += 1
        for req_id, count in solves.items():
            rows[req_id].solved += count
        self.scheduler.update({i: self._patch(i) for i in finishing})
        for caller in dict.fromkeys(rows[i].caller for i in finishing):
            caller.receive(self.now)
            self._start_due(caller)
            if caller.ended is not None:
                self.present.pop(caller, None)

    def _patch(self, req_id):
        generation = self.running[req_id]
        caller, generation.solved = generation.caller, 0
        caller.made[generation.index] += 1
        if caller.made[generation.index] < caller.segments[generation.index]:
            return StepResult(NOTHING)
        del self.running[req_id]
        return StepResult(NOTHING, "stop")

    def _seconds(self, plan, rows, solves, has_vae):
        machine, prefill = self.machine, 0
        for req_id, span in plan.spans.items():
            caller = self.running[req_id].caller
            for position in span.positions[: len(span.positions) - span.generates]:
                is_text = caller.clip <= position < caller.clip + caller.text
                prefill += machine.text_position if is_text else machine.clip_position
        has_lms = bool(prefill) or any(not each.solved for each in rows.values())
        solver = 0
        for number in range(max(solves.values(), default=0)):
            running = [each for req_id, each in rows.items() if number < solves[req_id]]
            branches = max(each.caller.solver.branches[each.solved + number] for each in running)
            solver += machine.of_evaluation(len(running), branches / 2)
        passes = has_lms * machine.of_lms(len(rows)) + has_vae * machine.of_vae(len(rows))
        return machine.step + prefill + solver + passes
