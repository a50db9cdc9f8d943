"""`Span`: how a session reports its stages to a trace, without knowing OpenTelemetry."""

from types import TracebackType
from typing import Self

Attribute = str | int | float  # never a user's text, nor an error's message, which may quote it


class Span:
    """A stage of a request. This one records nothing; a server that traces has a subclass.

    As a context manager, it ends with the outcome of its block.
    """

    def child(self, name: str, **attributes: Attribute) -> "Span":
        """Starts a span below this one."""
        return self

    def set(self, **attributes: Attribute) -> None:
        pass

    def mark(self, event: str) -> None:
        pass

    def end(self, outcome: str | None = "done", error: BaseException | None = None) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception):
            self.end("failed", error)
        else:
            self.end("cancelled" if error else "done")


NO_SPAN = Span()
