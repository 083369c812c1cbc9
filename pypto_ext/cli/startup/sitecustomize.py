"""Turns the drop-in on in each Python under `pypto-ext run`, as soon as that has imported torch.

Importing torch any earlier would come before the program's own settings, such as OMP_NUM_THREADS.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SETTINGS = os.environ.get("PYPTO_EXT_RUN")


def _settings() -> dict[str, Any]:
    import json

    return json.loads(_SETTINGS or "")


def _import_ours() -> None:
    if "pypto_ext" in sys.modules:
        return
    # The command may have been run from a checkout that is not installed.
    checkout = os.path.abspath(os.path.join(_FOLDER, *[os.pardir] * 3))
    if importlib.util.find_spec("pypto_ext"):
        importlib.import_module("pypto_ext")
    elif sys.prefix == _settings()["prefix"]:
        sys.path.append(checkout)
        importlib.import_module("pypto_ext")
        sys.path.remove(checkout)
    else:
        print(f"pypto_ext: not installed for {sys.executable}, which runs without", file=sys.stderr)


def _turn_on() -> None:
    settings = _settings()
    # A child may start after the report has been printed, and its file removed.
    if settings["counts"] and os.path.exists(settings["counts"]):
        sys.modules["torch"].ops.pypto._share_drop_in_counts(settings["counts"])
    sys.modules["pypto_ext"].enable(**settings["enable"])


class _AfterImport:
    """Finds nothing itself, but has a module's loader call a function when it is done."""

    def __init__(self) -> None:
        self.waiting = {"torch": _import_ours, "pypto_ext": _turn_on}

    def find_spec(self, name: str, path: Any, target: Any = None) -> ModuleSpec | None:
        if name not in self.waiting:
            return None
        then = self.waiting.pop(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.waiting[name] = then
        if spec is None or spec.loader is None:
            return None
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_go_on(module: ModuleType) -> None:
            load(module)
            if module.__name__ == name and name in self.waiting:
                del self.waiting[name]
                then()

        loader.exec_module = load_and_go_on
        return spec


def _run_the_one_we_hide() -> None:
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    if _SETTINGS:
        sys.meta_path.insert(0, _AfterImport())
    _run_the_one_we_hide()
