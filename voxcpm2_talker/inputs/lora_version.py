"""One version of an adapter that may be replaced while requests use it."""

from pathlib import Path
from typing import Self


class LoraVersion(str):
    """An adapter's name with the hash of its files, such as `anna@3f9d...`.

    A request has it in place of the bare name, so that all its segments get the same weights.
    `folder` is a private copy of those files, which lasts as long as this object.
    """

    name: str
    folder: Path

    @classmethod
    def of(cls, name: str, content_hash: str, folder: Path) -> Self:
        version = cls(f"{name}@{content_hash}")
        version.name = name
        version.folder = folder
        return version
