"""Writes an output under a temporary name, so that a failure leaves the earlier file whole."""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from voxcpm2_talker.errors import TalkerError


@contextmanager
def draft_of(
    path: Path, is_worth_keeping: Callable[[], bool] = lambda: False
) -> Iterator[BinaryIO]:
    """Yields a new file, which replaces `path` in one rename when the block ends without error.

    A symbolic link stays, and its target is replaced. A pipe or a device gets a copy of the bytes.
    After a failure the draft is deleted, unless it `is_worth_keeping`.
    """
    from soundfile import SoundFileError

    draft = _folder_of_drafts(path) / f"{_stem_of_drafts(path)}{secrets.token_hex(3)}{path.suffix}"
    try:
        with draft.open("x+b") as file:
            _copy_permissions(path, file)
            yield file
            file.flush()
            os.fsync(file.fileno())
        _publish(draft, path)
    except OSError as error:
        raise TalkerError(f"cannot write {path}: {error.strerror}") from error
    except (SoundFileError, AssertionError) as error:  # soundfile asserts that a write was whole
        raise TalkerError(f"cannot write {path}: is the disk full? {error}") from error
    finally:
        if draft.exists() and is_worth_keeping():
            print(f"What was spoken so far is in {draft}", file=sys.stderr)
        elif draft.exists():
            draft.unlink()


def leftover_drafts(folder: Path, names: Iterable[str]) -> list[Path]:
    """Finds the drafts that killed runs left of the files with these names in `folder`."""
    paths = [folder / name for name in names]
    wanted = {(_folder_of_drafts(path), _stem_of_drafts(path), path.suffix) for path in paths}
    return [
        draft
        for parent in {parent for parent, _, _ in wanted}
        for draft in parent.glob(f"*.partial-{'[0-9a-f]' * 6}.*")
        if (parent, draft.stem[:-6], draft.suffix) in wanted
    ]


def _folder_of_drafts(path: Path) -> Path:
    """Returns the folder of the file that will be replaced, since no rename crosses disks."""
    return _target(path).parent if path.is_symlink() and not _is_stream(path) else path.parent


def _stem_of_drafts(path: Path) -> str:
    return f"{path.stem[:50]}.partial-"


def _target(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    return path.exists() and not path.is_file()


def _copy_permissions(path: Path, draft: BinaryIO) -> None:
    """Gives the draft the owner and mode of the file that it will replace, if there is one."""
    if not path.is_file():
        return
    if not os.access(path, os.W_OK):  # a rename would ignore that the file is read-only
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    earlier = path.stat()
    with suppress(OSError):  # some file systems have no modes
        os.fchmod(draft.fileno(), stat.S_IMODE(earlier.st_mode))
    with suppress(OSError):  # only root may give a file to another user
        os.fchown(draft.fileno(), earlier.st_uid, earlier.st_gid)


def _publish(draft: Path, path: Path) -> None:
    if not _is_stream(path):
        draft.replace(_target(path))
        return
    with draft.open("rb") as source, path.open("wb") as stream:
        shutil.copyfileobj(source, stream)
    draft.unlink()
