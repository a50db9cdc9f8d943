"""Steps the talker on one background thread, so that callers on any thread share its batches."""

import itertools
import logging
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue

from voxcpm2_talker.backends.embedded.scheduler import Scheduler
from voxcpm2_talker.core.report import report_of
from voxcpm2_talker.core.talker import Talker
from voxcpm2_talker.machine.device import release_helper_threads
from voxcpm2_talker.machine.heartbeat import Heartbeat
from voxcpm2_talker.scheduling.deadline import Deadline
from voxcpm2_talker.step.plan import Prompt, StepResult

logger = logging.getLogger(__name__)


@dataclass(eq=False)
class RequestHandle:
    """One request, with the callback that receives its results."""

    prompt: Prompt
    deliver: Callable[[StepResult], object]  # called on the loop's thread
    name: str = "request"  # for the log
    deadline: Deadline | None = None
    # A plain flag, because a generator's clean-up may run anywhere and must take no lock.
    abandoned: bool = False


class Loop:
    """Runs the talker's steps on one thread, and delivers each request's results.

    Each step is one task of the thread, so an idle engine costs no time.
    """

    def __init__(self, talker: Talker, max_running: int) -> None:
        self.fault: str | None = None  # why it has stopped for good
        self.heartbeat = Heartbeat(talker.model.device.type)
        self.talker = talker
        self._scheduler = Scheduler(
            talker.cache.shape, max_running, talker.costs, usual=talker.work
        )
        self._max_running = max_running
        self._publish()
        self._thread = ThreadPoolExecutor(1, "voxcpm2-talker")
        self._handles: dict[str, RequestHandle] = {}
        self._numbers = itertools.count()
        self._stepping = False

    def submit(self, handles: list[RequestHandle]) -> None:
        release_helper_threads()
        self._thread.submit(self._add, handles)

    def stream(
        self, prompt: Prompt, deadline: Deadline | None = None
    ) -> Generator[StepResult, None, None]:
        """Yields one request's results. Closing the generator aborts the request."""
        results: SimpleQueue[StepResult] = SimpleQueue()
        handle = RequestHandle(prompt, results.put, deadline=deadline)
        try:
            self.submit([handle])
            while not (result := results.get()).finish_reason:
                yield result
            yield result
        finally:
            handle.abandoned = True

    def load_adapter(self, slot: int, name: str, folder: Path) -> Future[bool]:
        """Calls `AdapterLoader.load` between two steps."""
        if self.fault:
            raise RuntimeError(self.fault)
        return self._thread.submit(self.talker.adapter_loader.load, slot, name, folder)

    def stop(self, why: str) -> None:
        """Fails every request after the step that is running, and every later request too."""
        self.fault = self.fault or why

    def close(self, why: str) -> None:
        """Stops, waits for the step that is running, and lets go of the talker."""
        self.stop(why)
        self._thread.submit(self._drop_talker).result()

    def _drop_talker(self) -> None:
        self._run_step()  # which fails every request
        with suppress(AttributeError):  # it was closed before
            del self.talker
        release_helper_threads()

    def _add(self, handles: list[RequestHandle]) -> None:
        for handle in handles:
            req_id = f"{handle.name}-{next(self._numbers)}"
            try:
                self._scheduler.add(req_id, handle.prompt, handle.deadline)
            except Exception as error:  # nobody reads this task's result, so its caller would hang
                logger.exception("Request %s cannot be scheduled", req_id)
                handle.deliver(StepResult.failure(str(error)))
            else:
                self._handles[req_id] = handle
        if not self._stepping:
            self._run_step()

    def _run_step(self) -> None:
        if self.fault is None:
            try:
                with self.heartbeat.step():
                    self._step()
            except Exception as error:  # the device is lost, or the scheduler has a bug
                logger.exception("The engine has crashed")
                self.fault = f"the engine has stopped: {error}"
            else:
                self._queue_next_step()
        if self.fault is not None:
            self._stepping = False
            self._deliver(dict.fromkeys(self._handles, StepResult.failure(self.fault)))

    def _queue_next_step(self) -> None:
        self._stepping = self._scheduler.has_work
        if self._stepping:
            try:
                self._thread.submit(self._run_step)
            except RuntimeError as error:  # Python is shutting down
                self.fault = f"the engine has stopped: {error}"

    def _step(self) -> None:
        for req_id in [req_id for req_id, handle in self._handles.items() if handle.abandoned]:
            self._scheduler.finish(req_id)
            del self._handles[req_id]
        self._scheduler.update(results := self.talker.step(self._scheduler.plan()))
        self._publish()
        self._deliver(results)

    def _publish(self) -> None:
        """Replaces `capacity` and `report` whole, so that any thread may read them."""
        self.capacity = self._scheduler.deadline_scheduler.capacity(self._max_running)
        counts = self._scheduler.blocks_in_use, self._scheduler.preemptions
        self.report = report_of(self.talker, *counts, self.capacity)

    def _deliver(self, results: dict[str, StepResult]) -> None:
        for req_id, result in results.items():
            if result.finish_reason:
                self._handles.pop(req_id).deliver(result)
            elif result.audio is not None:
                self._handles[req_id].deliver(result)
