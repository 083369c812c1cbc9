"""Reductions and reads along the last dimension of a sorted index."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.jit import script_if_tracing

from ._arguments import for_gather, for_segment_coo
from ._groups import by_sorted_index, rows_by_index
from ._reductions import mean_onto, rows, stored, sums, winners
from ._shortcuts import is_far_larger, on_selected, plain


@for_segment_coo
@script_if_tracing
def segment_sum_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each segment's sum.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.segment_sum_coo(src, index)
        tensor([4., 0., 6.])

    In plain PyTorch:
        >>> torch.zeros(3).index_add(0, index, src)
        tensor([4., 0., 6.])
    """
    if not torch.jit.is_scripting():
        result = plain("sum", src, index, 0, out, dim_size)
        if result is not None:
            return result
    return sums(by_sorted_index(src, index, out, dim_size), src, out)


@for_segment_coo
@script_if_tracing
def segment_add_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Another name for `segment_sum_coo`.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.segment_add_coo(src, index)
        tensor([4., 0., 6.])

    In plain PyTorch:
        >>> torch.zeros(3).index_add(0, index, src)
        tensor([4., 0., 6.])
    """
    return segment_sum_coo(src, index, out, dim_size)


@for_segment_coo
@script_if_tracing
def segment_mean_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> Tensor:
    """Returns each segment's mean, or 0 if it is empty. Integers round towards zero.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.segment_mean_coo(src, index)
        tensor([2., 0., 3.])

    In plain PyTorch:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "mean", include_self=False)
        tensor([2., 0., 3.])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, 0):
            return on_selected(segment_mean_coo, src, index, 0, out)
        result = plain("mean", src, index, 0, out, dim_size)
        if result is not None:
            return result
    return mean_onto(by_sorted_index(src, index, out, dim_size), src, out, "trunc")


@for_segment_coo
@script_if_tracing
def segment_min_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each segment's least value, and its first position.

    An empty segment gives 0, and a position one past the last.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.segment_min_coo(src, index)
        (tensor([1., 0., 2.]), tensor([0, 4, 2]))

    In plain PyTorch, without the positions:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amin", include_self=False)
        tensor([1., 0., 2.])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, 0):
            return on_selected(segment_min_coo, src, index, 0, out)
        result = plain("min", src, index, 0, out, dim_size)
        if result is not None:
            return result
    return winners(by_sorted_index(src, index, out, dim_size), src, out, greatest=False)


@for_segment_coo
@script_if_tracing
def segment_max_coo(
    src: Tensor, index: Tensor, out: Tensor | None = None, dim_size: int | None = None
) -> tuple[Tensor, Tensor]:
    """Returns each segment's greatest value, and its first position.

    An empty segment gives 0, and a position one past the last.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.segment_max_coo(src, index)
        (tensor([3., 0., 4.]), tensor([1, 4, 3]))

    In plain PyTorch, without the positions:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amax", include_self=False)
        tensor([3., 0., 4.])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, 0):
            return on_selected(segment_max_coo, src, index, 0, out)
        result = plain("max", src, index, 0, out, dim_size)
        if result is not None:
            return result
    return winners(by_sorted_index(src, index, out, dim_size), src, out, greatest=True)


@for_segment_coo
@script_if_tracing
def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the values of `src` that share an entry of `index`, which is sorted.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.segment_coo(src, index, reduce="max")
        tensor([3., 0., 4.])

    In plain PyTorch:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amax", include_self=False)
        tensor([3., 0., 4.])
    """
    if not torch.jit.is_scripting():
        if reduce in ("min", "max") and is_far_larger(out, index, 0):
            return on_selected(segment_coo, src, index, 0, out, reduce=reduce)
    if reduce == "sum" or reduce == "add":
        return segment_sum_coo(src, index, out, dim_size)
    if reduce == "mean":
        return segment_mean_coo(src, index, out, dim_size)
    if reduce == "min":
        return segment_min_coo(src, index, out, dim_size)[0]
    if reduce == "max":
        return segment_max_coo(src, index, out, dim_size)[0]
    raise ValueError(f"reduce is '{reduce}'; expected sum, add, mean, min or max")


@for_gather
@script_if_tracing
def gather_coo(src: Tensor, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Returns the row of `src` that each entry of `index` names.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.gather_coo(src, index)
        tensor([1., 1., 2., 2.])

    In plain PyTorch:
        >>> src[index]
        tensor([1., 1., 2., 2.])
    """
    if not torch.jit.is_scripting():
        result = plain("gather", src, index, 0, out, None)
        if result is not None:
            return result
    return stored(rows(rows_by_index(src, index, out), src), out)
