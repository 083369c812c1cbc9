"""Plain numba loops, with no bounds check. The table is [outer, places, row]."""

from __future__ import annotations

import functools
from typing import Any

import numba
import numpy as np


@numba.njit(inline="always")
def _add_bfloat16(a: Any, b: Any) -> Any:
    total = np.uint32(np.uint32(a) << 16).view(np.float32)
    total += np.uint32(np.uint32(b) << 16).view(np.float32)
    bits: Any = np.float32(total).view(np.uint32)
    return np.int16(np.uint32(bits + 0x7FFF + ((bits >> 16) & 1)) >> 16)


@functools.cache
def choose(accumulate: bool, bfloat16: bool, width: int) -> Any:
    """A loop compiled for this kind of update and this row width."""

    @numba.njit
    def loop(table: Any, first: Any, second: Any, inner: int, values: Any) -> None:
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
