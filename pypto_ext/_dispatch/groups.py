"""The kernels of csrc/torch/groups that are written in Python.

They give the results' shapes, the rules for vmap, and decompositions into other operators. The
decompositions serve exported programs, and every device but the CPU.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

_ops = torch.ops.pypto
_library = torch.library.Library("pypto", "IMPL")

Indices = Sequence[Tensor | None]


def _within(entries: Tensor, size: int, bad: Tensor) -> Tensor:
    """An exported program has no check but its runtime's, which refuses to read beyond `size`."""
    entries = torch.where(bad, torch.full_like(entries, size), entries).long()
    numbers = torch.arange(size, device=entries.device)
    return numbers.index_select(0, entries.flatten()).view(entries.shape)


def _checked_for_export(index: Tensor, dim: int, size: int) -> Tensor:
    return _within(index, size, index < 0).to(index.dtype)


def _spelled_out(indptr: Tensor, length: int) -> Tensor:
    """A position's segment is the number of pointers that are not beyond it, less one."""
    marks = indptr.new_zeros((*indptr.shape[:-1], length + 1), dtype=torch.int32)
    marks = marks.scatter_add(-1, indptr.long(), torch.ones_like(indptr, dtype=torch.int32))
    passed = marks.cumsum(-1, dtype=torch.int32)[..., :length]
    return torch.where(passed == indptr.shape[-1], torch.zeros_like(passed), passed) - 1


def _falls(indptr: Tensor) -> Tensor:
    return indptr < torch.cat([torch.zeros_like(indptr[..., :1]), indptr[..., :-1]], -1)


def _index_of_pointers(indptr: Tensor, length: int) -> Tensor:
    is_integer = indptr.dtype in (torch.int64, torch.int32)
    if not is_integer or (_falls(indptr) | (indptr > length)).any():
        # The CPU's kernel says what is wrong.
        _ops._index_of_pointers(indptr.cpu(), length)
    return _spelled_out(indptr, length)


def _index_of_pointers_for_export(indptr: Tensor, length: int) -> Tensor:
    return _spelled_out(_within(indptr, length + 1, _falls(indptr)), length)


def _winners(
    start: Tensor | None,
    indices: Indices,
    values: Tensor,
    dim: int,
    size: int,
    greatest: bool,
    keeps_limit: bool,
) -> tuple[Tensor, Tensor]:
    """The least position that holds each place's extreme. See csrc/core/segments/winners.h."""
    count = values.shape[dim]
    extremes, found = _describe_winners(start, indices, values, dim, size)
    found = torch.full_like(found, count)
    zeros = torch.zeros_like(extremes)
    if count == 0:
        return zeros if start is None else start.clone(memory_format=torch.contiguous_format), found

    def put(table: Tensor, terms: Tensor, reduce: str) -> Tensor:
        return _ops.index_update(table, indices, terms, reduce, skip_out_of_bounds=True)

    def rows(table: Tensor) -> Tensor:
        return _ops._index_put_backward(table, indices, values.shape, True, True, False)

    is_float = values.is_floating_point()
    range_ = torch.finfo(values.dtype) if is_float else torch.iinfo(values.dtype)
    limit = values.new_full((), range_.min if greatest else range_.max)
    if is_float and keeps_limit and values.dtype.itemsize == 2:
        limit = limit * torch.inf
    first = limit.expand(extremes.shape).contiguous() if start is None else start.contiguous()
    terms = values
    if is_float:
        never = values.new_full((), -torch.inf if greatest else torch.inf)
        terms = torch.where(values != values, never, values)
    best = put(first, terms, "amax" if greatest else "amin")
    positions = torch.arange(count, device=values.device)
    positions = positions.view(count, *[1] * (values.dim() - dim - 1))
    none = positions.new_full((), count)
    leaders = put(found, torch.where(values == rows(best), positions, none), "amin")
    found = torch.where(best == first, none, leaders) if is_float or start is not None else leaders
    if start is not None:
        return best, found
    if keeps_limit:
        selected = put(zeros, values.new_ones(()), "amax") > 0
        return torch.where(selected, best, zeros), found
    return torch.where(found < count, best, zeros), found


def _describe_index(indptr: Tensor, length: int) -> Tensor:
    return indptr.new_empty((*indptr.shape[:-1], length), dtype=torch.int32)


def _describe_winners(
    start: Tensor | None, indices: Indices, values: Tensor, dim: int, size: int, *flags: bool
) -> tuple[Tensor, Tensor]:
    shape = (*values.shape[:dim], size, *values.shape[dim + 1 :])
    return values.new_empty(shape), values.new_empty(shape, dtype=torch.long)


def _describe_copy(index: Tensor, dim: int, size: int) -> Tensor:
    return index.new_empty(index.shape)


def _by_samples(op: Any) -> Callable[..., Any]:
    """The rule for an operator of one tensor that takes leading dimensions as they come."""
    return lambda info, dims, tensor, *rest: (op(tensor.movedim(dims[0], 0), *rest), 0)


def _batched_winners(
    info: Any,
    dims: tuple[Any, ...],
    start: Tensor | None,
    indices: Indices,
    values: Tensor,
    dim: int,
    *rest: Any,
) -> tuple[tuple[Tensor, Tensor], tuple[int, int]]:
    def leading(tensor: Tensor, at: int | None) -> Tensor:
        return (
            tensor.expand(info.batch_size, *tensor.shape) if at is None else tensor.movedim(at, 0)
        )

    start = start if start is None else leading(start, dims[0])
    values = leading(values, dims[2])
    if all(at is None for at in dims[1]):
        return _ops._winners(start, [None, *indices], values, dim + 1, *rest), (0, 0)
    # Only the index along `dim` can differ between samples. Every dimension before it now varies.
    own, end = indices[dim], len(indices) + 1
    assert own is not None
    own = leading(own, dims[1][dim])
    own = own[(slice(None), *[None] * (end - own.dim()))].expand(values.shape[:end])
    numbers = [
        torch.arange(size, device=own.device).view(size, *[1] * (end - d - 1))
        for d, size in enumerate(own.shape)
    ]
    numbers[dim + 1] = own
    return _ops._winners(start, numbers, values, dim + 1, *rest), (0, 0)


FOR_EXPORT: dict[Any, Callable[..., Any]] = {
    _ops._checked_copy.default: _checked_for_export,
    _ops._index_of_pointers.default: _index_of_pointers_for_export,
    _ops._winners.default: _winners,
}

for _op, _describe, _rule in (
    (_ops._checked_copy.default, _describe_copy, None),
    (_ops._index_of_pointers.default, _describe_index, None),
    (_ops._winners.default, _describe_winners, _batched_winners),
):
    torch.library.register_fake(_op, _describe, lib=_library)
    torch.library.register_vmap(_op, _rule or _by_samples(_op), lib=_library)
_library.impl("_index_of_pointers", _index_of_pointers, "CompositeExplicitAutograd")
_library.impl("_winners", _winners, "CompositeExplicitAutograd")
