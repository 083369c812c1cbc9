"""Turns the drop-in on in each Python under `pypto-ext run`, as soon as that has imported torch.

Importing torch any earlier would come before the program's own settings, such as OMP_NUM_THREADS.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from typing import Any

_FOLDER = os.path.dirname(os.path.abspath(__file__))
_SETTINGS = os.environ.get("PYPTO_EXT_RUN")


def _settings() -> dict[str, Any]:
    import json

    return json.loads(_SETTINGS or "")


def _say_it_is_missing() -> None:
    print(f"pypto_ext: not installed for {sys.executable}, which runs without", file=sys.stderr)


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
        _say_it_is_missing()


def _turn_on() -> None:
    settings = _settings()
    # A child may start after the report has been printed, and its file removed.
    if settings["counts"] and os.path.exists(settings["counts"]):
        sys.modules["torch"].ops.pypto._share_drop_in_counts(settings["counts"])
        importlib.import_module("pypto_ext.cli.watch").time_compiled_graphs()
    if settings["compile"]:
        importlib.import_module("pypto_ext.cli.watch").make_ours_the_default()
    sys.modules["pypto_ext"].enable(**settings["enable"])


class _TorchScatter:
    """Finds and loads pypto_ext.torch_scatter as torch_scatter, before any other of that name."""

    def find_spec(self, name: str, path: Any, target: Any = None) -> Any:
        loader: Any = self
        return importlib.util.spec_from_loader(name, loader) if name == "torch_scatter" else None

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        """Its modules come too. Importing one anew would put it in the place of a function."""
        importlib.import_module("torch")
        importlib.import_module("pypto_ext.torch_scatter.testing")
        for name, ours in list(sys.modules.items()):
            if name.split(".")[:2] == ["pypto_ext", "torch_scatter"]:
                sys.modules[name.removeprefix("pypto_ext.")] = ours


def _watch_imports() -> None:
    if importlib.util.find_spec("wrapt"):
        from wrapt import when_imported

        when_imported("torch")(lambda _: _import_ours())
        when_imported("pypto_ext")(lambda _: _turn_on())
    elif importlib.util.find_spec("torch"):
        _say_it_is_missing()


def _run_the_one_we_hide() -> None:
    sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _FOLDER]
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


if __name__ == "sitecustomize":
    if _SETTINGS:
        _watch_imports()
        if _settings().get("torch_scatter"):
            sys.meta_path.insert(0, _TorchScatter())
    _run_the_one_we_hide()
