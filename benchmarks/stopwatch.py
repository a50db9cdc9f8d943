"""Sums the time spent in chosen methods."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any


class Stopwatch:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._spent: defaultdict[str, float] = defaultdict(float)

    def watch(self, part: str, owner: object, method: str) -> None:
        work = getattr(owner, method)

        def timed(*args: Any) -> Any:
            began = self._clock()
            result = work(*args)
            self._spent[part] += self._clock() - began
            return result

        setattr(owner, method, timed)

    def pop(self, *parts: str) -> list[float]:
        """Returns each part's milliseconds, and resets them."""
        return [1000 * self._spent.pop(part) for part in parts]
