"""Where builds are kept: inside the package if it shipped with them, and otherwise in a cache."""

from __future__ import annotations

import contextlib
import os
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

import filelock

from . import ninja, toolchain
from .recipe import Recipe

SHIPPED = Path(__file__).resolve().parents[2] / "_prebuilt"
_CHECKSUMS = "checksums"


def cache_dir() -> Path:
    if chosen := os.environ.get("PYPTO_EXT_CACHE"):
        return Path(chosen).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "pypto_ext"


def _checksum(path: Path) -> bytes:
    data = path.read_bytes()
    return f"{path.name} {len(data)} {zlib.crc32(data):08x}".encode()


def _record(folder: Path, paths: Iterable[Path]) -> None:
    (folder / _CHECKSUMS).write_bytes(b"\n".join(map(_checksum, paths)))


def _is_as_recorded(path: Path) -> bool:
    try:
        return _checksum(path) in path.with_name(_CHECKSUMS).read_bytes().splitlines()
    except OSError:
        return False


def _is_whole(recipe: Recipe, folder: Path) -> bool:
    """Loading a library that has been cut short would kill the process."""
    return all(_is_as_recorded(folder / name) for name in recipe.products)


@contextlib.contextmanager
def _locked(work: Path) -> Iterator[int]:
    """The lock's descriptor. The system drops the lock once its holders have died."""
    held: list[int] = []
    lock = filelock.FileLock(work / "lock", on_acquired=held.append)
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        ninja.say(f"waiting for another process's build in {work}")
        lock.acquire()
    except OSError as error:
        raise ImportError(
            f"pypto_ext cannot write to {work.parent} to build its native code ({error}). "
            "Set PYPTO_EXT_CACHE to a folder that it can write to."
        ) from error
    try:
        yield held[0]
    finally:
        lock.release()


def _build(recipe: Recipe, work: Path, lock: int, folder: Path, shipped: Path) -> None:
    """Makes `folder` appear whole or not at all."""
    toolchain.find_compiler()
    given = {}
    if needs := recipe.needs:
        given = {name: (obtain(needs, shipped) / name).read_bytes() for name in needs.products}
    ninja.say(f"building {recipe.title} into {folder} (once)")
    # An object is used again only if it is as a build left it. The others are half-written, or
    # libraries, which are quick to link.
    for path in [*work.glob("*.*o"), *work.glob("*o.[0-9]*")]:
        if not _is_as_recorded(path):
            path.unlink(missing_ok=True)
    try:
        ninja.run(recipe, work, given, lock)
    finally:
        _record(work, work.glob("*.o"))

    staging = folder.with_name(f"{folder.name}-staging")
    for leftover in (staging, folder):
        shutil.rmtree(leftover, ignore_errors=True)
    staging.mkdir(parents=True)
    _record(staging, [Path(shutil.copy(work / name, staging)) for name in recipe.products])
    staging.rename(folder)


def work_dir(recipe: Recipe) -> Path:
    return cache_dir() / f"{recipe.setting}-work"


def build_into(recipe: Recipe, parent: Path) -> None:
    """For a wheel. The compiler that is set now makes it, or made the objects that it reuses."""
    with _locked(work_dir(recipe)) as lock:
        _build(recipe, work_dir(recipe), lock, parent / recipe.key, shipped=parent)


def find(recipe: Recipe, shipped: Path = SHIPPED) -> Path | None:
    """The folder with the recipe's products, if they have been built."""
    key = recipe.key
    return next((at for at in (shipped / key, cache_dir() / key) if _is_whole(recipe, at)), None)


def obtain(recipe: Recipe, shipped: Path = SHIPPED) -> Path:
    """The folder with the recipe's products. Of several processes that lack them, one builds."""
    if found := find(recipe, shipped):
        return found
    key = recipe.key
    cached = cache_dir() / key
    with _locked(work_dir(recipe)) as lock:
        if not _is_whole(recipe, cached):
            for folder in filter(Path.exists, (shipped / key, cached)):
                ninja.say(f"the build in {folder} is damaged")
            _build(recipe, work_dir(recipe), lock, cached, shipped)
    return cached
