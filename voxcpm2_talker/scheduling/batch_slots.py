"""Assigns batch slots, which entitle a job to KV blocks and a state.

A job with a batch slot need not have a row in every step.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from voxcpm2_talker.scheduling.job import Job, alternate_callers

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
    callers = {job.caller for job in holders if job.deadline is None}
    # A job is evicted at most once, so that none starves.
    evictable = [job for job in holders if not (job.is_stream or job.was_evicted)]
    for job in _in_admission_order(waiting, holders):
        if not _has_slot(_kind(job), taken, rows, is_callers_first=job.caller not in callers):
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
        if job.deadline is None:
            callers.add(job.caller)
    return changes


def _has_slot(kind: str, taken: Counter[str], rows: int, is_callers_first: bool) -> bool:
    """Whether a job of this kind can have a slot.

    A caller's first background job may borrow one of the streams', of which `rows` can be lent.
    It would otherwise wait for a whole generation of another caller's full batch.
    """
    borrowed = max(0, taken["background"] - rows)
    has_stream_slot = taken["stream"] + borrowed < max_streams(rows)
    if kind == "stream":
        return has_stream_slot
    may_borrow = kind == "background" and is_callers_first and borrowed < rows
    return taken[kind] < rows or (may_borrow and has_stream_slot)


def _kind(job: Job) -> str:
    return "stream" if job.is_stream else "queued" if job.is_queued else "background"


def _in_admission_order(waiting: list[Job], holders: list[Job]) -> list[Job]:
    """Orders jobs by age, and then fills the background jobs' places fairly between callers."""
    jobs = sorted(
        waiting, key=lambda j: (j.is_queued, j.since + (0 if j.is_stream else HEAD_START))
    )
    background = (job for job in jobs if job.deadline is None)
    fairly = iter(alternate_callers(background, (job for job in holders if job.deadline is None)))
    return [job if job.deadline else next(fairly) for job in jobs]
