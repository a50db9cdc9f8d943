"""One version of an adapter that may be replaced while requests use it."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class LoraVersion:
    """A private copy of an adapter's files, which lasts as long as anything refers to this.

    A request holds it in place of the adapter's name, so all its segments get the same weights.
    """

    name: str
    content_hash: str
    folder: Path

    def __str__(self) -> str:
        """Returns the name by which prompts and the engine know it."""
        return f"{self.name}@{self.content_hash}"
