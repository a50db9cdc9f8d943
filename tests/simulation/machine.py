"""The events, and what must hold after each."""

import math
import random

import torch
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.oracle import decibels
from tests.simulation.referee import Referee

MAX_LIVE = 6
PICK = st.integers(0, 59)  # taken modulo a list's length
LIMIT = st.sampled_from([None, 1, 3, 5, 9])


def pick(items, number):
    return items[number % len(items)]


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, make_host, talker, cast, reached):
        """`cast` is a list of (prompt, its patches of audio when it runs alone)."""
        super().__init__()
        self.talker, self.cast, self.reached = talker, cast, reached
        self.referee = Referee(talker, reached)
        self.host = make_host(self.referee)
        self.solo, self.heard, self.poisoned, self.aborted = {}, {}, set(), set()

    def _add(self, req_id, role):
        prompt, self.solo[req_id] = pick(self.cast, role)
        self.heard[req_id] = []
        for marked in (self.poisoned, self.aborted, self.referee.doomed):
            marked.discard(req_id)
        self.host.add(**{req_id: prompt})

    @initialize(roles=st.lists(PICK, min_size=1, max_size=5))
    def begin(self, roles):
        self.admit(roles)
        self.run_everyone()

    @rule(roles=st.lists(PICK, min_size=1, max_size=3))
    def admit(self, roles):
        for role in roles[: MAX_LIVE - len(self.host.live)]:
            self._add(f"r{len(self.solo)}", role)

    @rule()
    def run_everyone(self):
        self.host.step()

    @rule(seed=PICK, limit=LIMIT)
    def run_some(self, seed, limit):
        rng, live = random.Random(seed), self.host.live
        self.host.step(rng.sample(live, rng.randint(0, len(live))), limit)

    @rule(seed=PICK, evaluations=st.sampled_from([1, 1, 4]), steps=st.integers(1, 2))
    def spread_solves(self, seed, evaluations, steps):
        rng = random.Random(seed)
        for _ in range(steps):
            live = self.host.live
            self.host.step(rng.sample(live, len(live))[seed % 2 :], evaluations=evaluations)

    @precondition(lambda self: len(self.host.live) < MAX_LIVE)
    @rule(role=PICK, short_by=st.integers(1, 2))
    def admit_and_split(self, role, short_by):
        self._add(req_id := f"r{len(self.solo)}", role)
        self.host.step([req_id], len(self.host.jobs[req_id].prompt) - short_by)

    @rule()
    def idle(self):
        self.host.step([])

    @precondition(lambda self: self.host.running)
    @rule(who=PICK)
    def preempt(self, who):
        self.host.preempt(pick(self.host.running, who))

    @precondition(lambda self: self.host.live)
    @rule(who=PICK, heir=st.none() | PICK)
    def abort(self, who, heir):
        self.host.finish(req_id := pick(self.host.live, who))
        self.aborted.add(req_id)
        if heir is not None:
            self._add(req_id, heir)

    @rule(seed=PICK)
    def evict(self, seed):
        rng, voices = random.Random(seed), self.talker.clip_encoder.voices
        for key in [key for key in voices.entries if rng.random() < 0.3]:
            voices.evict(key)
            self.reached["voice evicted"] += 1
        self.reached["prefix evicted"] += self.host.evict(lambda: rng.random() < 0.3)

    @precondition(lambda self: self.host.running)
    @rule(who=PICK, where=PICK)
    def inject_nan(self, who, where):
        if slots := self.host.private_slots(req_id := pick(self.host.running, who)):
            self.talker.cache.data[:, :, pick(slots, where)] = math.nan
            self.poisoned.add(req_id)

    @precondition(lambda self: len(self.host.live) < MAX_LIVE - 1)
    @rule(role=PICK)
    def fail_a_prefill_beside_its_twin(self, role):
        self._add(victim := f"r{len(self.solo)}", role)
        self.referee.doomed.add(victim)
        self.admit([role])

    @invariant()
    def blocks_add_up(self):
        self.host.assert_blocks_add_up()

    @invariant()
    def earlier_output_is_unchanged_and_new_output_equals_solo(self):
        for req_id, job in self.host.jobs.items():
            heard, solo = self.heard[req_id], self.solo[req_id]
            assert all(map(torch.equal, heard, job.chunks)), "delivered audio changed"
            for index in range(len(heard), len(job.chunks)):
                assert index < len(solo), "too many patches"
                assert decibels(job.chunks[index], solo[index]) >= 60, "differs from solo"
                heard.append(job.chunks[index].clone())

    @invariant()
    def only_victims_fail(self):
        for req_id, job in self.host.jobs.items():
            if job.end is None or req_id in self.aborted:
                continue
            if job.end.finish_reason == "error":
                assert req_id in self.poisoned | self.referee.doomed, "an innocent request failed"
                self.reached["NaN ended a request"] += "non-finite" in job.end.error
            else:
                assert (job.end.finish_reason, len(job.chunks)) == (
                    "length",
                    len(self.solo[req_id]),
                )

    @rule()
    def drain(self):
        """Everyone still alive reaches the end, and leaves nothing behind."""
        for _ in range(200):
            if not self.host.live and not self.host.finished:
                break
            self.host.step()
        assert not self.host.live and not len(self.talker.registry)

    def teardown(self):
        """The talker outlives a run, since capture is slow."""
        voices = self.talker.clip_encoder.voices
        self.talker.registry._states.clear()
        for key in list(voices.entries):
            voices.evict(key)
