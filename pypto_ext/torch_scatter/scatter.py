"""Reductions by an index in any order."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.jit import script_if_tracing

from ._arguments import for_scatter
from ._groups import by_index
from ._reductions import filled, mean_onto, reduce_into, reduced, sums, winners
from ._shortcuts import is_far_larger, on_selected, plain


@for_scatter
@script_if_tracing
def scatter_sum(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Returns each group's sum.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter_sum(src, index)
        tensor([4., 0., 6.])

    In plain PyTorch:
        >>> torch.zeros(3).index_add(0, index, src)
        tensor([4., 0., 6.])
    """
    if not torch.jit.is_scripting():
        result = plain("sum", src, index, dim, out, dim_size)
        if result is not None:
            return result
    if out is None:
        return sums(by_index(src, index, dim, None, dim_size), src)
    # This function alone takes a larger `out`, as Tensor.scatter_add_ does.
    part = out
    for d in range(src.dim() if out.dim() == src.dim() else 0):
        if d != dim % src.dim() and out.size(d) > src.size(d):
            part = part.narrow(d, 0, src.size(d))
    sums(by_index(src, index, dim, part, None), src, part)
    return out


@for_scatter
@script_if_tracing
def scatter_add(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Another name for `scatter_sum`.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter_add(src, index)
        tensor([4., 0., 6.])

    In plain PyTorch:
        >>> torch.zeros(3).index_add(0, index, src)
        tensor([4., 0., 6.])
    """
    return scatter_sum(src, index, dim, out, dim_size)


@for_scatter
@script_if_tracing
def scatter_mul(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Returns each group's product. An empty group's is 1, but an empty `src` gives zeros.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter_mul(src, index)
        tensor([3., 1., 8.])

    In plain PyTorch:
        >>> torch.ones(3).scatter_reduce(0, index, src, "prod")
        tensor([3., 1., 8.])
    """
    groups = by_index(src, index, dim, out, dim_size)
    if out is None:
        return reduced(groups, filled(groups, src, 1.0 if src.numel() > 0 else 0.0), src, "prod")
    return reduce_into(groups, out, src, "prod")


@for_scatter
@script_if_tracing
def scatter_mean(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> Tensor:
    """Returns each group's mean, or 0 if it is empty. Integers round down.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter_mean(src, index)
        tensor([2., 0., 3.])

    In plain PyTorch:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "mean", include_self=False)
        tensor([2., 0., 3.])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, dim):
            return on_selected(scatter_mean, src, index, dim, out, dim=dim)
        result = plain("mean", src, index, dim, out, dim_size)
        if result is not None:
            return result
    return mean_onto(by_index(src, index, dim, out, dim_size), src, out, "floor")


@for_scatter
@script_if_tracing
def scatter_min(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns each group's least value, and its first position.

    An empty group gives 0, and a position one past the last.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter_min(src, index)
        (tensor([1., 0., 2.]), tensor([0, 4, 2]))

    In plain PyTorch, without the positions:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amin", include_self=False)
        tensor([1., 0., 2.])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, dim):
            return on_selected(scatter_min, src, index, dim, out, dim=dim)
        result = plain("min", src, index, dim, out, dim_size)
        if result is not None:
            return result
    return winners(by_index(src, index, dim, out, dim_size), src, out, greatest=False)


@for_scatter
@script_if_tracing
def scatter_max(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns each group's greatest value, and its first position.

    An empty group gives 0, and a position one past the last.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter_max(src, index)
        (tensor([3., 0., 4.]), tensor([1, 4, 3]))

    In plain PyTorch, without the positions:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amax", include_self=False)
        tensor([3., 0., 4.])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, dim):
            return on_selected(scatter_max, src, index, dim, out, dim=dim)
        result = plain("max", src, index, dim, out, dim_size)
        if result is not None:
            return result
    return winners(by_index(src, index, dim, out, dim_size), src, out, greatest=True)


@for_scatter
@script_if_tracing
def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the values of `src` that share an entry of `index`, which may be in any order.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 2, 2])
        >>> torch_scatter.scatter(src, index, reduce="max")
        tensor([3., 0., 4.])

    In plain PyTorch:
        >>> torch.zeros(3).scatter_reduce(0, index, src, "amax", include_self=False)
        tensor([3., 0., 4.])
    """
    if not torch.jit.is_scripting():
        # The positions of an extreme would have the size of `out`.
        if reduce in ("min", "max") and is_far_larger(out, index, dim):
            return on_selected(scatter, src, index, dim, out, dim=dim, reduce=reduce)
    if reduce == "sum" or reduce == "add":
        return scatter_sum(src, index, dim, out, dim_size)
    if reduce == "mul":
        return scatter_mul(src, index, dim, out, dim_size)
    if reduce == "mean":
        return scatter_mean(src, index, dim, out, dim_size)
    if reduce == "min":
        return scatter_min(src, index, dim, out, dim_size)[0]
    if reduce == "max":
        return scatter_max(src, index, dim, out, dim_size)[0]
    raise ValueError(f"reduce is '{reduce}'; expected sum, add, mul, mean, min or max")
