"""A softmax within each group."""

from __future__ import annotations

from torch import Tensor
from torch.jit import script_if_tracing

from .._groups import Groups, by_index, in_dtype_of
from .._reductions import filled, reduced, rows, sums, widened


def _computed(src: Tensor) -> Tensor:
    if not src.is_floating_point():
        raise ValueError(f"src has dtype {src.dtype}; expected a floating dtype")
    return widened(src)


def _greatest(groups: Groups, values: Tensor, start: Tensor | None = None) -> Tensor:
    """It cancels out of every result, and so has no gradient."""
    table = filled(groups, values, float("-inf")) if start is None else start.detach()
    return reduced(groups, table, values.detach(), "amax")


def _centred(groups: Groups, values: Tensor) -> Tensor:
    """At most 0, and -inf where the value is, even if all of its group's are."""
    shift = _greatest(groups, values).neg_()
    return rows(groups, shift.masked_fill_(shift == float("inf"), 0)).add_(values)


@script_if_tracing
def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """`torch.softmax` of each group, in src's shape. The arguments are as for `scatter`."""
    groups = by_index(src, index, dim, None, dim_size)
    powers = _centred(groups, _computed(src)).exp_()
    return in_dtype_of(powers / rows(groups, sums(groups, powers)), src)


@script_if_tracing
def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`, with `eps` added to each group's sum."""
    groups = by_index(src, index, dim, None, dim_size)
    centred = _centred(groups, _computed(src))
    # ONNX's optimizer would take an addition of eps for one of 0, and drop it.
    logarithms = reduced(groups, filled(groups, centred, eps), centred.exp(), "sum").log()
    return in_dtype_of(rows(groups, logarithms.neg_()).add_(centred), src)
