"""The standard deviation of each group."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.jit import script_if_tracing

from .._arguments import for_scatter
from .._groups import by_index, in_dtype_of
from .._reductions import counts, filled, reduced, rows, stored, sums, widened
from .._shortcuts import are_eager, plain


def _root_of_mean(totals: Tensor, numbers: Tensor, unbiased: bool) -> Tensor:
    variances = totals.div_((numbers - int(unbiased)).clamp_min(1) + 1e-6)
    # The root has no derivative at 0, where torch.std gives 0 too.
    flat = variances == 0
    return torch.where(flat, 0, variances.masked_fill_(flat, 1).sqrt())


def _plain_squares(
    src: Tensor, index: Tensor, dim: int, out: Tensor | None, dim_size: int | None
) -> tuple[Tensor, Tensor] | None:
    """Each group's squared deviations and its count, for a plain call with one value a position."""
    # Longer rows take the general code, which stores no squares unless they need a gradient.
    if not are_eager(src, index) or src.numel() != index.numel():
        return None
    means = plain("mean", src, index, dim, out, dim_size)
    if means is None:
        return None
    size = means.size(dim)
    deviations = plain("gather", -means, index, dim, None, None).add_(src)
    ones = src.new_ones([], dtype=torch.long).expand_as(src)
    numbers = plain("sum", ones, index, dim, None, size).to(src.dtype)
    return plain("sum", deviations * deviations, index, dim, None, size), numbers


@for_scatter
@script_if_tracing
def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """Returns each group's standard deviation.

    The squared deviations are divided by the count, which is at least 1, plus a millionth. Here
    `out` gets only those squares, added to what it holds, and the result is a new tensor.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 1, 1])
        >>> torch_scatter.scatter_std(src, index)
        tensor([1.4142, 1.4142])

    In plain PyTorch, for these groups of two:
        >>> src.view(2, 2).std(1)
        tensor([1.4142, 1.4142])
    """
    if not src.is_floating_point():
        src = src * 1.0
    if not torch.jit.is_scripting():
        found = _plain_squares(src, index, dim, out, dim_size)
        if found is not None:
            return _root_of_mean(*found, unbiased)
    groups = by_index(src, index, dim, out, dim_size)
    values = widened(src)
    numbers = counts(groups, src).to(values.dtype)
    deviations = rows(groups, sums(groups, values).div_(-numbers.clamp_min(1))).add_(values)
    start = filled(groups, values, 0.0) if out is None else widened(out)
    if deviations.requires_grad:
        # A scale's gradient takes half as long again as a product's, unless the rows are long.
        totals = reduced(groups, start, deviations * deviations, "sum")
    else:
        totals = reduced(groups, start, deviations, "sum", scale=deviations)
    stored(totals, out)
    return in_dtype_of(_root_of_mean(totals, numbers, unbiased), src)
