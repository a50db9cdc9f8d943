"""Fingerprints of what decides a model's audio, for callers that keep audio between runs."""

import asyncio
import hashlib
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import torch

from voxcpm2_talker.inputs.lora_version import LoraVersion
from voxcpm2_talker.model import lora_files
from voxcpm2_talker.model.weights import weight_files

SETTINGS_FILES = "config.json", "tokenizer.json"


def digest(*values: object) -> str:
    """Hashes the values' `repr` to 24 hex digits."""
    return hashlib.blake2b(repr(values).encode(), digest_size=12).hexdigest()


class ModelFingerprint:
    """Identifies a loaded model by the content of its files, and by its precision.

    Create it when the model is loaded. The files are hashed on first use, which takes seconds.
    """

    def __init__(
        self, folder: Path, dtype: torch.dtype, quantization: str | None, loras: Mapping[str, Path]
    ) -> None:
        self.dtype = str(dtype).removeprefix("torch.")
        self.quantization = quantization
        self.loras = loras
        self._checkpoint = _loaded(*weight_files(folder), *(folder / n for n in SETTINGS_FILES))
        self._adapters = {
            name: _loaded(
                *(path.expanduser() / n for n in (lora_files.CONFIG, *lora_files.WEIGHTS))
            )
            for name, path in loras.items()
        }
        # One thread of its own, so that callers who wait for the hash hold up nothing else.
        self._thread = ThreadPoolExecutor(1, "voxcpm2-fingerprint")

    async def with_adapter(self, lora: str | None) -> str:
        """Returns the hash of the checkpoint, the precision and this adapter."""
        if isinstance(lora, LoraVersion):
            return digest(await self.with_adapter(None), str(lora))
        files = self._checkpoint + (self._adapters[lora] if lora else [])
        precision = self.dtype, self.quantization
        return await asyncio.get_running_loop().run_in_executor(
            self._thread, lambda: digest(precision, [file.content_hash for file in files])
        )


class _LoadedFile:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        self._version = file_version(path.stat())

    @cached_property
    def content_hash(self) -> str:
        """Hashes the file, or returns its old version if it has changed since it was loaded.

        The new content must not name the audio of the old, which is still in memory.
        """
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            content = hashlib.file_digest(file, "sha256").hexdigest()
            if file_version(os.fstat(file.fileno())) == self._version:
                return content
        return self._version


def _loaded(*paths: Path) -> list[_LoadedFile]:
    return [_LoadedFile(path) for path in paths if path.is_file()]


def file_version(status: os.stat_result) -> str:
    """Returns a text that changes whenever the file is written or replaced."""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
