"""The number of groups that an index names, with as few graph breaks as Dynamo allows.

That number depends on data, so to ask for it breaks the graph. But an index that is an input of the
graph can be counted before the graph runs. Dynamo does so for an attribute of an input: it reads
that on each call, and makes it an argument of the graph or a guard. A break makes an index an input
of all that follows, so no index costs more than one.
"""

from __future__ import annotations

import functools
from typing import Any

import torch
from torch import Tensor
from wrapt import when_imported

from .._runtime import unstable

_ATTRIBUTE = "_pypto_groups"


def _count(index: Tensor) -> int:
    if index.numel() == 0:
        return 0
    if not torch.jit.is_scripting():
        # Inductor cannot find the operand of Python's `max` again in the backward pass.
        if torch.compiler.is_compiling():
            return int((index.max().long() + 1).clamp(min=0))
        if 0 in index.stride():
            index = index[tuple(slice(None if stride else 1) for stride in index.stride())]
    return max(int(index.max()) + 1, 0)


def _count_ahead(index: Tensor) -> int | None:
    """The number of groups, if Dynamo is tracing and can count the index ahead of the graph."""
    return None


def count_groups(index: Tensor) -> int:
    """Waits for the device."""
    if not torch.jit.is_scripting():
        known = _count_ahead(index)
        if known is not None:
            return known
    return _count(index)


def _read(tensor: Tensor) -> int:
    """A debugger reads every attribute of any tensor."""
    is_plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_meta
    if not is_plain or tensor.dtype not in (torch.int64, torch.int32):
        raise AttributeError(_ATTRIBUTE)
    return _count(tensor)


def _trace_count_ahead(function: Any, tracer: Any, index: Any) -> Any:
    # An exported program has no guards. And where Dynamo may not make the number dynamic, each
    # new one compiles again, which must end well before it gives up on the function.
    has_room = unstable.earlier_compilations() < unstable.dynamo_config.recompile_limit // 2
    known = None
    if has_room and not torch.compiler.is_exporting():
        known = unstable.attribute_of_unchanged_input(tracer, index, _ATTRIBUTE)
    return unstable.ConstantVariable.create(None) if known is None else known


@when_imported(unstable.DYNAMO)
def _join_dynamo(_: Any) -> None:
    def with_ours(theirs: Any) -> Any:
        return staticmethod(functools.cache(lambda: {**theirs(), _count_ahead: _trace_count_ahead}))

    setattr(Tensor, _ATTRIBUTE, property(torch.compiler.disable(_read)))
    torch.compiler.allow_in_graph(_count_ahead)
    unstable.wrap("traced_functions", with_ours)
