"""Steps the talker on one background thread, so that callers on any thread share its batches."""

import itertools
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from queue import SimpleQueue

from voxcpm2_talker.device import release_helper_threads
from voxcpm2_talker.engine.scheduler import Scheduler
from voxcpm2_talker.step import Prompt, Result
from voxcpm2_talker.talker import Talker


@dataclass(eq=False)
class Take:
    """A caller's end of one request."""

    prompt: Prompt
    # A caller with several takes gives them one queue, to wait on all at once.
    queue: SimpleQueue[tuple["Take", Result]] = field(default_factory=SimpleQueue)
    # A plain flag, because a generator's clean-up may run anywhere and must take no lock.
    abandoned: bool = False

    def deliver(self, result: Result) -> None:
        self.queue.put((self, result))

    def results(self) -> Iterator[Result]:
        while not (result := self.queue.get()[1]).finish_reason:
            yield result
        yield result


class Loop:
    """Each step is one task of the thread, so an idle engine costs nothing and needs no closing."""

    def __init__(self, talker: Talker, max_running: int) -> None:
        self._talker = talker
        self._scheduler = Scheduler(talker.cache.shape, max_running, talker.model.device.type)
        self._thread = ThreadPoolExecutor(1, "voxcpm2-talker")
        self._takes: dict[str, Take] = {}
        self._ids = map(str, itertools.count())
        self._stepping = False
        self._fault: str | None = None

    def submit(self, takes: list[Take]) -> None:
        release_helper_threads()
        self._thread.submit(self._add, takes)

    def stream(self, take: Take) -> Generator[Result, None, None]:
        """Closing it ends the request."""
        try:
            self.submit([take])
            yield from take.results()
        finally:
            take.abandoned = True

    def _add(self, takes: list[Take]) -> None:
        for take in takes:
            req_id = next(self._ids)
            self._takes[req_id] = take
            self._scheduler.add(req_id, take.prompt)
        if not self._stepping:
            self._turn()

    def _turn(self) -> None:
        if self._fault is None:
            try:
                self._step()
                self._stepping = self._scheduler.has_work
                if self._stepping:
                    self._thread.submit(self._turn)
                return
            except Exception as error:  # the device is lost, or Python is shutting down
                self._stepping, self._fault = False, f"the engine has stopped: {error}"
        self._deliver(dict.fromkeys(self._takes, Result.failure(self._fault)))

    def _step(self) -> None:
        for req_id in [req_id for req_id, take in self._takes.items() if take.abandoned]:
            self._scheduler.finish(req_id)
            del self._takes[req_id]
        results = self._talker.step(self._scheduler.plan())
        self._scheduler.update(results)
        self._deliver(results)

    def _deliver(self, results: dict[str, Result]) -> None:
        for req_id, result in results.items():
            if result.finish_reason:
                self._takes.pop(req_id).deliver(result)
            elif result.audio is not None:
                self._takes[req_id].deliver(result)
