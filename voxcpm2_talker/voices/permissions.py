"""Closes a store to other users. It holds recordings of people, and records of their consent."""

import logging
import os
import re
import stat
from pathlib import Path

from voxcpm2_talker.voices.saved import CALLERS, SUFFIX, voices_in

logger = logging.getLogger(__name__)

DESIGNED = "designed"
# The names that we and vllm-omni give to voices and to unfinished writes.
STORE_FILE = re.compile(
    r".*_(\d{10}|[0-9a-f]{16})\.safetensors|[0-9a-f]{16,32}\.partial|\.tmp\w{6}"
)
DESIGNED_FILE = re.compile(r"[0-9a-f]{16}(/([^/]+\.(wav|partial)|\.lock))?")
GROUP_AND_OTHERS = stat.S_IRWXG | stat.S_IRWXO


def make_private_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def restrict_to_owner(folder: Path) -> None:
    """Removes the group's and others' permissions from an existing store, or warns that it cannot.

    A store may be any folder, such as /tmp or a model's. Files that are not the store's are left
    alone, and so is a folder that holds any.
    """
    try:
        paths = _store_paths(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as error:
        logger.warning("The voice store %s cannot be read: %s", folder, error.strerror)
        return
    # The warning names no file, since vllm-omni puts a voice's consent into its file's name.
    faults = [fault for fault in map(_restrict, paths) if fault]
    if faults:
        logger.warning(
            "In the voice store %s, %d files or folders %s", folder, len(faults), faults[0]
        )


def _store_paths(folder: Path) -> list[Path]:
    """Returns the paths that belong to the store, with the folder if it holds nothing else."""
    entries = set(folder.iterdir())
    ours = {path for path in entries if STORE_FILE.fullmatch(path.name)}
    if any(path.suffix == SUFFIX for path in entries - ours):
        ours |= {voice.path for voice in voices_in(folder)}
    designed = folder / DESIGNED
    designs = [
        path
        for path in (*designed.glob("*"), *designed.glob("*/*"))
        if DESIGNED_FILE.fullmatch(path.relative_to(designed).as_posix())
    ]
    if designs:
        ours.add(designed)
    callers = folder / CALLERS
    private = {path for path in callers.glob("*/*") if STORE_FILE.fullmatch(path.name)}
    if private:
        ours |= {callers, *private, *(path.parent for path in private)}
    paths = [path for path in (*ours, *designs) if not path.is_symlink()]
    is_shared = folder.stat().st_mode & stat.S_ISVTX or entries - ours - {designed, callers}
    return paths if is_shared else [folder, *paths]


def _restrict(path: Path) -> str | None:
    """Closes a path to other users. Returns the fault if that fails, and otherwise None."""
    try:
        mode = stat.S_IMODE(path.stat().st_mode)
        if not os.access(path, os.R_OK):
            return "cannot be read by this user"
        if mode & GROUP_AND_OTHERS:
            path.chmod(mode & ~GROUP_AND_OTHERS)
    except FileNotFoundError:  # another process has just deleted it
        return None
    except OSError as error:
        return f"stay open to other users: {error.strerror}"
    return None
