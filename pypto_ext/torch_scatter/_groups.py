"""From an index or from pointers to the indices that our operators take."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._counting import count_groups
from .utils import _lined_up, _wrapped


class Groups(NamedTuple):
    """The group of each position along `dim`. Making one has checked it.

    Attributes:
        indices: for a tensor of `table_shape`. A position whose entry is -1 is in no group.
        shape: of a tensor with a row for each position.
        table_shape: of a tensor with a row for each group.
    """

    indices: list[Tensor | None]
    dim: int
    shape: list[int]
    table_shape: list[int]


# torch 2.7 cannot export a write to a tensor that has been through a `to` which changed nothing.


def in_dtype_of(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.dtype == like.dtype else tensor.to(like.dtype)


def on_device_of(tensor: Tensor, like: Tensor) -> Tensor:
    return tensor if tensor.device == like.device else tensor.to(like.device)


def resized(shape: list[int], dim: int, size: int) -> list[int]:
    return [size if d == dim else shape[d] for d in range(len(shape))]


def check_out(out: Tensor | None, src: Tensor, dim: int, size: int) -> None:
    if out is not None:
        shape = resized(list(src.shape), dim, size)
        if list(out.shape) != shape:
            raise RuntimeError(f"out has shape {list(out.shape)}; expected {shape}")
        if out.dtype != src.dtype or out.device != src.device:
            raise RuntimeError(
                f"out is {out.dtype} on {out.device}; expected src's {src.dtype} on {src.device}"
            )


def last_dim(index: Tensor, src: Tensor, name: str) -> int:
    """The segment functions work along the last dimension of their index."""
    if index.dim() == 0 or index.dim() > src.dim():
        raise RuntimeError(f"{name} has {index.dim()} dimensions; expected 1 to src's {src.dim()}")
    return index.dim() - 1


def _without_repeats(index: Tensor, shape: list[int], dim: int) -> Tensor:
    """A vector along `dim`, or an index with a size of 1 wherever else it does not vary."""
    if index.dim() == 1 and index.size(0) == shape[dim]:
        return index
    index = _lined_up(index, len(shape), dim)
    if index.dim() > len(shape):
        raise RuntimeError(f"index has {index.dim()} dimensions; expected at most {len(shape)}")
    trusts_strides = True
    if not torch.jit.is_scripting():
        # An exported program takes inputs of any strides.
        trusts_strides = not torch.compiler.is_exporting()
    for d in range(len(shape)):
        if index.size(d) != shape[d] and index.size(d) != 1:
            raise RuntimeError(
                f"index has size {index.size(d)} in dimension {d}; expected 1 or src's {shape[d]}"
            )
        if d != dim and trusts_strides and index.size(d) > 1 and index.stride(d) == 0:
            index = index.narrow(d, 0, 1)
    return index


def _groups(index: Tensor, shape: list[int], dim: int, size: int) -> Groups:
    """The dimensions from the first to the last along which the index varies get one each."""
    first, end = dim, dim + 1
    if index.dim() > 1:
        for d in range(len(shape)):
            if index.size(d) != 1:
                first, end = min(first, d), max(end, d + 1)
        index = index.view(index.shape[first:end])
    if list(index.shape) != shape[first:end]:
        index = index.expand(shape[first:end])
    indices: list[Tensor | None] = []
    for d in range(end):
        if d < first:
            indices.append(None)
        elif d == dim:
            indices.append(index)
        else:
            numbers = torch.arange(shape[d], device=index.device)
            indices.append(numbers.view([shape[d]] + [1] * (end - d - 1)))
    return Groups(indices, dim, shape, resized(shape, dim, size))


def by_index(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> Groups:
    shape, dim = list(src.shape), _wrapped(dim, src.dim())
    given, index = index, on_device_of(_without_repeats(index, shape, dim), src)
    if out is not None:
        size = out.size(dim) if out.dim() > dim else 0
    elif dim_size is not None:
        size = dim_size
    elif src.numel() == 0:
        # An index with nothing to reduce names no group.
        return _groups(index, shape, dim, 0)
    else:
        size = count_groups(given)
    check_out(out, src, dim, size)
    return _groups(torch.ops.pypto._checked(index, dim, size), shape, dim, size)


def by_sorted_index(src: Tensor, index: Tensor, out: Tensor | None, dim_size: int | None) -> Groups:
    dim = last_dim(index, src, "index")
    if out is None and dim_size is None and 0 not in list(src.shape[:dim]):
        # Here rows of no width do name groups.
        dim_size = count_groups(index)
    return by_index(src, index, dim, out, dim_size)


def rows_by_index(table: Tensor, index: Tensor, out: Tensor | None) -> Groups:
    dim = last_dim(index, table, "index")
    shape = resized(list(table.shape), dim, index.size(dim))
    check_out(out, table, dim, index.size(dim))
    index = on_device_of(_without_repeats(index, shape, dim), table)
    size = table.size(dim)
    return _groups(torch.ops.pypto._checked(index, dim, size), shape, dim, size)


def _pointer_groups(indptr: Tensor, shape: list[int], dim: int) -> Groups:
    # No pointers are no groups, as one is.
    if indptr.size(dim) == 0:
        indptr = indptr.new_zeros(resized(list(indptr.shape), dim, 1))
    index = torch.ops.pypto._index_of_pointers(indptr, shape[dim])
    return _groups(_without_repeats(index, shape, dim), shape, dim, indptr.size(dim) - 1)


def by_pointers(src: Tensor, indptr: Tensor, out: Tensor | None) -> Groups:
    dim = last_dim(indptr, src, "indptr")
    check_out(out, src, dim, max(indptr.size(dim) - 1, 0))
    return _pointer_groups(on_device_of(indptr, src), list(src.shape), dim)


def rows_by_pointers(table: Tensor, indptr: Tensor, out: Tensor | None) -> Groups:
    dim = last_dim(indptr, table, "indptr")
    if table.size(dim) != max(indptr.size(dim) - 1, 0):
        raise RuntimeError(
            f"indptr has {indptr.size(dim)} pointers in a row; expected one more than src's "
            f"{table.size(dim)} rows"
        )
    if out is not None:
        length = out.size(dim) if out.dim() > dim else 0
    else:
        length = 0 if indptr.numel() == 0 else int(indptr.select(dim, -1).max().clamp(min=0))
    check_out(out, table, dim, length)
    return _pointer_groups(
        on_device_of(indptr, table), resized(list(table.shape), dim, length), dim
    )
