"""The logarithm of each group's sum of exponentials."""

from __future__ import annotations

from torch import Tensor
from torch.jit import script_if_tracing

from .._groups import by_index
from .._reductions import counts, reduced, rows, stored, sums, widened
from .softmax import _computed, _greatest


@script_if_tracing
def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """`torch.logsumexp` of each group, with `eps` added to its sum. An empty group gives 0.

    What `out` holds is one more term. The other arguments are as for `scatter`.
    """
    groups = by_index(src, index, dim, out, dim_size)
    values, old = _computed(src), None if out is None else widened(out)
    greatest = _greatest(groups, values, old)
    # An infinity less itself would be NaN.
    shift = greatest.neg().nan_to_num_()
    powers = rows(groups, shift).add_(values).exp_()
    if old is None:
        result = sums(groups, powers).add_(eps).log().add_(greatest)
        return result.masked_fill_(counts(groups, src) == 0, 0).to(src.dtype)
    totals = reduced(groups, (old + shift).exp_(), powers, "sum")
    return stored(totals.add_(eps).log().add_(greatest), out)
