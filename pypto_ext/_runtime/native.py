"""Loads the native code that matches the running torch, building it first if there is none."""

from __future__ import annotations

import functools
import importlib.util
from pathlib import Path
from types import ModuleType

import torch

from .builder import recipe, store


def _load(folder: Path) -> ModuleType:
    torch.ops.load_library(str(folder / recipe.LIBRARY))
    spec = importlib.util.spec_from_file_location("pypto_ext._binding", folder / recipe.BINDING)
    assert spec is not None
    return importlib.util.module_from_spec(spec)


@functools.cache
def load_simulator() -> Path:
    """Adds the _sim_* operators, and returns their build's folder."""
    folder = store.obtain(recipe.simulator())
    torch.ops.load_library(str(folder / recipe.SIMULATOR))
    return folder


def portable_dir() -> Path:
    """The build that runs on any processor of this architecture. It is made if there is none."""
    return store.obtain(recipe.layer(portable=True))


# A wheel's layer is portable. One that is built here needs only this processor's loops.
build_dir = store.find(recipe.layer(portable=True)) or store.obtain(recipe.layer())
binding = _load(build_dir)
