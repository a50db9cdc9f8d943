"""Drives narrations through the loop, on the caller's thread."""

from collections.abc import Callable, Generator
from queue import SimpleQueue

from voxcpm2_talker.engine.loop import Loop, Take
from voxcpm2_talker.errors import RequestError
from voxcpm2_talker.narration import Chunk, Narration, Piece
from voxcpm2_talker.prompt import PromptBuilder
from voxcpm2_talker.step import Prompt, Result


class Reading:
    """A narration whose first prompt is built, so that a bad request has been refused by now."""

    def __init__(self, narration: Narration, prompts: PromptBuilder) -> None:
        self.narration, self._prompts = narration, prompts
        self._errors: dict[int, str] = {}  # by piece
        self._first = [(piece, prompts.build(piece.request)) for piece in narration.due()]

    @property
    def error(self) -> str:
        """The text ends at the earliest piece that failed, which need not have failed first."""
        index, count = min(self._errors), len(self.narration.texts)
        place = f"piece {index + 1} of {count}: " if self.narration.is_cut else ""
        return place + self._errors[index]

    def due(self) -> list[tuple[Piece, Prompt]]:
        due, self._first = self._first, []
        for piece in self.narration.due():
            try:
                due.append((piece, self._prompts.build(piece.request)))
            except RequestError as error:
                self.receive(piece, Result.failure(str(error)))
        return due

    def receive(self, piece: Piece, result: Result) -> None:
        if result.audio is not None:
            self.narration.hear(piece, result.audio.numpy())
        if result.error is not None:
            self._errors[piece.index] = result.error
        if result.finish_reason:
            self.narration.end(piece, result.finish_reason)


class Takes:
    """One caller's takes that are under way."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._queue: SimpleQueue[tuple[Take, Result]] = SimpleQueue()
        self._owners: dict[Take, tuple[Reading, Piece]] = {}

    def start(self, readings: list[Reading]) -> None:
        new = {
            Take(prompt, self._queue): (reading, piece)
            for reading in readings
            for piece, prompt in reading.due()
        }
        if new:
            self._owners |= new
            self._loop.submit(list(new))

    def collect(self, wait: bool) -> list[Reading]:
        """Passes on what has arrived, and gives the readings that it was for."""
        touched: list[Reading] = []
        while (wait and not touched) or not self._queue.empty():
            take, result = self._queue.get()
            reading, piece = self._owners.pop(take) if result.finish_reason else self._owners[take]
            if not reading.narration.is_over:
                reading.receive(piece, result)
            touched.append(reading)
        return touched

    def abandon(self) -> None:
        for take in self._owners:
            take.abandoned = True


def read_aloud(
    loop: Loop, readings: list[Reading], on_progress: Callable[[], object] = lambda: None
) -> Generator[tuple[Reading, Chunk], None, None]:
    """Each reading's chunks, in order. Closing it, or Ctrl-C, ends every take."""
    takes, left, stirred = Takes(loop), len(readings), readings
    try:
        while left:
            takes.start(stirred)
            ready = [(each, chunk) for each in stirred if (chunk := _next_chunk(each))]
            left -= sum(reading.narration.is_over for reading, _ in ready)
            yield from ready
            stirred = [reading for reading, _ in ready]
            stirred = list(dict.fromkeys(stirred + takes.collect(wait=not stirred)))
            on_progress()
    finally:
        takes.abandon()


def _next_chunk(reading: Reading) -> Chunk | None:
    """One at a time, so that later pieces are started while a slow listener takes these."""
    return next(reading.narration.ready(), None)
