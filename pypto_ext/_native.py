"""Loads the native code that matches the running torch, building it first if there is none."""

from __future__ import annotations

import fcntl
import importlib.util
import os
import shutil
import sys
from pathlib import Path
from types import ModuleType

import torch

from . import _recipe


def cache_dir() -> Path:
    if chosen := os.environ.get("PYPTO_EXT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pypto_ext"


def _is_complete(folder: Path) -> bool:
    return (folder / _recipe.LIBRARY).exists() and (folder / _recipe.BINDING).exists()


def _build_into(folder: Path) -> None:
    """Makes `folder` appear whole or not at all. Of several processes, one builds."""
    work = folder.parent / f"{_recipe.toolchain_key()}-work"
    try:
        work.mkdir(parents=True, exist_ok=True)
        lock = (work / "lock").open("w")
    except OSError as error:
        raise ImportError(
            f"pypto_ext cannot write to {folder.parent} to build its native code ({error}). "
            "Set PYPTO_EXT_CACHE to a folder that it can write to."
        ) from error
    with lock:
        # The system drops this lock once its holders have died, so none is ever stale. The
        # compilers hold it too, in case they outlive this process.
        fcntl.flock(lock, fcntl.LOCK_EX)
        if _is_complete(folder):
            return
        _recipe.find_compiler()
        print(
            f"pypto_ext: building for torch {torch.__version__} into {folder} "
            "(once; this takes a few minutes)",
            file=sys.stderr,
            flush=True,
        )
        libraries = _recipe.build(work, inherit=(lock.fileno(),))
        staging = work / "staging"
        for leftover in (staging, folder):
            shutil.rmtree(leftover, ignore_errors=True)
        staging.mkdir()
        for library in libraries:
            shutil.copy(library, staging)
        staging.rename(folder)


def _find_build() -> Path:
    key = _recipe.build_key()
    shipped = Path(__file__).parent / "_prebuilt" / key
    if _is_complete(shipped):
        return shipped
    cached = cache_dir() / key
    if not _is_complete(cached):
        _build_into(cached)
    return cached


def _load(folder: Path) -> ModuleType:
    torch.ops.load_library(str(folder / _recipe.LIBRARY))
    spec = importlib.util.spec_from_file_location("pypto_ext._binding", folder / _recipe.BINDING)
    assert spec is not None
    return importlib.util.module_from_spec(spec)


build_dir = _find_build()
binding = _load(build_dir)
