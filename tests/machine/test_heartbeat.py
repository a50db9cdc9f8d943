"""An engine is hung if it is stuck in a step, and not if it is slow or idle."""

import threading
import time
from contextlib import contextmanager

import pytest

from voxcpm2_talker.machine.heartbeat import HangDetector, Heartbeat


@contextmanager
def in_a_step(heartbeat, computes):
    """Gives a function that lets the step go on for a stretch of its own."""
    go, paused, ends = threading.Semaphore(0), threading.Semaphore(0), threading.Event()

    def step():
        with heartbeat.step():
            while paused.release() or (go.acquire() and not ends.is_set()):
                until = time.thread_time() + 0.02
                while computes and time.thread_time() < until:
                    pass

    (thread := threading.Thread(target=step)).start()
    paused.acquire()
    try:
        yield lambda: (go.release(), paused.acquire())
    finally:
        ends.set(), go.release(), thread.join()


@pytest.mark.parametrize(
    ("device", "computes", "moves"),
    [("cpu", True, True), ("cpu", False, False), ("cuda", True, False)],
)
def test_a_long_step(device, computes, moves):
    with in_a_step(heartbeat := Heartbeat(device), computes) as go_on:
        assert heartbeat.is_moving(), "it has begun a step"
        go_on()
        assert heartbeat.is_moving() == moves
    assert heartbeat.is_moving() and heartbeat.is_moving(), "it is idle"


def test_any_movement_starts_the_count_again_and_zero_is_no_limit():
    beats = [False] * 3 + [True] + [False] * 4
    assert list(map(HangDetector(3).is_hung, beats)) == [False] * 7 + [True]
    assert not any(map(HangDetector(0).is_hung, beats))
