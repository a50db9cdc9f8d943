"""Keeps the garbage collector off the objects that a server imports, and keeps for good."""

import atexit
import gc
import os

FLAG = "VOXCPM2_TALKER_HASTE"  # the plugin is loaded for other models too, and leaves them alone
USUAL = gc.get_threshold()
WHILE_IMPORTING = 200_000, 1_000  # rare passes, over the youngest objects only


def announce() -> None:
    """Collects rarely, here and in the engines started from here: a seventh of an import's time."""
    os.environ[FLAG] = "1"
    begin()


def begin() -> None:
    if FLAG in os.environ:
        gc.set_threshold(*WHILE_IMPORTING)


def imported() -> None:
    """Freezes the modules, before a model is loaded: its loading leaves garbage that must go.

    vLLM thaws them as an engine stops, which would then outlast the 5 s that it has to exit.
    """
    if FLAG in os.environ:
        gc.freeze()
        gc.set_threshold(*USUAL)
        atexit.register(gc.freeze)


def end() -> None:
    if os.environ.pop(FLAG, None):
        gc.set_threshold(*USUAL)


def settle() -> None:
    """For a server that has started. To walk all that again would pause it for over a patch."""
    end()
    gc.collect()
    gc.freeze()
