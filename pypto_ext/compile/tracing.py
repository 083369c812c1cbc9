"""Noticing that a compiler has met our operators, without importing one ourselves."""

from __future__ import annotations

import functools
import hashlib
import importlib
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from .. import _native, _unstable

_library = torch.library.Library("pypto", "IMPL")


@functools.cache
def _cache_tag() -> str:
    digest = hashlib.sha256(_native.build_dir.name.encode())
    package = Path(__file__).parent.parent
    for path in sorted(
        [
            *package.glob("compile/**/*.py"),
            *package.glob("compile/**/*.h"),
            *package.glob("_sharded/*.py"),
        ]
    ):
        digest.update(path.read_bytes())
    return f"+pypto_ext-{digest.hexdigest()[:12]}"


# Each of these modules, and what is lost if it cannot be installed.
_IN_INDUCTOR = {
    "inductor": "Compiled writes are right, but copy the tensor that they update.",
    "waits": "A call that waits for a GPU will make the capture of a CUDA graph fail.",
}


@functools.cache
def _join_inductor() -> None:
    for name, loss in _IN_INDUCTOR.items():
        try:
            importlib.import_module(f".{name}", __package__).install()
        except _unstable.MissingName as error:
            warnings.warn(f"{error}. {loss}", stacklevel=1)


def join_compiler() -> None:
    # Its caches outlive a release of this package, and know nothing of how it is traced.
    config = torch.compiler.config
    if _cache_tag() not in config.cache_key_tag:
        config.cache_key_tag += _cache_tag()
    if _unstable.module_of("reinplace") in sys.modules:
        _join_inductor()


def _notice(
    mode: Any, op: Any, types: Sequence[type], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Every compiler runs the operators on fake tensors before it looks in its caches."""
    join_compiler()
    return mode.__torch_dispatch__(op, types, args, options)


def watch() -> None:
    public = ("index_put_", "index_put", "index_update_", "index_update")
    for name in (*public, "_checked_copy", "_index_of_pointers"):
        torch.library.register_torch_dispatch(
            f"pypto::{name}", _unstable.FakeTensorMode, _notice, lib=_library
        )
