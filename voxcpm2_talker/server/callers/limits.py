"""Counts each caller's streams and characters, and refuses what would pass its limits."""

import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from voxcpm2_talker.errors import CharacterLimitError, StreamLimitError, TooLongError
from voxcpm2_talker.inputs.request import Caller
from voxcpm2_talker.server.calls import Call

# A text of this length is possible under any limit. It is OpenAI's longest, and holds any segment
# that `say --url` sends.
ALWAYS_POSSIBLE = 4096


class Limits:
    """The limits' state, by the caller's name, so that it outlasts a change of keys or limits.

    Characters are counted in a leaky bucket, which holds a minute's allowance and drains evenly.
    A longer text needs an empty bucket, and overfills it.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._spent: dict[str, tuple[float, float]] = {}  # characters, and when they were counted
        # Each stream's holders. A stream is known by its call and a number.
        self._streams: defaultdict[str, Counter[tuple[Call, int]]] = defaultdict(Counter)
        self._numbers = itertools.count()

    @contextmanager
    def stream(self, call: Call, is_shared: bool = False) -> Iterator[None]:
        """Holds one of the caller's streams, or raises `StreamLimitError`.

        A batch's item or a Realtime socket's later response `is_shared` with its call's stream.
        """
        caller = call.caller
        held = self._streams[caller.name]
        stream = next((each for each in held if each[0] is call), None) if is_shared else None
        if stream is None and caller.max_streams and len(held) >= caller.max_streams:
            raise StreamLimitError(
                f"{caller.name} is at its limit of {caller.max_streams} streams at once "
                "(--max-streams); try again when one has ended"
            )
        stream = stream or (call, next(self._numbers))
        held[stream] += 1
        try:
            yield
        finally:
            held[stream] -= 1
            if not held[stream]:
                del held[stream]

    def check(self, caller: Caller, characters: int) -> None:
        """Raises `CharacterLimitError` if a text must wait, or `TooLongError` if it never fits."""
        limit = caller.chars_per_minute
        if not (limit and characters):
            return
        longest = max(limit, ALWAYS_POSSIBLE)
        if characters > longest:
            raise TooLongError(
                f"a text of {characters} characters will never fit {_limit_of(caller)}; "
                f"send at most {longest} at a time, as `say --url` does"
            )
        if self._seconds_until(caller, characters):
            raise self.refusal(caller, characters)

    def check_batch(self, caller: Caller, lengths: list[int]) -> None:
        """Raises as `check` does, unless every text of a batch fits now."""
        total = sum(lengths)
        if caller.chars_per_minute and len(lengths) > 1 and total > caller.chars_per_minute:
            raise TooLongError(
                f"a batch of {total} characters will never fit {_limit_of(caller)}; "
                "send smaller batches"
            )
        self.check(caller, total)

    def add(self, caller: Caller, characters: int) -> None:
        """Counts characters against the caller's allowance. A negative number gives them back."""
        if caller.chars_per_minute:
            level = self._level(caller.name, caller.chars_per_minute) + characters
            self._spent[caller.name] = max(0, level), self._clock()

    def refusal(self, caller: Caller, characters: int) -> CharacterLimitError:
        """Returns the error that says when a text of this length will fit."""
        seconds = max(1, math.ceil(self._seconds_until(caller, characters)))
        why = f"{characters} characters do not fit {_limit_of(caller)} now"
        return CharacterLimitError(f"{why}; try again in {seconds} s", seconds)

    def _seconds_until(self, caller: Caller, characters: int) -> float:
        limit = caller.chars_per_minute
        if not limit:
            return 0
        room_needed = min(characters, limit)
        return max(0, self._level(caller.name, limit) + room_needed - limit) * 60 / limit

    def _level(self, name: str, limit: int) -> float:
        characters, counted_at = self._spent.get(name, (0, 0))
        return max(0, characters - (self._clock() - counted_at) * limit / 60)


class Reservation:
    """What one session has taken of its caller's limits, so that it gives back no more."""

    def __init__(self, limits: Limits, call: Call) -> None:
        self.characters = 0
        self._limits = limits
        self._call = call
        self._stream: ExitStack | None = None

    def take_stream(self, is_shared: bool) -> None:
        """Holds a stream until `close`, or raises `StreamLimitError`. It takes only one."""
        if self._stream is None:
            stream = ExitStack()
            stream.enter_context(self._limits.stream(self._call, is_shared))
            self._stream = stream

    def take_characters(self, count: int) -> None:
        """Counts a text, or raises as `Limits.check` does."""
        caller = self._call.caller
        if caller.chars_per_minute:
            self._limits.check(caller, count)
            self._limits.add(caller, count)
            self.characters += count

    def refund(self, count: int) -> None:
        count = min(count, self.characters)
        self.characters -= count
        self._limits.add(self._call.caller, -count)

    def close(self, refund: int) -> None:
        """Frees the stream and refunds so many characters. The rest can no longer be refunded."""
        self.refund(refund)
        self.characters = 0
        if self._stream:
            self._stream.close()

    def refusal(self, whole: int, has_pieces: bool) -> CharacterLimitError:
        """Returns the error for a turn of `whole` characters, which a client would send again."""
        caller = self._call.caller
        error = self._limits.refusal(caller, whole)
        if has_pieces and whole > (caller.chars_per_minute or whole):  # waiting would not help
            why = f"this turn's {whole} characters came faster than {_limit_of(caller)}"
            return CharacterLimitError(f"{why}; send less, or more slowly", error.retry_after)
        return error


def _limit_of(caller: Caller) -> str:
    return f"{caller.name}'s limit of {caller.chars_per_minute} characters a minute"
