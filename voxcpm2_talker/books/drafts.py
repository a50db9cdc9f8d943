"""A file that takes its name only when it is whole, so that a failure costs no earlier one."""

import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from soundfile import SoundFileError

from voxcpm2_talker.errors import TalkerError


@contextmanager
def draft_of(path: Path, is_worth_keeping: Callable[[], bool]) -> Iterator[BinaryIO]:
    draft = path.with_stem(_stem_of_drafts(path) + secrets.token_hex(3))
    try:
        with draft.open("xb") as file:
            yield file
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


def remove_drafts(folder: Path, names: Iterable[str]) -> None:
    """Those that a killed run has left. A player would take one for a chapter."""
    ours = {(_stem_of_drafts(path), path.suffix) for path in map(Path, names)}
    for draft in folder.glob(f"*.partial-{'[0-9a-f]' * 6}.*"):
        if (draft.stem[:-6], draft.suffix) in ours:
            draft.unlink(missing_ok=True)


def _stem_of_drafts(path: Path) -> str:
    return f"{path.stem[:50]}.partial-"


def _publish(draft: Path, path: Path) -> None:
    if not (path.is_symlink() or path.exists()):
        draft.rename(path)
        return
    # A link, a pipe and a file's permissions all stay what they are.
    with draft.open("rb") as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
    draft.unlink()
