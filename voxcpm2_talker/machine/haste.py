"""Keeps the garbage collector off the objects that a server imports, and keeps for good."""

import gc
import os

FLAG = "VOXCPM2_TALKER_HASTE"  # the plugin is loaded for other models too, and leaves them alone
USUAL, WHILE_STARTING = gc.get_threshold()[0], 200_000


def announce() -> None:
    """Collects rarely, here and in the engines started from here: a seventh of an import's time."""
    os.environ[FLAG] = "1"
    begin()


def begin() -> None:
    if FLAG in os.environ:
        gc.set_threshold(WHILE_STARTING)


def end() -> None:
    if os.environ.pop(FLAG, None):
        gc.set_threshold(USUAL)


def settle() -> None:
    """For a server that has started. To walk all that again would pause it for over a patch."""
    end()
    gc.collect()
    gc.freeze()
