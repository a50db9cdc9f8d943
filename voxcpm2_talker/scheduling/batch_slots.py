"""Who holds KV blocks and a state. Those who are seated need not all have a row in each step."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from voxcpm2_talker.scheduling.job import Job

HEAD_START = 10.0  # seconds by which a stream goes before the background, when blocks are short


def max_batch_slots(rows: int) -> int:
    return max(512, 4 * rows)


def max_streams(rows: int) -> int:
    """The background has as many seats as rows, and so have listeners' later segments."""
    return max_batch_slots(rows) - 2 * rows


@dataclass
class SlotChanges:
    admitted: list[Job] = field(default_factory=list)
    evicted: list[Job] = field(default_factory=list)  # they lose their blocks, and keep their state


def assign_batch_slots(
    jobs: Iterable[Job], rows: int, free: int, blocks_of: Callable[[Job], int]
) -> SlotChanges:
    """`blocks_of` gives what a job needs, or what it holds. Nobody passes one that lacks blocks."""
    seating, jobs = SlotChanges(), list(jobs)
    if not (waiting := [job for job in jobs if not job.has_batch_slot]):
        return seating
    seated = [job for job in jobs if job.has_batch_slot]
    taken = Counter(map(_kind, seated))
    seats = {"stream": max_streams(rows), "background": rows, "queued": rows}
    # Once each, so that evictions starve nobody.
    evictable = [job for job in seated if not (job.is_stream or job.was_evicted)]
    for job in sorted(waiting, key=_place_in_line):
        if taken[_kind(job)] >= seats[_kind(job)]:
            continue
        needed = blocks_of(job)
        if needed > free and job.is_stream and needed <= free + sum(map(blocks_of, evictable)):
            while needed > free:
                seating.evicted.append(evictable.pop())
                free += blocks_of(seating.evicted[-1])
        if needed > free:
            break
        seating.admitted.append(job)
        taken[_kind(job)] += 1
        free -= needed
    return seating


def _kind(job: Job) -> str:
    return "stream" if job.is_stream else "queued" if job.is_queued else "background"


def _place_in_line(job: Job) -> tuple[bool, float]:
    return job.is_queued, job.since + (0 if job.is_stream else HEAD_START)
