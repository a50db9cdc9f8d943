"""Keeps a saved voice safe while it is replaced.

vllm-omni deletes the old file before it writes the new one. So the old one first gets a second
name, its spare, which is dropped only once a whole voice of that name is on the disk.
"""

import os
import shutil
from pathlib import Path

from voxcpm2_talker.voices.saved import SPARE, WHOLE, files_by_name


def make_spare(path: Path) -> Path:
    spare = path.with_suffix(SPARE)
    spare.unlink(missing_ok=True)
    try:
        spare.hardlink_to(path)
    except OSError:  # not every file system has links
        shutil.copyfile(path, spare)
        _flush(spare)
    return spare


def settle(spare: Path, successor: Path | None) -> None:
    """Puts the spare back, unless there is a whole file of its voice."""
    if successor is None:
        spare.replace(spare.with_suffix(WHOLE))
    else:
        _flush(successor)
        spare.unlink(missing_ok=True)


def recover(folder: Path) -> bool:
    """Settles what a kill left behind. False if there was nothing."""
    spares = files_by_name(folder, SPARE)
    whole = files_by_name(folder, WHOLE) if spares else {}
    for name, spare in spares.items():
        settle(spare, whole.get(name))
    return bool(spares)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
