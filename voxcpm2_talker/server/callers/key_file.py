"""Reads and writes the key file, whose format is in docs/callers.md."""

import hashlib
import os
import re
import secrets
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal, Self

from filelock import FileLock, Timeout
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from voxcpm2_talker.errors import TalkerError

MAX_KEYS = 2  # of one caller: the old and the new one of a rotation
MAX_LIMIT = 10**12
ID_LENGTH = 8
LOCK_SECONDS = 60
NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,62}[A-Za-z0-9])?")
KEY = re.compile(r"vx_[0-9a-f]{16,}")  # as `add_key` makes one, or the start of one
RESERVED = re.compile(r"anonymous|key-\d+", re.IGNORECASE)


def check_name(name: str) -> str:
    """Returns a name that is safe in a log, a metric's label and a path, or raises `ValueError`."""
    if not NAME.fullmatch(name):
        raise ValueError(
            f"{name!r:.80} is not a caller's name, which has at most 64 ASCII letters and digits, "
            "and may have '.', '_' and '-' between them"
        )
    if RESERVED.fullmatch(name):
        raise ValueError(f"the name {name!r} is kept for --api-key and for servers without keys")
    return name


def hash_of(key: str) -> str:
    """Hashes a key. Ours have 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(key.encode()).hexdigest()


Limit = Annotated[int, Field(ge=1, le=MAX_LIMIT)] | None


class _Strict(BaseModel):
    """Refuses unknown fields, since a misspelled limit would otherwise be no limit."""

    model_config = ConfigDict(extra="forbid", strict=True)


class StoredKey(_Strict):
    sha256: str = Field(pattern="^[0-9a-f]{64}$")
    created: datetime | None = None

    @property
    def id(self) -> str:
        return self.sha256[:ID_LENGTH]


class StoredCaller(_Strict):
    name: Annotated[str, AfterValidator(check_name)]
    admin: bool = False
    max_streams: Limit = None
    chars_per_minute: Limit = None
    keys: list[StoredKey] = Field(max_length=MAX_KEYS)

    def add_key(self) -> str:
        """Makes a key, keeps its hash, and returns it."""
        key = f"vx_{secrets.token_hex(32)}"
        now = datetime.now(UTC).replace(microsecond=0)
        self.keys.append(StoredKey(sha256=hash_of(key), created=now))
        return key


class KeyFile(_Strict):
    version: Literal[1]
    callers: list[StoredCaller]

    @model_validator(mode="after")
    def _check_unique(self) -> Self:
        for name, count in Counter(caller.name.lower() for caller in self.callers).items():
            if count > 1:
                raise ValueError(f"{count} callers are named {name!r}, whatever the case")
        hashes = Counter(key.sha256 for caller in self.callers for key in caller.keys)
        for sha256, count in hashes.items():
            if count > 1:
                raise ValueError(f"the key {sha256[:ID_LENGTH]} is listed {count} times")
        return self


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise TalkerError(f"the key file {path} cannot be read: {error.strerror}") from error


def parse(data: bytes, path: Path) -> KeyFile:
    """Parses a file's bytes, or raises a `TalkerError` that names the fault and shows no key."""
    if not data:
        raise TalkerError(f"the key file {path} is empty; `keys add` fills it")
    try:
        return KeyFile.model_validate_json(data.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise TalkerError(f"the key file {path} is not valid: save it as UTF-8") from None
    except ValidationError as error:
        faults = error.errors()
        fault = next((each for each in faults if each["loc"] == ("version",)), faults[0])
        where = ".".join(map(str, fault["loc"]))
        why = f"{where!r:.80}: " * bool(where) + fault["msg"].removeprefix("Value error, ")
        why = KEY.sub("vx_...", why)  # one that was pasted in as a name or a field
        raise TalkerError(f"the key file {path} is not valid: {why}") from None


def read(path: Path) -> KeyFile:
    return parse(read_bytes(path), path)


@contextmanager
def editing(path: Path, may_create: bool = False) -> Iterator[KeyFile]:
    """Yields the file's content under a lock, and writes it back unless the block raises."""
    path = Path(os.path.realpath(path))  # a link stays a link
    if not (may_create and path.parent.is_dir()):
        read_bytes(path)  # a mistyped path gets its error, and no lock file
    try:
        with FileLock(path.with_name(f"{path.name}.lock"), LOCK_SECONDS):
            is_new = may_create and not (path.exists() and path.stat().st_size)  # as from `touch`
            content = KeyFile(version=1, callers=[]) if is_new else read(path)
            yield content
            _replace(path, f"{content.model_dump_json(indent=2)}\n".encode(), is_new)
    except Timeout as error:
        raise TalkerError(f"another command has locked the key file {path}") from error
    except OSError as error:
        raise TalkerError(f"the key file {path} cannot be written: {error.strerror}") from error


def _replace(path: Path, data: bytes, is_new: bool) -> None:
    """Replaces the file by one rename. It keeps its owner and mode, for the server's user."""
    partial = path.with_name(f"{path.name}.partial")
    partial.unlink(missing_ok=True)  # left by a command that was killed
    try:
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            if path.exists() and os.name == "posix":
                old = path.stat()
                os.fchown(file.fileno(), old.st_uid, old.st_gid)
                os.fchmod(file.fileno(), 0o600 if is_new else stat.S_IMODE(old.st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
