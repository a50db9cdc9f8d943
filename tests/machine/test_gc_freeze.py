"""What the garbage collector is kept from, in the processes of `serve` and in no others."""

import atexit
import gc
import weakref

import pytest

from voxcpm2_talker.backends.vllm_omni import plugin
from voxcpm2_talker.environment import SETTINGS_VARIABLE
from voxcpm2_talker.machine import gc_freeze

pytestmark = pytest.mark.usefixtures("vllm_omni")


class Cycle:
    def __init__(self):
        self.itself = self


def is_walked(thing):
    return any(each is thing for each in gc.get_objects())


@pytest.fixture
def at_exit(monkeypatch):
    calls, usual = [], gc.get_threshold()
    plugin.register()  # its imports register calls of their own
    monkeypatch.setattr(atexit, "register", calls.append)
    yield calls
    gc.set_threshold(*usual)


def test_modules_are_frozen_and_a_models_garbage_is_not(monkeypatch, at_exit):
    monkeypatch.setenv(SETTINGS_VARIABLE, "{}")
    plugin.vllm_platform()
    assert gc.get_threshold()[:2] == gc_freeze.WHILE_IMPORTING
    imported = Cycle()
    plugin.register()
    garbage = weakref.ref(Cycle())
    gc.collect()
    assert garbage() is None and not is_walked(imported)
    assert gc.get_threshold() == gc_freeze.USUAL
    assert at_exit == [gc.freeze]


def test_another_models_server_is_left_alone(monkeypatch, at_exit):
    monkeypatch.delenv(SETTINGS_VARIABLE, raising=False)
    gc.set_threshold(123)
    imported = Cycle()
    plugin.vllm_platform()
    plugin.register()
    assert gc.get_threshold()[0] == 123 and is_walked(imported) and not at_exit
