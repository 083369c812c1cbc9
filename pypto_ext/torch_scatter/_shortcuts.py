"""Two kinds of eager call that need less than the general code. Scripts and graphs take neither."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from .._runtime.native import binding
from ._groups import Groups, by_index, resized
from ._reductions import rows

# Finding the distinct groups costs as much, for each position, as a pass over this many rows of
# `out`. Its fixed cost is that of a pass over this many elements.
_ROWS_PER_POSITION = 32
_LEAST_ELEMENTS = 1 << 15


def plain(name: str, src: Tensor, index: Tensor, dim: int, out: Any, dim_size: int | None) -> Any:
    """The result, from one call of csrc/torch/groups/plain.cpp; or None if that declines."""
    if out is not None or is_dynamo_compiling():
        return None
    return binding.try_groups(name, False, src, index, dim, dim_size)


def plain_csr(name: str, src: Tensor, indptr: Tensor, out: Any) -> Any:
    if out is not None or is_dynamo_compiling():
        return None
    return binding.try_groups(name, True, src, indptr, 0, None)


def are_eager(*tensors: Tensor) -> bool:
    """Whether these are ordinary tensors outside any trace, whose sizes a shortcut may test."""
    return not is_dynamo_compiling() and binding.are_ordinary(*tensors)


def is_far_larger(out: Tensor | None, index: Tensor, dim: int) -> bool:
    """Whether a call with this `out` should go through `on_selected`."""
    return (
        out is not None
        and are_eager(out, index)
        and index.dim() == 1
        and -out.dim() <= dim < out.dim()
        and out.numel() >= _LEAST_ELEMENTS
        and out.size(dim) > _ROWS_PER_POSITION * len(index) > _ROWS_PER_POSITION
    )


def on_selected(
    function: Callable[..., Any], src: Tensor, index: Tensor, along: int, out: Any, **keywords: Any
) -> Any:
    """Calls `function` with only the rows of `out` that the index selects, and puts those back.

    That is right for a function which leaves the row of an empty group as it is.
    """
    whole = by_index(src, index, along, out, None)
    places, renumbered = index.unique(return_inverse=True)
    indices: list[Tensor | None] = [*[None] * whole.dim, places]
    shape = resized(whole.shape, whole.dim, len(places))
    part = rows(Groups(indices, whole.dim, shape, whole.table_shape), out)
    result = function(src, renumbered, out=part, **keywords)
    if not isinstance(result, Tensor):
        nowhere = result[1].new_full([], src.size(along)).expand(out.shape)
        positions = torch.ops.pypto.index_put(nowhere, indices, result[1], unique_indices=True)
    torch.ops.pypto.index_put_(out, indices, part, unique_indices=True)
    return out if isinstance(result, Tensor) else (out, positions)
