"""Finds the adapters in `--lora-dir`, and copies and checks each version that is asked for."""

import asyncio
import hashlib
import os
import shutil
import tempfile
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from voxcpm2_talker.errors import CheckpointError, RequestError
from voxcpm2_talker.inputs.lora_version import LoraVersion
from voxcpm2_talker.machine.cores import use_one_core
from voxcpm2_talker.model import lora_files
from voxcpm2_talker.model.assembly import empty_model
from voxcpm2_talker.model.config import ModelConfig
from voxcpm2_talker.synthesis.fingerprint import digest, file_version

ATTEMPTS = 3  # to copy files that change meanwhile

Stamps = tuple[tuple[Path, str], ...]  # an adapter's files, each with its `file_version`


class LoraFolder:
    """A folder in which each subfolder is an adapter, and which may change at any moment."""

    def __init__(self, path: Path, config: ModelConfig, max_rank: int) -> None:
        self._path = path
        self._model = empty_model(config)
        self._max_rank = max_rank
        self._copies: weakref.WeakValueDictionary[Stamps, LoraVersion]
        self._copies = weakref.WeakValueDictionary()
        self._broken: dict[str, tuple[Stamps, str]] = {}  # each one's last bad files, and why
        self._thread = ThreadPoolExecutor(1, "voxcpm2-adapter-files", initializer=use_one_core)

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in self._path.glob("*") if path.name in self)

    def __contains__(self, name: str) -> bool:
        """Returns whether a subfolder has this name, which is never read as a path."""
        # `Path.is_dir` would raise for a name with more bytes than the file system allows.
        return bool(lora_files.NAME.fullmatch(name)) and os.path.isdir(self._path / name)  # noqa: PTH112

    async def current(self, name: str) -> LoraVersion:
        """Returns the present version of one of its adapters, or raises `RequestError`."""
        try:
            for _ in range(ATTEMPTS):
                stamps = await asyncio.to_thread(self._stamps, name)
                version = self._known(name, stamps) or await asyncio.wrap_future(
                    self._thread.submit(self._copy, name, stamps)
                )
                if version:
                    return version
            raise CheckpointError("its files are being written; try again")
        except (CheckpointError, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else str(error)
            cause = str(why).replace(str(self._path / name), name)  # callers see no server's path
            raise RequestError(f"LoRA adapter {name!r} cannot be used: {cause}") from error

    def delete_copies(self) -> None:
        """Deletes every copy now, since a server may exit without running Python's finalizers."""
        for version in self._copies.values():
            shutil.rmtree(version.folder, ignore_errors=True)

    def _known(self, name: str, stamps: Stamps) -> LoraVersion | None:
        """Returns the copy of these files if there is one, and raises if they were refused."""
        refused, why = self._broken.get(name, ((), ""))
        if refused == stamps:
            raise CheckpointError(why)
        return self._copies.get(stamps)

    def _stamps(self, name: str) -> Stamps:
        folder = self._path / name
        files = folder / lora_files.CONFIG, lora_files.find_weights(folder)
        return tuple((file, file_version(file.stat())) for file in files)

    def _copy(self, name: str, stamps: Stamps) -> LoraVersion | None:
        """Copies, checks and hashes the files. Returns None if they have changed meanwhile.

        Only the copy is ever mapped, since a mapped file that is overwritten kills the process.
        """
        if known := self._known(name, stamps):  # from a request that was ahead of this one
            return known
        with ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix="voxcpm2-talker-lora-"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            hashes = [_hash(shutil.copyfile(file, folder / file.name)) for file, _ in stamps]
            if self._stamps(name) != stamps:
                return None
            try:
                lora_files.read_adapter(folder, self._model, self._max_rank)
            except CheckpointError as error:
                why = str(error).replace(str(folder), name)
                self._broken[name] = stamps, why
                raise CheckpointError(why) from error
            version = self._copies[stamps] = LoraVersion.of(name, digest(hashes), folder)
            weakref.finalize(version, stack.pop_all().close)
        return version


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
