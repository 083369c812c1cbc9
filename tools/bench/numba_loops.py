"""Plain numba loops, with no bounds check. The table is [outer, places, row]."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor


@numba.njit(inline="always")
def _add_bfloat16(a: Any, b: Any) -> Any:
    total = np.uint32(np.uint32(a) << 16).view(np.float32)
    total += np.uint32(np.uint32(b) << 16).view(np.float32)
    bits: Any = np.float32(total).view(np.uint32)
    return np.int16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@functools.cache
def choose(accumulate: bool, bfloat16: bool, fixed_width: int | None) -> Any:
    """A loop compiled for this kind of update, and for this row width if one is given."""

    @numba.njit
    def loop(table: Any, first: Any, second: Any, inner: int, values: Any) -> None:
        width = table.shape[2] if fixed_width is None else fixed_width
        for outer in range(table.shape[0]):
            to, source = table[outer].reshape(-1), values[outer].reshape(-1)
            for i in range(len(first)):
                place = first[i] if second is None else first[i] * inner + second[i]
                for j in range(width):
                    # Unsigned, so that numba does not test for a negative index.
                    at, value = np.uint64(place * width + j), source[np.uint64(i * width + j)]
                    if not accumulate:
                        to[at] = value
                    elif bfloat16:
                        to[at] = _add_bfloat16(to[at], value)
                    else:
                        to[at] += value

    return loop


def way(
    table: Tensor, sets: Sequence[Sequence[Tensor]], values: Tensor, add: bool, dim: int = 0
) -> Callable[[Tensor, int], None]:
    """The loop for one or two vectors at `dim` of contiguous tensors. It keeps to this table."""
    outer, indexed = math.prod(table.shape[:dim]), table.shape[dim : dim + len(sets[0])]
    bfloat16 = table.dtype == torch.bfloat16
    to, source = (
        (each.view(torch.int16) if bfloat16 else each).view(outer, size, -1).numpy()
        for each, size in ((table, math.prod(indexed)), (values, len(sets[0][0])))
    )
    loop = choose(add, bfloat16, 1 if to.shape[2] == 1 else None)
    pairs = [(each[0].numpy(), each[1].numpy() if len(each) > 1 else None) for each in sets]
    return lambda _, number: loop(to, *pairs[number], indexed[-1], source)


@numba.njit
def gather_and_sum(out: Any, x: Any, src: Any, dst: Any, w: Any) -> None:
    for i in range(len(dst)):
        to, row, weight = out[np.uint64(dst[i])], x[np.uint64(src[i])], w[i]
        for j in range(len(to)):
            to[j] += row[j] * weight
