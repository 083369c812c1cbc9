"""The standard deviation of each group."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.jit import script_if_tracing

from .._groups import by_index, in_dtype_of
from .._reductions import counts, filled, reduced, rows, stored, sums, widened


@script_if_tracing
def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The root of each group's squared deviations, divided by its count and a millionth.

    With `unbiased` the count is one less, and it is at least 1. The squares are added to `out`,
    which is not returned. The other arguments are as for `scatter`.
    """
    if not src.is_floating_point():
        src = src * 1.0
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
    variances = totals.div_((numbers - int(unbiased)).clamp_min(1) + 1e-6)
    # The root has no derivative at 0, where torch.std gives 0 too.
    flat = variances == 0
    return in_dtype_of(torch.where(flat, 0, variances.masked_fill_(flat, 1).sqrt()), src)
