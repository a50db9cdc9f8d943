"""How each take ended. vllm-omni tells only the adapter, which leaves it here for the gateway."""

from contextvars import ContextVar
from dataclasses import dataclass


@dataclass
class Outcome:
    finish_reason: str | None = None  # of a take that was spoken
    is_too_long: bool = False  # it was refused, since its text does not fit the context


_outcomes: ContextVar[list[Outcome]] = ContextVar("outcomes")


def collect_outcomes() -> list[Outcome]:
    """A list that gains an entry for each take that this task, or a child of it, begins."""
    outcomes: list[Outcome] = []
    _outcomes.set(outcomes)
    return outcomes


def begin_outcome() -> Outcome:
    _outcomes.get([]).append(outcome := Outcome())
    return outcome
