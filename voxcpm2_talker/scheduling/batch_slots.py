"""Assigns batch slots, which entitle a job to KV blocks and a state.

A job with a batch slot need not have a row in every step.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from voxcpm2_talker.scheduling.job import Job

HEAD_START = 10.0  # seconds by which a live stream precedes background jobs, when blocks are short


def max_batch_slots(rows: int) -> int:
    return max(512, 4 * rows)


def max_streams(rows: int) -> int:
    """Returns the slots for live streams. Background and queued jobs have `rows` slots each."""
    return max_batch_slots(rows) - 2 * rows


@dataclass
class SlotChanges:
    admitted: list[Job] = field(default_factory=list)
    evicted: list[Job] = field(default_factory=list)  # they lose their blocks, and keep their state


def assign_batch_slots(
    jobs: Iterable[Job], rows: int, free: int, blocks_of: Callable[[Job], int]
) -> SlotChanges:
    """Returns the waiting jobs to admit, and the jobs to evict for their blocks.

    `blocks_of` gives the KV blocks that a job needs or holds. No job overtakes one that is waiting
    for blocks.
    """
    changes = SlotChanges()
    jobs = list(jobs)
    waiting = [job for job in jobs if not job.has_batch_slot]
    if not waiting:
        return changes
    holders = [job for job in jobs if job.has_batch_slot]
    taken = Counter(map(_kind, holders))
    limits = {"stream": max_streams(rows), "background": rows, "queued": rows}
    # A job is evicted at most once, so that none starves.
    evictable = [job for job in holders if not (job.is_stream or job.was_evicted)]
    for job in _in_admission_order(waiting, holders):
        if taken[_kind(job)] >= limits[_kind(job)]:
            continue
        needed = blocks_of(job)
        if needed > free and job.is_stream and needed <= free + sum(map(blocks_of, evictable)):
            while needed > free:
                changes.evicted.append(evictable.pop())
                free += blocks_of(changes.evicted[-1])
        if needed > free:
            break
        changes.admitted.append(job)
        taken[_kind(job)] += 1
        free -= needed
    return changes


def _kind(job: Job) -> str:
    return "stream" if job.is_stream else "queued" if job.is_queued else "background"


def _in_admission_order(waiting: list[Job], holders: list[Job]) -> list[Job]:
    """Orders jobs by age, and then fills the background jobs' places fairly between callers."""
    jobs = sorted(
        waiting, key=lambda j: (j.is_queued, j.since + (0 if j.is_stream else HEAD_START))
    )
    slots = Counter(job.caller for job in holders if job.deadline is None)
    ranks = {}  # the slots that a job's caller has before it gets its own
    for job in jobs:
        if job.deadline is None:
            ranks[job] = slots[job.caller]
            slots[job.caller] += 1
    background = iter(sorted(ranks, key=ranks.__getitem__))
    return [next(background) if job in ranks else job for job in jobs]
