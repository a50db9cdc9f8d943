"""Rarer garbage collection while `serve` starts: it takes a seventh of the time of imports."""

import gc
import os

FLAG = "VOXCPM2_TALKER_HASTE"  # the plugin is loaded for other models too, and leaves them alone
USUAL, WHILE_STARTING = gc.get_threshold()[0], 200_000


def announce() -> None:
    """For this process, and the engines that it starts."""
    os.environ[FLAG] = "1"
    begin()


def begin() -> None:
    if FLAG in os.environ:
        gc.set_threshold(WHILE_STARTING)


def end() -> None:
    if os.environ.pop(FLAG, None):
        gc.set_threshold(USUAL)
