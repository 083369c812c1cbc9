"""Noticing that a compiler has met our operators, without importing one ourselves."""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from wrapt import when_imported

from .._runtime import unstable
from . import cache_key, errors, writes

_library = torch.library.Library("pypto", "IMPL")


@functools.cache
def _join_inductor() -> None:
    importlib.import_module(".in_place.inductor", __package__).install()
    try:
        importlib.import_module(".waits", __package__).install()
    except unstable.MissingName as error:
        loss = "A call that waits for a GPU will make the capture of a CUDA graph fail"
        warnings.warn(f"{error}. {loss}.", stacklevel=1)


def _record(
    mode: Any, op: Any, types: Sequence[type], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Puts the operator of compiled graphs into one, in the place of a public functional one.

    Ascend's npugraph_ex and torchair make a node work in place by adding `_` to its name, and its
    readers then get what that operator returns. The public ones return nothing, and ours has a twin
    that returns its input. Exported programs, and a user's own traces, keep the public names.
    """
    if unstable.TracingContext.try_get() and not torch.compiler.is_exporting():
        given = unstable.by_name(op, args, options)
        if given.pop("accumulate", False):
            given["reduce"] = "sum"
        op, args, options = writes.WRITE, tuple(writes.arguments(given.pop("self"), **given)), {}
    return mode.__torch_dispatch__(op, types, args, options)


@functools.cache
def _join_tracer() -> None:
    for name in ("index_put", "index_update"):
        torch.library.register_torch_dispatch(
            f"pypto::{name}", unstable.ProxyMode, _record, lib=_library
        )


@functools.cache
def _join_caches() -> None:
    """A graph that is found in a cache is never traced, so these cannot wait for that."""
    when_imported(unstable.module_of("describe_for_cache"))(lambda _: cache_key.install())
    when_imported(unstable.module_of("run_compiled_graph"))(lambda _: errors.install())


def join_compiler() -> None:
    _join_caches()
    if unstable.module_of("ProxyMode") in sys.modules:
        _join_tracer()
    if unstable.module_of("compile_fx") in sys.modules:
        _join_inductor()


def _notice(
    mode: Any, op: Any, types: Sequence[type], args: Sequence[Any], options: dict[str, Any]
) -> Any:
    """Every compiler runs the operators on fake tensors before it looks in its caches."""
    join_compiler()
    return mode.__torch_dispatch__(op, types, args, options)


def _notice_shard(*call: Any) -> Any:
    """A graph holds its rank's sizes and offsets, but a DTensor's cache key is that of any rank."""
    cache_key.parts["rank"] = torch.distributed.get_rank()
    return _notice(*call)


def watch_shards() -> None:
    """Their operators are missing if this torch's DTensor is not supported."""
    for name in ("_shard_write_", "_shard_update_", "_shard_update"):
        if hasattr(torch.ops.pypto, name):
            torch.library.register_torch_dispatch(
                f"pypto::{name}", unstable.FakeTensorMode, _notice_shard, lib=_library
            )


def watch() -> None:
    public = ("index_put_", "index_put", "index_update_", "index_update")
    for name in (*public, "_checked_copy", "_index_of_pointers"):
        torch.library.register_torch_dispatch(
            f"pypto::{name}", unstable.FakeTensorMode, _notice, lib=_library
        )
