"""Keeps the garbage collector off the objects that a server imports, and keeps for good."""

import atexit
import gc

USUAL = gc.get_threshold()
WHILE_IMPORTING = 200_000, 1_000  # rare passes, over the youngest objects only


def collect_rarely() -> None:
    """Makes collections rare, which saves a seventh of the time that imports take."""
    gc.set_threshold(*WHILE_IMPORTING)


def collect_as_usual() -> None:
    gc.set_threshold(*USUAL)


def freeze_imports() -> None:
    """Freezes the modules, before a model is loaded: its loading leaves garbage that must go.

    It freezes again at exit. vLLM thaws them as an engine stops, which would then outlast the 5 s
    that it has to exit.
    """
    gc.freeze()
    collect_as_usual()
    atexit.register(gc.freeze)


def settle() -> None:
    """Freezes a started server's heap. To walk it again would pause the server for over a patch."""
    collect_as_usual()
    gc.collect()
    gc.freeze()
