"""The logarithm of each group's sum of exponentials."""

from __future__ import annotations

import torch
from torch import Tensor
from torch.jit import script_if_tracing

from .._arguments import for_scatter
from .._groups import by_index, in_dtype_of
from .._reductions import counts, filled, reduced, rows, stored, widened
from .._shortcuts import is_far_larger, on_selected
from .softmax import _computed, _greatest


@for_scatter
@script_if_tracing
def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """Returns the logarithm of each group's sum of exponentials, or 0 if it is empty.

    What `out` holds is one more term.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 1, 1])
        >>> torch_scatter.scatter_logsumexp(src, index)
        tensor([3.1269, 4.1269])

    In plain PyTorch, for these groups of two:
        >>> src.view(2, 2).logsumexp(1)
        tensor([3.1269, 4.1269])
    """
    if not torch.jit.is_scripting():
        if is_far_larger(out, index, dim):
            return on_selected(scatter_logsumexp, src, index, dim, out, dim=dim, eps=eps)
    groups = by_index(src, index, dim, out, dim_size)
    values, old = _computed(src), None if out is None else widened(out)
    greatest = _greatest(groups, values, old)
    # An infinity less itself would be NaN.
    shift = greatest.neg().masked_fill_(greatest.isinf(), 0)
    powers = rows(groups, shift).add_(values).exp_()
    start = filled(groups, values, eps) if old is None else (old + shift).exp() + eps
    result = reduced(groups, start, powers, "sum").log().add_(greatest)
    if out is None:
        result = result.masked_fill_(counts(groups, src) == 0, 0)
    return stored(in_dtype_of(result, src), out)
