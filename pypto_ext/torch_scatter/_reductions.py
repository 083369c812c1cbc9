"""Writing and reading by groups. Each family of functions differs only in how it finds those."""

from __future__ import annotations

import torch
from torch import Tensor

from ._groups import Groups, in_dtype_of


def is_narrow(src: Tensor) -> bool:
    return src.dtype == torch.float16 or src.dtype == torch.bfloat16


def widened(src: Tensor) -> Tensor:
    return src.float() if is_narrow(src) else src


def stored(result: Tensor, out: Tensor | None) -> Tensor:
    """Writing last means that a call which raises has left `out` alone."""
    return result if out is None else out.copy_(result)


def filled(groups: Groups, like: Tensor, value: float) -> Tensor:
    """A table that takes no memory."""
    return like.new_full([], value).expand(groups.table_shape)


# The groups have been checked, and a call that skips does not check or wait for a device again.


def reduced(
    groups: Groups, start: Tensor, src: Tensor, reduce: str, scale: Tensor | None = None
) -> Tensor:
    return torch.ops.pypto.index_update(
        start, groups.indices, src, reduce, values_scale=scale, skip_out_of_bounds=True
    )


def reduce_into(groups: Groups, out: Tensor, src: Tensor, reduce: str) -> Tensor:
    torch.ops.pypto.index_update_(out, groups.indices, src, reduce, skip_out_of_bounds=True)
    return out


def rows(groups: Groups, table: Tensor) -> Tensor:
    """Each position's row of the table, or zeros. That is the gradient of a sum."""
    return torch.ops.pypto._index_put_backward(
        table, groups.indices, groups.shape, True, True, False
    )


def sums(groups: Groups, src: Tensor, out: Tensor | None = None) -> Tensor:
    if out is None:
        return reduced(groups, filled(groups, src, 0.0), src, "sum")
    return reduce_into(groups, out, src, "sum")


def counts(groups: Groups, like: Tensor) -> Tensor:
    """The positions in each group, in a shape that broadcasts to the table's."""
    shape = [1] * len(groups.shape)
    for d, index in enumerate(groups.indices):
        if index is not None:
            shape[d] = groups.table_shape[d]
    zeros = like.new_zeros(shape, dtype=torch.long)
    one = like.new_ones([], dtype=torch.long)
    return torch.ops.pypto.index_put(zeros, groups.indices, one, True, skip_out_of_bounds=True)


def means(
    groups: Groups, src: Tensor, start: Tensor | None, numbers: Tensor, rounding: str
) -> Tensor:
    """`start` is added, and not counted. `rounding` is for integers."""
    if src.dtype == torch.bool:
        raise RuntimeError("src has dtype bool, which has no mean; expected numbers")
    # A sum of these may overflow where their mean does not.
    values = src.float() if src.dtype == torch.float16 else src
    first = filled(groups, values, 0.0) if start is None else in_dtype_of(start, values)
    totals, numbers = reduced(groups, first, values, "sum"), numbers.clamp_min(1)
    if not src.is_floating_point() and not src.is_complex():
        return in_dtype_of(totals.div(numbers, rounding_mode=rounding), src)
    is_double = src.dtype == torch.float64 or src.dtype == torch.complex128
    return in_dtype_of(totals.div_(numbers.double() if is_double else numbers.float()), src)


def mean_onto(groups: Groups, src: Tensor, out: Tensor | None, rounding: str) -> Tensor:
    return stored(means(groups, src, out, counts(groups, src), rounding), out)


def winners(
    groups: Groups, src: Tensor, out: Tensor | None, greatest: bool
) -> tuple[Tensor, Tensor]:
    """Each group's extreme and its position. What `out` holds competes too."""
    size = groups.table_shape[groups.dim]
    best, where = torch.ops.pypto._winners(
        out, groups.indices, src, groups.dim, size, greatest, False
    )
    return stored(best, out), where
