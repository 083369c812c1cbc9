"""Questions about sizes that may be symbolic."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

Size = int | torch.SymInt


def expression(size: Size) -> Any:
    return size.node.expr if isinstance(size, torch.SymInt) else size


def fixed(size: Size) -> int | None:
    """The size as a plain number, or None if it is dynamic."""
    own = expression(size)
    return None if getattr(own, "free_symbols", None) else int(own)


def same(a: Size, b: Size) -> bool:
    """Whether two sizes are equal in every call.

    Two that only happen to be equal now are not, since a guard on that would fix a dynamic size.
    But two that also agree for unrelated round numbers, as the halves of a tensor do, get a guard.
    """
    if statically_known_true(a == b):
        return True
    if not usual(a) == usual(b) != 0:
        return False
    difference = expression(a - b)
    symbols = sorted(difference.free_symbols, key=str)
    rounded = {symbol: 5040 * usual(a) * 101**k for k, symbol in enumerate(symbols, 1)}
    return difference.xreplace(rounded) == 0 and bool(a == b)


def may_be_same(a: Size, b: Size) -> bool:
    """For sizes that a valid call has equal. Those that depend on data are checked as it runs."""
    if any(isinstance(size, torch.SymInt) and not usual(size) for size in (a, b)):
        return True
    return usual(a) == usual(b) and bool(a == b)


def all_same(a: Sequence[Size], b: Sequence[Size]) -> bool:
    return len(a) == len(b) and all(map(same, a, b))


def is_contiguous(tensor: Tensor) -> bool:
    """Tensor.is_contiguous would guard on a slice that happens to be whole."""
    return all(
        same(size, 1) or same(tensor.stride(dim), math.prod(tensor.shape[dim + 1 :]))
        for dim, size in enumerate(tensor.shape)
    )


def is_expanded_along(tensor: Tensor, dim: int) -> bool:
    """Whether only `dim` tells its entries apart, and each other dimension has some."""
    return all(
        same(size, 1) or (same(tensor.stride(other), 0) and statically_known_true(size > 0))
        for other, size in enumerate(tensor.shape)
        if other != dim
    )


def usual(size: Size) -> int:
    """The size that it was traced with, or 0 if it depends on data."""
    return size if isinstance(size, int) else size.node.hint or 0
