"""A softmax within each group."""

from __future__ import annotations

from torch import Tensor
from torch.jit import script_if_tracing

from .._arguments import for_scatter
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


@for_scatter
@script_if_tracing
def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | None = None
) -> Tensor:
    """Returns the softmax of each group, in the shape of `src`.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 1, 1])
        >>> torch_scatter.scatter_softmax(src, index)
        tensor([0.1192, 0.8808, 0.1192, 0.8808])

    In plain PyTorch, for these groups of two:
        >>> src.view(2, 2).softmax(1).flatten()
        tensor([0.1192, 0.8808, 0.1192, 0.8808])
    """
    groups = by_index(src, index, dim, None, dim_size)
    powers = _centred(groups, _computed(src)).exp_()
    return in_dtype_of(powers / rows(groups, sums(groups, powers)), src)


@for_scatter
@script_if_tracing
def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | None = None
) -> Tensor:
    """Returns the logarithm of the softmax of each group, in the shape of `src`.

    Example:
        >>> src, index = torch.tensor([1.0, 3.0, 2.0, 4.0]), torch.tensor([0, 0, 1, 1])
        >>> torch_scatter.scatter_log_softmax(src, index)
        tensor([-2.1269, -0.1269, -2.1269, -0.1269])

    In plain PyTorch, for these groups of two:
        >>> src.view(2, 2).log_softmax(1).flatten()
        tensor([-2.1269, -0.1269, -2.1269, -0.1269])
    """
    groups = by_index(src, index, dim, None, dim_size)
    centred = _centred(groups, _computed(src))
    # ONNX's optimizer would take an addition of eps for one of 0, and drop it.
    logarithms = reduced(groups, filled(groups, centred, eps), centred.exp(), "sum").log()
    return in_dtype_of(rows(groups, logarithms.neg_()).add_(centred), src)
