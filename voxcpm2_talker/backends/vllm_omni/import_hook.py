"""Calls a function as soon as a module has been imported. The module itself is left as it is."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import find_spec
from types import ModuleType


def after_import(name: str, action: Callable[[], None]) -> None:
    """Calls `action` once the module `name` is imported. Does nothing if it already is."""
    if name not in sys.modules:
        sys.meta_path.insert(0, _Finder(name, action))


class _Finder:
    def __init__(self, name: str, action: Callable[[], None]) -> None:
        self._name: str | None = name
        self._action = action

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name:
            return None
        self._name = None  # from now on the usual finders answer, also for the next line
        spec = find_spec(name)
        if spec and spec.origin:
            spec.loader = _Loader(name, spec.origin, self._action)
        return spec


class _Loader(SourceFileLoader):
    def __init__(self, name: str, path: str, action: Callable[[], None]) -> None:
        super().__init__(name, path)
        self._action = action

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        self._action()
