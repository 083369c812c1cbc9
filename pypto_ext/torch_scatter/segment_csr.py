"""Reductions and reads by pointers: segment `i` is `src[indptr[i] : indptr[i + 1]]`."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.jit import script_if_tracing

from ._arguments import for_gather, for_segment_csr
from ._groups import by_pointers, rows_by_pointers
from ._reductions import filled, means, rows, stored, sums
from ._shortcuts import plain_csr
from .utils import _lined_up


def _overwritten(out: Tensor | None, result: Tensor, src: Tensor) -> Tensor:
    """An empty `src` leaves `out` alone."""
    return out if out is not None and src.numel() == 0 else stored(result, out)


def _winners(
    src: Tensor, indptr: Tensor, out: Tensor | None, greatest: bool
) -> tuple[Tensor, Tensor]:
    groups = by_pointers(src, indptr, out)
    size = groups.table_shape[groups.dim]
    best, where = torch.ops.pypto._winners(
        None, groups.indices, src, groups.dim, size, greatest, True
    )
    return _overwritten(out, best, src), where


@for_segment_csr
@script_if_tracing
def segment_sum_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Returns each segment's sum.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.segment_sum_csr(src, indptr)
        tensor([4., 0., 6.])

    In plain PyTorch:
        >>> index = torch.repeat_interleave(indptr.diff())
        >>> torch.zeros(3).index_add(0, index, src)
        tensor([4., 0., 6.])
    """
    if not torch.jit.is_scripting():
        result = plain_csr("sum", src, indptr, out)
        if result is not None:
            return result
    return _overwritten(out, sums(by_pointers(src, indptr, out), src), src)


@for_segment_csr
@script_if_tracing
def segment_add_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Another name for `segment_sum_csr`.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.segment_add_csr(src, indptr)
        tensor([4., 0., 6.])

    In plain PyTorch:
        >>> index = torch.repeat_interleave(indptr.diff())
        >>> torch.zeros(3).index_add(0, index, src)
        tensor([4., 0., 6.])
    """
    return segment_sum_csr(src, indptr, out)


@for_segment_csr
@script_if_tracing
def segment_mean_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Returns each segment's mean, or 0 if it is empty. Integers round towards zero.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.segment_mean_csr(src, indptr)
        tensor([2., 0., 3.])

    In plain PyTorch:
        >>> index = torch.repeat_interleave(indptr.diff())
        >>> torch.zeros(3).scatter_reduce(0, index, src, "mean", include_self=False)
        tensor([2., 0., 3.])
    """
    if not torch.jit.is_scripting():
        result = plain_csr("mean", src, indptr, out)
        if result is not None:
            return result
    groups = by_pointers(src, indptr, out)
    lengths = _lined_up(indptr[..., 1:] - indptr[..., :-1], src.dim(), groups.dim).to(src.device)
    return _overwritten(out, means(groups, src, None, lengths, "trunc"), src)


@for_segment_csr
@script_if_tracing
def segment_min_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each segment's least value, and its first position.

    An empty segment gives 0, and a position one past the last.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.segment_min_csr(src, indptr)
        (tensor([1., 0., 2.]), tensor([0, 4, 2]))

    In plain PyTorch, without the positions:
        >>> index = torch.repeat_interleave(indptr.diff())
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amin", include_self=False)
        tensor([1., 0., 2.])
    """
    if not torch.jit.is_scripting():
        result = plain_csr("min", src, indptr, out)
        if result is not None:
            return result
    return _winners(src, indptr, out, greatest=False)


@for_segment_csr
@script_if_tracing
def segment_max_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each segment's greatest value, and its first position.

    An empty segment gives 0, and a position one past the last.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.segment_max_csr(src, indptr)
        (tensor([3., 0., 4.]), tensor([1, 4, 3]))

    In plain PyTorch, without the positions:
        >>> index = torch.repeat_interleave(indptr.diff())
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amax", include_self=False)
        tensor([3., 0., 4.])
    """
    if not torch.jit.is_scripting():
        result = plain_csr("max", src, indptr, out)
        if result is not None:
            return result
    return _winners(src, indptr, out, greatest=True)


@for_segment_csr
@script_if_tracing
def segment_csr(
    src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum"
) -> Tensor:
    """Reduces each segment of `src`, along the last dimension of `indptr`.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.segment_csr(src, indptr, reduce="max")
        tensor([3., 0., 4.])

    In plain PyTorch:
        >>> index = torch.repeat_interleave(indptr.diff())
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amax", include_self=False)
        tensor([3., 0., 4.])
    """
    if reduce == "sum" or reduce == "add":
        return segment_sum_csr(src, indptr, out)
    if reduce == "mean":
        return segment_mean_csr(src, indptr, out)
    if reduce == "min":
        return segment_min_csr(src, indptr, out)[0]
    if reduce == "max":
        return segment_max_csr(src, indptr, out)[0]
    raise ValueError(f"reduce is '{reduce}'; expected sum, add, mean, min or max")


@for_gather
@script_if_tracing
def gather_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None) -> Tensor:
    """Repeats each row of `src` over its segment.

    A position that is in no segment keeps what `out` holds, or is 0. Without `out`, the last
    pointer is the number of positions.

    Example:
        >>> src, indptr = torch.tensor([1.0, 3.0, 2.0]), torch.tensor([0, 2, 2, 4])
        >>> torch_scatter.gather_csr(src, indptr)
        tensor([1., 1., 2., 2.])

    In plain PyTorch:
        >>> src.repeat_interleave(indptr.diff())
        tensor([1., 1., 2., 2.])
    """
    if not torch.jit.is_scripting():
        result = plain_csr("gather", src, indptr, out)
        if result is not None:
            return result
    groups = rows_by_pointers(src, indptr, out)
    result = rows(groups, src)
    if out is None:
        return result.narrow(groups.dim, 0, 0) if src.numel() == 0 else result
    inside = rows(groups, filled(groups, src, 1.0)) != 0
    return out.copy_(torch.where(inside, result, out))
