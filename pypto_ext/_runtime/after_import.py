"""Calling a function once another module has been imported, without importing that module.

`pypto-ext run` loads this file before the package or torch, so it imports neither.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


class _Watcher:
    """Finds nothing itself, but has the module's loader call the function when it is done."""

    def __init__(self, name: str, then: Callable[[], object]) -> None:
        self.name, self.then, self.waiting = name, then, True

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name != self.name or not self.waiting:
            return None
        self.waiting = False
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.waiting = True
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_go_on(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name and self.waiting:
                self.waiting = False
                self.then()

        loader.exec_module = load_and_go_on
        return spec


def after_import(name: str, then: Callable[[], object]) -> None:
    if name in sys.modules:
        then()
    else:
        sys.meta_path.insert(0, _Watcher(name, then))
