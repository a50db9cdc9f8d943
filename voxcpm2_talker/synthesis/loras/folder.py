"""Finds the adapters in `--lora-dir`, and copies and checks each version that is asked for."""

import asyncio
import hashlib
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

Stamps = tuple[tuple[Path, str], ...]  # an adapter's files, each with its `file_version`


class LoraFolder:
    """A folder in which each subfolder is an adapter, and which may change at any moment."""

    def __init__(self, path: Path, config: ModelConfig, max_rank: int) -> None:
        self._path = path
        self._model = empty_model(config)
        self._max_rank = max_rank
        self._copies: weakref.WeakValueDictionary[Stamps, LoraVersion]
        self._copies = weakref.WeakValueDictionary()
        self._thread = ThreadPoolExecutor(1, "voxcpm2-adapter-files", initializer=use_one_core)

    def __iter__(self) -> Iterator[str]:
        return (path.name for path in self._path.glob("*") if path.name in self)

    def __contains__(self, name: str) -> bool:
        """Returns whether a subfolder has this name, which is never read as a path."""
        return bool(lora_files.NAME.fullmatch(name)) and (self._path / name).is_dir()

    async def current(self, name: str) -> LoraVersion:
        """Returns the present version of one of its adapters, or raises `RequestError`."""
        try:
            stamps = await asyncio.to_thread(self._stamps, name)
            if known := self._copies.get(stamps):
                return known
            return await asyncio.wrap_future(self._thread.submit(self._copy, name, stamps))
        except (CheckpointError, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else str(error)
            cause = str(why).replace(str(self._path / name), name)  # callers see no server's path
            raise RequestError(f"LoRA adapter {name!r} cannot be used: {cause}") from error

    def _stamps(self, name: str) -> Stamps:
        folder = self._path / name
        files = folder / lora_files.CONFIG, lora_files.find_weights(folder)
        return tuple((file, file_version(file.stat())) for file in files)

    def _copy(self, name: str, stamps: Stamps) -> LoraVersion:
        """Copies, checks and hashes the files.

        Only the copy is ever mapped, since a mapped file that is overwritten kills the process.
        """
        if known := self._copies.get(stamps):  # a request that was ahead of this one has made it
            return known
        with ExitStack() as stack:
            folder = Path(tempfile.mkdtemp(prefix="voxcpm2-talker-lora-"))
            stack.callback(shutil.rmtree, folder, ignore_errors=True)
            hashes = [_hash(shutil.copyfile(file, folder / file.name)) for file, _ in stamps]
            if self._stamps(name) != stamps:
                raise CheckpointError("its files are being written; try again")
            try:
                lora_files.read_adapter(folder, self._model, self._max_rank)
            except CheckpointError as error:
                raise CheckpointError(str(error).replace(str(folder), name)) from error
            version = self._copies[stamps] = LoraVersion.of(name, digest(hashes), folder)
            weakref.finalize(version, stack.pop_all().close)
        return version


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
