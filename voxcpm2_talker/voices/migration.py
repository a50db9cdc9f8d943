"""Brings a voice store that commit 3f9d35d wrote to the present format.

That release gave a voice a second name, `*.spare`, while it replaced the voice. After a kill this
backup may be the only copy.

Processes may migrate one store at once without a lock. Each step is one rename or one deletion
that all of them would choose, and none of them writes a voice before it has finished.
"""

import logging
from pathlib import Path

from voxcpm2_talker.voices.saved import SUFFIX, SavedVoice, voices_in

logger = logging.getLogger(__name__)

BACKUP_SUFFIX = ".spare"


def migrate(folder: Path) -> list[SavedVoice]:
    """Restores each backup whose voice is missing, and deletes the others.

    Returns the backups that could not be changed, so that a read-only store loses no voice.
    """
    unchanged: list[SavedVoice] = []
    cause = None
    for backup in reversed(voices_in(folder, BACKUP_SUFFIX)):  # of two with one name, the last wins
        try:
            if any(voice.key == backup.key for voice in voices_in(folder)):
                backup.path.unlink()
            else:
                backup.path.replace(backup.path.with_suffix(SUFFIX))
        except FileNotFoundError:  # another process was first
            continue
        except OSError as error:
            unchanged.insert(0, backup)
            cause = error.strerror  # without the file's name, which holds the voice's consent
    if unchanged:
        logger.warning("An interrupted upload in %s cannot be undone: %s", folder, cause)
    return unchanged
