"""The events, and what must hold after each."""

import math
import random

import torch
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tests.oracle import decibels
from tests.simulation.checker import StepChecker

MAX_LIVE = 6
PICK = st.integers(0, 59)  # taken modulo a list's length
LIMIT = st.sampled_from([None, 1, 3, 5, 9])


def pick(items, number):
    return items[number % len(items)]


class Lifecycle(RuleBasedStateMachine):
    def __init__(self, make_host, talker, examples, reached):
        """Starts a run. `examples` lists (prompt, its patches of audio when it runs alone)."""
        super().__init__()
        self.talker, self.examples, self.reached = talker, examples, reached
        self.checker = StepChecker(talker, reached)
        self.host = make_host(self.checker)
        self.solo, self.delivered, self.poisoned, self.aborted = {}, {}, set(), set()

    def _add(self, req_id, example):
        prompt, self.solo[req_id] = pick(self.examples, example)
        self.delivered[req_id] = []
        for marked in (self.poisoned, self.aborted, self.checker.doomed):
            marked.discard(req_id)
        self.host.add(**{req_id: prompt})

    @initialize(picks=st.lists(PICK, min_size=1, max_size=5))
    def begin(self, picks):
        self.admit(picks)
        self.run_everyone()

    @rule(picks=st.lists(PICK, min_size=1, max_size=3))
    def admit(self, picks):
        for example in picks[: MAX_LIVE - len(self.host.live)]:
            self._add(f"r{len(self.solo)}", example)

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
    @rule(example=PICK, short_by=st.integers(1, 2))
    def admit_and_split(self, example, short_by):
        self._add(req_id := f"r{len(self.solo)}", example)
        self.host.step([req_id], len(self.host.jobs[req_id].prompt) - short_by)

    @rule()
    def idle(self):
        self.host.step([])

    @precondition(lambda self: self.host.running)
    @rule(who=PICK)
    def preempt(self, who):
        self.host.preempt(pick(self.host.running, who))

    @precondition(lambda self: self.host.live)
    @rule(who=PICK, successor=st.none() | PICK)
    def abort(self, who, successor):
        self.host.finish(req_id := pick(self.host.live, who))
        self.aborted.add(req_id)
        if successor is not None:
            self._add(req_id, successor)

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
    @rule(example=PICK)
    def fail_a_prefill_beside_a_duplicate(self, example):
        self._add(victim := f"r{len(self.solo)}", example)
        self.checker.doomed.add(victim)
        self.admit([example])

    @invariant()
    def blocks_add_up(self):
        self.host.assert_blocks_add_up()

    @invariant()
    def earlier_output_is_unchanged_and_new_output_equals_solo(self):
        for req_id, job in self.host.jobs.items():
            delivered, solo = self.delivered[req_id], self.solo[req_id]
            assert all(map(torch.equal, delivered, job.chunks)), "delivered audio changed"
            for index in range(len(delivered), len(job.chunks)):
                assert index < len(solo), "too many patches"
                assert decibels(job.chunks[index], solo[index]) >= 60, "differs from solo"
                delivered.append(job.chunks[index].clone())

    @invariant()
    def only_victims_fail(self):
        for req_id, job in self.host.jobs.items():
            if job.end is None or req_id in self.aborted:
                continue
            if job.end.finish_reason == "error":
                assert req_id in self.poisoned | self.checker.doomed, "an innocent request failed"
                self.reached["NaN ended a request"] += "non-finite" in job.end.error
            else:
                assert (job.end.finish_reason, len(job.chunks)) == (
                    "length",
                    len(self.solo[req_id]),
                )

    @rule()
    def drain(self):
        """Runs every live request to its end, and checks that no state is left."""
        for _ in range(200):
            if not self.host.live and not self.host.finished:
                break
            self.host.step()
        assert not self.host.live and not len(self.talker.registry)

    def teardown(self):
        """Empties the talker, which outlives a run because capture is slow."""
        voices = self.talker.clip_encoder.voices
        self.talker.registry.release(list(self.talker.registry))
        for key in list(voices.entries):
            voices.evict(key)
